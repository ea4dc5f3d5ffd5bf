"""The linear method through real messages: features, replies, options and real data."""

import os

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from support.nodes import Nodes, shards

from flwr_robust import Linear, RobustFedAvg
from flwr_robust.errors import DataError, SettingsError
from flwr_robust.harness.federation import Federation, FederationSettings
from flwr_robust.methods.linear.answers import class_sums
from flwr_robust.methods.linear.messages import WIDTH, ClassSums, Summarise
from flwr_robust.protocol.wire import encode
from flwr_robust.schema import Schema

SHAPES = [(1,), (30,), (3000,), (1, 2, 2), (1, 1, 200), (3, 32, 32), (7, 20, 90)]


def screen(data, **options):
    nodes = Nodes(data)
    verdict = RobustFedAvg(method=Linear(**options), seed=0, expected_nodes=len(data)).screen(nodes)
    return nodes.untrusted(verdict), verdict


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sums_ignore_batching_follow_the_seed_and_bound_each_sample(shape):
    x = torch.tensor(np.random.default_rng(0).normal(size=(12, *shape)), dtype=torch.float32)
    y = torch.arange(12) % 3
    counts, sums = class_sums([(x, y)], 4, seed=1)
    assert counts.tolist() == [4, 4, 4, 0]
    assert class_sums(zip(x.split(5), y.split(5), strict=True), 4, 1)[1] == pytest.approx(
        sums, abs=1e-5
    )
    assert not np.allclose(class_sums([(x, y)], 4, seed=2)[1], sums)
    _, alone = class_sums([(1e6 * x, torch.arange(12))], 12, seed=1)
    assert np.linalg.norm(alone, axis=1) == pytest.approx(1)


def reply(**changes):
    sums = np.zeros((10, WIDTH), np.float32)
    return ClassSums(**{"classes": np.arange(10), "counts": np.full(10, 3), "sums": sums} | changes)


def test_a_reply_for_ten_classes_is_about_twenty_kilobytes():
    assert sum(len(part) for part in encode(reply()).values() if isinstance(part, bytes)) < 21_000


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"sums": np.zeros((10, 3), np.float32)}, "misshapen"),
        ({"counts": np.full(10, 0.5)}, "wrong types"),
        ({"classes": np.arange(1, 11)}, "not among"),
        ({"classes": np.zeros(10, int)}, "repeated"),
        ({"counts": np.zeros(10, int)}, "absurd"),
        ({"sums": np.full((10, WIDTH), 3e38, np.float32)}, "larger"),
    ],
)
def test_impossible_replies_are_rejected(changes, complaint):
    request = Summarise(data=Schema((1,), tuple("abcdefghij"), np.zeros(1), np.ones(1)), seed=0)
    request.check(reply())
    with pytest.raises(DataError, match=complaint):
        request.check(reply(**changes))


def test_it_takes_two_rounds_and_ignores_order_and_the_labels_names():
    data, words = shards(), np.array(list("qwertyuiop"))
    removed, verdict = screen(data)
    assert (removed, verdict.rounds) == ({0, 1}, 2)
    _, disguised = screen([(x, words[y]) for x, y in reversed(data)])
    scores = [client.score for client in verdict.clients]
    assert [client.score for client in disguised.clients] == pytest.approx(scores[::-1], abs=0.01)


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
