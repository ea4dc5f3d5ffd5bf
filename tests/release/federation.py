"""A federation on scikit-learn's digits, built from public names only.

A node's update adds one to its own entry of the model. So after averaging, the model is the sum
over the rounds of each node's weight.
"""

import json
import sys
from collections import defaultdict
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy_strategies
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as strategies
from sklearn.datasets import load_digits
from torch import nn

import flwr_robust
import flwr_robust.legacy
from flwr_robust import Paper, PublicSchema, screenable
from flwr_robust.harness.engines import LocalGrid

SAVED = Path(__file__).parent / "saved"
NODES = 12
POISONED = {0, 1}
ENTRIES = 16
SCHEMA = PublicSchema(labels=list(range(10)))

# The options with which the saved checkpoints were started. The budget is large, as no seed fixes
# the noise.
LINEAR = {"seed": 7}
PRIVATE = {"seed": 7, "screen_epsilon": 200, "schema": SCHEMA}
PAPER = {"seed": 7, "method": Paper(steps=12, learning_rate=0.05)}


@cache
def digits():
    data = load_digits()
    order = np.random.RandomState(0).permutation(len(data.target))
    return (data.images[order] / 16).astype(np.float32), data.target[order]


def shards(count=NODES, poisoned=POISONED):
    """Return each node's (x, y). A poisoned node's labels are all shifted by one."""
    x, y = digits()
    parts = [slice(100 * i, 100 * (i + 1)) for i in range(count)]
    return [(x[part].copy(), (y[part] + (i in poisoned)) % 10) for i, part in enumerate(parts)]


def softmax_regression(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), outputs))


def partition(context):
    return int(context.node_config["partition-id"])


def untrusted(verdict):
    """Return the numbers of the sites that do not train."""
    return {int(c.name.removeprefix("site-")) for c in verdict.clients if not c.trusted}


def site(verdict, number):
    [client] = [c for c in verdict.clients if c.name == f"site-{number}"]
    return client


def weights(verdict):
    """Return what one round on all trusted nodes adds to the model."""
    by_name = {client.name: client.weight for client in verdict.clients}
    return np.array([by_name.get(f"site-{i}", 0) for i in range(ENTRIES)])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def command(*arguments):
    """Run `flwr-robust` in this process, and return what it exits with."""
    [script] = entry_points(group="console_scripts", name="flwr-robust")
    with patch.object(sys, "argv", ["flwr-robust", *map(str, arguments)]):
        try:
            return script.load()() or 0
        except SystemExit as ended:
            return ended.code or 0


class Client(NumPyClient):
    def __init__(self, number, examples):
        self.number, self.examples = number, examples

    def get_parameters(self, config):
        return [np.zeros(ENTRIES)]

    def fit(self, parameters, config):
        return [parameters[0] + np.eye(ENTRIES)[self.number]], self.examples, {}

    def evaluate(self, parameters, config):
        return 1.0, self.examples, {}


class Federation(ClientApp):
    """The nodes' app on either API, and a way to run a strategy on them.

    `received` lists the nodes that got each type of message. `options` are those of `screenable`.
    """

    def __init__(self, api="message", data=None, *, configs=None, mods=None, **options):
        super().__init__()
        self.api, self.data = api, shards() if data is None else data
        self.received = defaultdict(list)
        self.configs = [
            {"name": f"site-{i}", **(configs or {}).get(i, {})} for i in range(len(self.data))
        ]
        self.examples = lambda number: 100
        self.on_message = lambda: None
        self.package = flwr_robust if api == "message" else flwr_robust.legacy
        self.strategies = strategies if api == "message" else legacy_strategies
        self.plain = self._message_app(mods) if api == "message" else self._legacy_app(mods)
        self.app = screenable(self.plain, data=self._load, **options)

    def __call__(self, message, context):
        self.received[message.metadata.message_type].append(partition(context))
        self.on_message()
        return self.app(message, context)

    def grid(self, kind=LocalGrid):
        return kind(self, num_nodes=len(self.data), node_configs=self.configs)

    def screened(self, **options):
        options = {"seed": 1, "expected_nodes": len(self.data)} | options
        return self.package.Screened(self.strategies.FedAvg(), **options)

    def screen(self, **options):
        """Return the verdict of `screen`, which takes a Grid or a ClientManager."""
        strategy = self.screened(**options)
        if self.api == "message":
            with self.grid() as grid:
                return strategy.screen(grid)
        verdicts = []
        with patch.object(strategy, "initialize_parameters") as initialize:
            initialize.side_effect = lambda client_manager: verdicts.append(
                strategy.screen(client_manager)
            )
            self.run(strategy, rounds=0)
        return verdicts[0]

    def run(self, strategy, rounds=1, *, fit_workflow=None):
        """Return the final model, and each round's training metrics."""
        with self.grid() as grid:
            if self.api == "message":
                initial = ArrayRecord([np.zeros(ENTRIES)])
                result = strategy.start(grid=grid, initial_arrays=initial, num_rounds=rounds)
                return result.arrays.to_numpy_ndarrays()[0], result.train_metrics_clientapp
            app, metrics = ServerApp(), defaultdict(dict)

            @app.main()
            def main(grid, context):
                legacy = LegacyContext(context, ServerConfig(rounds), strategy)
                DefaultWorkflow(fit_workflow)(grid, legacy)
                for key, values in legacy.history.metrics_distributed_fit.items():
                    for number, value in values:
                        metrics[number][key] = value

            [model] = grid.run_app(app).state.array_records.values()
            return model.to_numpy_ndarrays()[0], dict(metrics)

    def _load(self, context):
        data = self.data[partition(context)]
        if isinstance(data, Exception):
            raise data
        return data

    def _client(self, context):
        return Client(partition(context), self.examples(partition(context)))

    def _legacy_app(self, mods):
        return ClientApp(client_fn=lambda context: self._client(context).to_client(), mods=mods)

    def _message_app(self, mods):
        app = ClientApp(mods=mods)

        @app.train()
        def train(message, context):
            sent = message.content["arrays"].to_numpy_ndarrays()
            arrays, examples, _ = self._client(context).fit(sent, {})
            metrics = MetricRecord({"num-examples": examples})
            content = RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics})
            return Message(content, reply_to=message)

        @app.evaluate()
        def evaluate(message, context):
            metrics = MetricRecord({"num-examples": 1, "loss": 1.0})
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

        return app
