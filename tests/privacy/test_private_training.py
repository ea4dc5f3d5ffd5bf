"""Flower's secure aggregation and central DP, over the nodes that screening trusts."""

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from support.nodes import Nodes, descend, initial_model, initial_parameters, shards

from flwr_robust import Screened, SettingsError, legacy, screenable
from flwr_robust.harness.engines import LocalGrid

DATA = [(x[: 50 + 6 * i], y[: 50 + 6 * i]) for i, (x, y) in enumerate(shards(9, poisoned=[0]))]


def train_securely(weighting):
    """Screen, run a round of SecAgg+, and return the strategy and the model."""

    class Client(NumPyClient):
        def __init__(self, data):
            self.data = data

        def fit(self, parameters, config):
            return descend(*parameters, *self.data), len(self.data[1]), {}

    def load(context):
        return DATA[context.node_config["partition-id"]]

    app = ClientApp(
        client_fn=lambda context: Client(load(context)).to_client(), mods=[secaggplus_mod]
    )
    strategy = legacy.RobustFedAvg(
        initial_parameters=initial_parameters(),
        fraction_evaluate=0,
        weighting=weighting,
        screen_epsilon=16,
        expected_nodes=len(DATA),
    )
    server = ServerApp()

    @server.main()
    def main(grid, context):
        workflow = DefaultWorkflow(SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))
        workflow(grid, LegacyContext(context, ServerConfig(num_rounds=1), strategy))

    context = LocalGrid(screenable(app, data=load), num_nodes=len(DATA)).run_app(server)
    return strategy, context.state.array_records["parameters"].to_numpy_ndarrays()


def test_secagg_averages_the_trusted_nodes_by_their_weights():
    strategy, (weights, _) = train_securely("examples")
    updates = [descend(*initial_model().values(), *data)[0] for data in DATA[1:]]
    expected = np.average(updates, axis=0, weights=[len(y) for _, y in DATA[1:]])
    assert [client.name for client in strategy.verdict.clients if not client.trusted] == ["0"]
    np.testing.assert_allclose(weights, expected, atol=1e-4)


def test_weights_that_secagg_would_ignore_are_refused():
    with pytest.raises(SettingsError, match="weighting='examples'"):
        train_securely("capped")


def test_accounted_central_dp_runs_over_the_trusted_nodes():
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting")  # older ones lack it
    from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

    nodes = Nodes(DATA)
    nodes.tamper = dict.fromkeys(range(9), lambda arrays, *rest: ([arrays[0], np.zeros(())], *rest))
    config = accounting.PrivacyConfig(
        1e-5,
        8,
        accounting.NeighboringRelation.ADD_OR_REMOVE_ONE,
        accounting.SamplingMethod.NO_AMPLIFICATION,
    )
    inner = DifferentialPrivacyServerSideFixedClipping(
        FedAvg(), 1.0, 1.0, num_sampled_clients=8, accountant=RdpAccountant(config)
    )
    nodes.train(Screened(inner, weighting="equal", seed=0, expected_nodes=9))
    assert set(nodes.received["train"]) == set(range(1, 9))
    assert inner.privacy_spent().num_releases == 2
