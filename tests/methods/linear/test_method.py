"""The linear method through real messages: features, replies, options and real data."""

import os

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from support.nodes import Nodes, shards

from flwr_robust import Linear, RobustFedAvg
from flwr_robust.errors import SettingsError
from flwr_robust.harness.federation import Federation, FederationSettings
from flwr_robust.methods.linear import answers
from flwr_robust.methods.linear.messages import GroupMeans, Score, Summarise


def screen(data, **options):
    nodes = Nodes(data)
    verdict = RobustFedAvg(method=Linear(**options), seed=0, expected_nodes=len(data)).screen(nodes)
    return nodes.untrusted(verdict), verdict


def test_it_takes_four_rounds_of_under_a_megabyte_for_ten_classes(monkeypatch):
    monkeypatch.setattr("flwr_robust.protocol.wire.MAX_BYTES", 1_000_000)
    rng = np.random.default_rng(0)
    data = [(rng.random((600, 3, 40, 40), np.float32), np.arange(600) % 10) for _ in range(3)]
    untrusted, verdict = screen(data)
    assert (untrusted, verdict.rounds) == (set(), 4)


def tampered(reply, field, change):
    value = getattr(reply, field)
    if isinstance(value, GroupMeans) and isinstance(change, tuple):
        return reply.model_copy(update={field: tampered(value, *change)})
    return reply.model_copy(update={field: change(value)})


@pytest.mark.parametrize(
    ("kind", "field", "change", "complaint"),
    [
        (Summarise, "content", ("means", lambda a: a[:, :3]), "misshapen"),
        (Summarise, "content", ("counts", lambda a: a / 2), "wrong types"),
        (Summarise, "content", ("labels", lambda a: a + 1), "not among"),
        (Summarise, "content", ("labels", lambda a: a[::-1]), "out of order"),
        (Summarise, "content", ("counts", lambda a: 0 * a), "absurd"),
        (Summarise, "content", ("means", lambda a: a + 1e30), "not what samples can make"),
        (Summarise, "power", lambda a: -a, "negative"),
        (Score, "doubt", lambda a: a - 1, "between 0 and 1"),
        (Score, "carriers", lambda a: a + 1000, "between 0 and 1"),
        (Score, "confusions", lambda a: np.array([[0, 10, 1]]), "not among"),
        (Score, "confusions", lambda a: np.array([[0, 1, 1000]]), "between 0 and 1"),
        (Score, "confusions", lambda a: np.array([0, 1]), "misshapen"),
        (Score, "texture", lambda a: None, "lacks the texture"),
    ],
)
def test_an_impossible_reply_costs_only_its_sender(monkeypatch, kind, field, change, complaint):
    answer, data = answers.answer, shards(8, poisoned=(0,))

    def lying(request, own, *rest):
        reply = answer(request, own, *rest)
        return (
            tampered(reply, field, change)
            if own.data is data[3] and isinstance(request, kind)
            else reply
        )

    monkeypatch.setattr(answers, "answer", lying)
    untrusted, verdict = screen(data)
    assert untrusted == {0, 3}
    assert complaint in verdict.clients[3].reason


def test_a_binary_table_in_its_own_units():
    x, y = load_breast_cancer(return_X_y=True)
    parts = np.array_split(np.random.default_rng(0).permutation(len(y)), 12)
    removed, verdict = screen([(x[p], y[p] ^ (i < 3)) for i, p in enumerate(parts)])
    assert removed == {0, 1, 2}
    assert "labelled 0 resemble class 1" in verdict.clients[0].reason


def test_the_cap_spares_the_least_suspect_and_warns():
    removed, verdict = screen(shards(poisoned=(0, 1, 2)), max_removed=0.2)
    spared = min(verdict.clients[:3], key=lambda client: client.score)
    assert len(removed) == 2
    assert spared.trusted
    assert "max_removed" in spared.reason
    assert "cap of 2 removals" in verdict.warnings[0]


def test_tolerating_more_false_removals_raises_the_scores():
    strict, lax = (screen(shards(), false_removal_rate=rate)[1] for rate in (1e-4, 0.1))
    assert lax.clients[0].score > strict.clients[0].score


@pytest.mark.parametrize("options", [{"false_removal_rate": 0}, {"max_removed": 20}])
def test_impossible_options_are_refused(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        Linear(**options)


@pytest.mark.skipif("FLWR_ROBUST_DATA" not in os.environ, reason="needs real data")
@pytest.mark.parametrize(
    "case",
    [
        {"dataset": "mnist", "attack": "backdoor", "gamma": 1},
        {"dataset": "fashion-mnist", "attack": "label-flip+backdoor", "poison_rate": 0.3},
        {"dataset": "writers", "attack": "backdoor", "poison_rate": 0.3, "samples": 30},
    ],
    ids=lambda case: case["dataset"],
)
def test_real_images(case):
    settings = FederationSettings(clients=150, seed=100, **case)
    federation = Federation.load(settings, os.environ["FLWR_ROBUST_DATA"])
    removed, _ = screen([client[:2] for client in federation])
    poisoned = set(np.flatnonzero(federation.poisoned).tolist())
    assert poisoned <= removed
    assert len(removed - poisoned) <= 2
