"""The wrapped strategy's own loop, state and noise."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from flwr.serverapp import strategy as flower
from support.nodes import Nodes, blobs, initial_arrays, initial_parameters, tables

from flwr_robust import RobustFedAvg, Screened, SettingsError
from flwr_robust.protocol.wire import pack, unpack
from flwr_robust.server.carryover import Carryover
from flwr_robust.server.state import Checkpoint

pytestmark = pytest.mark.usefixtures("_counter_that_flower_can_average")
DATA = tables(poisoned=[0])


@cache
def verdict():
    return RobustFedAvg(seed=0).screen(Nodes(DATA))


class Logging(flower.FedAvg):
    """A loop of its own, with another signature than Flower's."""

    def start(self, grid, initial_arrays, num_rounds, project):
        self.log, arrays = [project, len(list(grid.get_node_ids()))], initial_arrays
        for number in range(1, num_rounds + 1):
            messages = self.configure_train(number, arrays, ConfigRecord(), grid)
            arrays, metrics = self.aggregate_train(number, grid.send_and_receive(messages))
            self.log.append(metrics["screening-removed"])
        return flower.Result(arrays)


def test_an_inner_strategys_own_start_runs_on_the_trusted_nodes():
    nodes, inner = Nodes(DATA), Logging()
    result = Screened(inner, seed=0).start(nodes, initial_arrays(), 2, project="wards")
    assert inner.log == ["wards", 7, 1, 1]
    assert Counter(nodes.received["train"]) == dict.fromkeys(range(1, 8), 2)
    assert not vars(inner).keys() & {"configure_train", "aggregate_train"}

    plain, _ = Nodes(DATA).train(Screened(flower.FedAvg(), seed=0, verdict=verdict()))
    np.testing.assert_allclose(result.arrays["weights"].numpy(), plain[0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("FedAdam", {}), ("FedAvgM", {"server_momentum": 0.9})]
)
def test_a_resumed_run_keeps_its_momentum(api, name, options, tmp_path):
    def train(rounds, **more):
        inner = getattr(api.flower, name)(**options, **api.start, fraction_evaluate=0)
        strategy = api.Screened(inner, seed=0, verdict=verdict(), **more)
        return api.nodes(DATA).train(strategy, rounds)[0][0]

    train(2, checkpoint=tmp_path)
    np.testing.assert_allclose(train(4, checkpoint=tmp_path), train(4), atol=1e-5)


def test_a_resumed_run_keeps_a_quarantine(tmp_path):
    data = [blobs(1, 200, flip=0.3), *tables(size=200)[1:]]
    first, second = Nodes(data, clean=True), Nodes(data, clean=True)
    first.train(RobustFedAvg(seed=0, checkpoint=tmp_path), 1)
    second.train(RobustFedAvg(seed=0, checkpoint=tmp_path), 2)
    assert len(first.trained_on[0][1]) == pytest.approx(140, abs=5)
    assert len(second.trained_on[0][1]) == pytest.approx(140, abs=5)


def accounted():
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting")
    config = accounting.PrivacyConfig(
        1e-5,
        8,
        accounting.NeighboringRelation.ADD_OR_REMOVE_ONE,
        accounting.SamplingMethod.NO_AMPLIFICATION,
    )
    from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

    return flower.DifferentialPrivacyServerSideFixedClipping(
        flower.FedAvg(fraction_evaluate=0), 1, 1, 8, accountant=RdpAccountant(config)
    )


def test_a_resumed_run_keeps_what_its_accountant_has_spent(tmp_path):
    for rounds in 2, 3:
        inner = accounted()
        Nodes(DATA).train(Screened(inner, verdict=verdict(), checkpoint=tmp_path), rounds)
    assert inner.privacy_spent().num_releases == 3

    Checkpoint(tmp_path).save("training", {"version": 1, "rounds": 2})
    with pytest.raises(SettingsError, match="lacks what the privacy accountant has spent"):
        Screened(accounted(), checkpoint=tmp_path)


def test_state_that_cannot_be_stored_is_named_at_once_and_refuses_a_resume(tmp_path, caplog):
    class Keeping(flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            self.last = object()
            return super().aggregate_train(server_round, replies)

    Nodes(DATA).train(Screened(Keeping(), verdict=verdict(), checkpoint=tmp_path))
    assert caplog.text.count("cannot hold Keeping.last") == 1
    with pytest.raises(SettingsError, match=r"cannot hold Keeping\.last.*state_dict"):
        Screened(Keeping(), checkpoint=tmp_path)


@dataclass
class Schedule:
    rate: float = 1.0


class Stateful:
    def __init__(self, option):
        self.option, self.folder, self.schedule, self.seen = option, Path(), Schedule(), Counter()
        self.net, self.best, self.generators = torch.nn.Linear(2, 1), None, random.Random()
        self.rng = np.random.default_rng()


def test_only_what_training_changed_is_carried_over_and_with_its_types():
    old, new = Stateful(option=1), Stateful(option=2)
    before = Carryover(old)
    old.schedule.rate, old.best = 0.5, (np.float32(-np.inf), {7: b"", 8: {"a"}})
    old.seen.update("aab")
    torch.nn.init.ones_(old.net.weight)
    old.rng.random(), old.generators.random()
    state, lost = before.collect()
    Carryover(new).restore(unpack(pack(state), finite=False))

    assert (lost, new.option, new.schedule.rate) == ([], 2, 0.5)
    assert repr((new.best, new.seen)) == repr((old.best, old.seen))
    assert new.net.weight.tolist() == [[1, 1]]
    assert (new.rng.random(), new.generators.random()) == (
        old.rng.random(),
        old.generators.random(),
    )


@pytest.mark.parametrize("outermost", [True, False])
def test_noise_is_sized_for_the_nodes_that_train(api, outermost, monkeypatch):
    # Flower 1.23 cannot clip an integer counter.
    model = {"weights": np.zeros((64, 10), np.float32), "steps": np.zeros(1)}
    monkeypatch.setattr("support.nodes.initial_model", model.copy)

    def private(inner):
        return api.flower.DifferentialPrivacyServerSideFixedClipping(inner, 1000, 1, 8)

    def screened(inner):
        return api.Screened(inner, verdict=verdict(), exclude=[f"site-{i}" for i in (1, 2, 3)])

    start = {"initial_parameters": initial_parameters()} if api.legacy else {}
    inner = api.flower.FedAvg(**start)
    strategy = screened(private(inner)) if outermost else private(screened(inner))
    model, _ = api.nodes(DATA).train(strategy, 1)
    assert model[0].std() == pytest.approx(1000 / 4, rel=0.15)


def test_a_reference_to_the_wrapper_is_not_carried_over():
    strategy = Screened(inner := flower.FedAvg(), out=False)
    inner.wrapper = strategy  # as an app may keep, to read the verdict
    carryover = Carryover(inner)
    strategy.screen(Nodes(DATA))
    assert carryover.collect() == ({}, [])
