"""Strategies whose replies are no float arrays of one shape: trees, adapters and raw payloads."""

import json

import numpy as np
import pytest
import xgboost as xgb
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Parameters, Status
from flwr.server import ServerConfig
from flwr.server.client_manager import SimpleClientManager
from flwr.server.compat import start_grid
from flwr.server.server import Server
from flwr.serverapp.strategy import FedAvg
from support.nodes import shards

from flwr_robust import Screened, screenable
from flwr_robust.harness.engines import LocalGrid

DATA = [(x.reshape(len(x), -1), y % 2) for x, y in shards(6, poisoned=(0,))]


def load(context):
    return DATA[context.node_config["partition-id"]]


def grid_of(app):
    return LocalGrid(screenable(app, data=load), num_nodes=len(DATA))


def replying(update):
    app = ClientApp()

    @app.train()
    def train(message, context):
        arrays = ArrayRecord([update(message.content["arrays"]["0"].numpy(), context)])
        metrics = MetricRecord({"num-examples": 100})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return app


def boost(model, context, *, bagging):
    settings = {"objective": "binary:logistic", "nthread": 1}
    forest = xgb.train(settings, xgb.DMatrix(*load(context)), 1, xgb_model=bytearray(model) or None)
    return bytes(forest[(forest.num_boosted_rounds() - 1) * bagging :].save_raw("json"))


@pytest.mark.parametrize(("name", "trees"), [("FedXgbBagging", 10), ("FedXgbCyclic", 2)])
def test_xgboost_grows_trees_on_the_trusted_nodes(api, name, trees):
    bagging = name == "FedXgbBagging"
    if api.legacy:

        class Booster(Client):
            def fit(self, ins):
                tree = boost(b"".join(ins.parameters.tensors), self.context, bagging=bagging)
                return FitRes(Status(Code.OK, ""), Parameters([tree], ""), 100, {})

        def client_fn(context):
            client = Booster()
            client.context = context
            return client

        inner = getattr(api.flower, name)(
            fraction_evaluate=0, initial_parameters=Parameters([], "")
        )
        strategy = api.Screened(inner, expected_nodes=6)
        server = Server(client_manager=SimpleClientManager(), strategy=strategy)
        start_grid(grid=grid_of(ClientApp(client_fn)), server=server, config=ServerConfig(2))
        [model] = server.parameters.tensors
    else:
        app = replying(lambda a, c: np.frombuffer(boost(a, c, bagging=bagging), np.uint8))
        strategy = api.Screened(getattr(api.flower, name)(fraction_evaluate=0), expected_nodes=6)
        result = strategy.start(grid_of(app), ArrayRecord([np.zeros(0, np.uint8)]), 2)
        model = result.arrays["0"].numpy().tobytes()
    assert strategy.verdict.counts()["removed"] == 1
    assert len(json.loads(model)["learner"]["gradient_booster"]["model"]["trees"]) == trees


class Stacking(FedAvg):
    def aggregate_train(self, server_round, replies):
        parts = [reply.content["arrays"]["0"].numpy() for reply in replies if reply.has_content()]
        return ArrayRecord([np.concatenate(parts)]), MetricRecord()


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8, np.complex64])
def test_an_apps_own_aggregation_gets_every_rank_and_type(dtype):
    def adapter(sent, context):
        rank = 1 + context.node_config["partition-id"]
        return np.full((rank, 3), rank, dtype)

    strategy = Screened(Stacking(fraction_evaluate=0), expected_nodes=6)
    result = strategy.start(grid_of(replying(adapter)), ArrayRecord([np.zeros((2, 3), dtype)]), 2)
    stacked = result.arrays["0"].numpy()
    assert stacked.dtype == dtype
    assert sorted(stacked[:, 0].real) == [rank for rank in range(2, 7) for _ in range(rank)]
