from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from flwr.app import Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import GetPropertiesIns
from flwr.server.compat.grid_client_proxy import GridClientProxy
from support.nodes import Nodes, shards

from flwr_robust import Neural, RobustFedAvg, RobustNumPyClient, ScreeningError, screenable
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.protocol.describe import Describe, Introduction
from flwr_robust.protocol.wire import decode, encode


def test_a_robust_numpy_client_answers_as_a_wrapped_app_does():
    def small(shape, outputs):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, outputs))

    class Client(RobustNumPyClient):
        def __init__(self, partition):
            self.partition, self.screening = partition, {"discriminator": small}

        def training_data(self):
            return shards()[self.partition]

    app = ClientApp(
        client_fn=lambda context: Client(context.node_config["partition-id"]).to_client()
    )
    for method in ("linear", Neural(steps=2)):
        subclassed, wrapped = (
            RobustFedAvg(method=method, seed=0, expected_nodes=12).screen(grid)
            for grid in (
                LocalGrid(app, num_nodes=12),
                Nodes(shards(), names=list(map(str, range(12))), discriminator=small),
            )
        )
        assert subclassed == wrapped


def test_an_apps_own_properties_still_reach_it():
    class Client(NumPyClient):
        def get_properties(self, config):
            return {"echo": config["word"]}

    app = screenable(ClientApp(client_fn=lambda context: Client().to_client()), data=lambda _: None)
    grid = LocalGrid(app, num_nodes=1)
    proxy = GridClientProxy(grid.node_ids[0], grid, grid.run.run_id)
    assert proxy.get_properties(GetPropertiesIns({"word": "hi"}), 9, 0).properties == {"echo": "hi"}


def test_handlers_and_lifespan_may_be_registered_after_wrapping():
    opened = {}
    app = screenable(ClientApp(), data=lambda context: opened[context.node_id])

    @app.lifespan()
    def lifespan(context):
        opened[context.node_id] = shards()[context.node_config["partition-id"]]
        yield
        opened.clear()

    @app.query()
    def query(message, context):
        return Message(RecordDict(), reply_to=message)

    grid = LocalGrid(app, num_nodes=12)
    [reply] = grid.send_and_receive([Message(RecordDict(), grid.node_ids[0], "query")])
    assert reply.has_content()
    assert RobustFedAvg(seed=0, expected_nodes=12).screen(grid).counts()["trusted"] == 10


def test_screening_leaves_the_apps_random_state_alone():
    before = torch.get_rng_state()
    RobustFedAvg(method=Neural(steps=1), expected_nodes=12).screen(Nodes(shards()))
    assert torch.equal(torch.get_rng_state(), before)


class Threaded(RobustNumPyClient):
    """Answers on a thread whose stack holds no ClientApp."""

    def training_data(self):
        return shards()[2]

    def get_properties(self, config):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().get_properties, config).result()


def screen_threaded(config, mods=None):
    app = ClientApp(client_fn=lambda context: Threaded().to_client(), mods=mods)
    grid = LocalGrid(app, num_nodes=5, node_configs=[config] * 5)
    return RobustFedAvg(expected_nodes=5).screen(grid)


def test_a_client_that_cannot_find_its_context_skips_no_ledger(tmp_path):
    budget = {"screen-epsilon": 8, "screen-ledger": str(tmp_path / "ledger.json")}
    with pytest.raises(ScreeningError, match="cannot find its node's Context"):
        screen_threaded(budget)
    with pytest.raises(ScreeningError, match="cannot find its node's Context"):
        screen_threaded({}, mods=[secaggplus_mod])


def test_a_client_with_nothing_to_protect_needs_no_context():
    assert screen_threaded({}).counts()["trusted"] == 5
    assert decode(Threaded().get_properties(encode(Describe())), Introduction).data.examples == 100
