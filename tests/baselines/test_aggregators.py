"""The baselines through real messages, against Flower's, ByzFL's and plain implementations."""

from functools import partial

import byzfl
import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as flower

from flwr_robust import baselines
from flwr_robust.baselines.iterative_filtering import filter_weights
from flwr_robust.baselines.lfighter import lfighter_weights
from flwr_robust.errors import SettingsError
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.harness.federation import Federation, FederationSettings

CLIENTS, POISONED = 20, 4
SIZE = 10 * 64 + 10
AGGREGATORS = [
    baselines.Krum,
    baselines.MultiKrum,
    baselines.GeometricMedian,
    baselines.IterativeFiltering,
    baselines.LFighter,
]
AGAINST_BACKDOORS = [
    partial(baselines.Flame, noise=0),
    baselines.RobustLearningRate,
    baselines.AlignIns,
]


@pytest.fixture(scope="module")
def federation():
    return Federation.load(FederationSettings(clients=CLIENTS, samples=60, seed=1))


@pytest.fixture(scope="module")
def updates(federation):
    """Each client's gradient step for a softmax regression that has learnt a little."""
    data = [(x.reshape(len(x), -1), np.eye(10)[y]) for x, y, _ in federation]
    weight, bias = np.zeros((10, 64)), np.zeros(10)
    for _ in range(20):
        errors = [y - torch.tensor(x @ weight.T + bias).softmax(1).numpy() for x, y in data]
        steps = np.array(
            [np.append(e.T @ x, e.sum(0)) / len(x) for e, (x, _) in zip(errors, data, strict=True)]
        )
        weight, bias = weight + steps.mean(0)[:-10].reshape(10, 64), bias + steps.mean(0)[-10:]
    return steps


def record(vector):
    return ArrayRecord([vector[:-10].reshape(10, -1), vector[-10:]])


def one_round(strategy, updates, start=None):
    """The change to the model when client i adds updates[i] to it."""
    start = np.zeros(SIZE) if start is None else start
    app = ClientApp()

    @app.train()
    def train(message, context):
        update = updates[context.node_config["partition-id"]]
        model = (np.resize(start, len(update)) + update).astype(start.dtype)
        content = {"arrays": record(model), "metrics": MetricRecord({"num-examples": 60})}
        return Message(RecordDict(content), reply_to=message)

    grid = LocalGrid(app, num_nodes=len(updates))
    messages = strategy.configure_train(1, record(start), ConfigRecord(), grid)
    replies = grid.send_and_receive(sorted(messages, key=lambda m: m.metadata.dst_node_id))
    arrays, _ = strategy.aggregate_train(1, replies)
    return np.concatenate([array.ravel() for array in arrays.to_numpy_ndarrays()]) - start


def test_krum_equals_flowers_in_float64(updates):
    theirs = flower.Krum(num_malicious_nodes=POISONED)
    assert np.allclose(one_round(baselines.Krum(), updates), one_round(theirs, updates))


def test_multi_krum_equals_flowers_in_float64(updates):
    theirs = flower.MultiKrum(num_malicious_nodes=POISONED, num_nodes_to_select=CLIENTS - POISONED)
    assert np.allclose(one_round(baselines.MultiKrum(), updates), one_round(theirs, updates))


def test_krum_equals_byzfls_which_counts_one_more_neighbour(updates):
    assert np.allclose(one_round(baselines.Krum(), updates), byzfl.Krum(POISONED + 1)(updates))


def test_krum_is_not_misled_by_small_updates_to_large_float32_weights(updates):
    start = np.random.default_rng(0).normal(size=SIZE).astype(np.float32)
    chosen = one_round(baselines.Krum(), 1e-3 * updates, start)
    assert np.allclose(chosen, 1e-3 * one_round(baselines.Krum(), updates), rtol=0, atol=3e-7)


def test_geometric_median_equals_byzfls(updates):
    theirs = byzfl.GeometricMedian(nu=1e-6, T=300)(updates)
    assert np.allclose(one_round(baselines.GeometricMedian(), updates), theirs, atol=1e-7)


def test_filtering_on_inner_products_equals_filtering_on_the_covariance(updates):
    weights, tried = np.ones(CLIENTS), []
    while weights.sum() > 0.6 * CLIENTS:
        values, vectors = np.linalg.eigh(np.cov(updates.T, aweights=weights, bias=True))
        tried.append((values[-1], weights))
        tau = ((updates - np.average(updates, 0, weights)) @ vectors[:, -1]) ** 2
        weights = weights * np.maximum(1 - tau / tau[weights > 0].max(), 0)
    _, best = min(tried, key=lambda pair: pair[0])
    assert np.allclose(filter_weights(updates @ updates.T, 0.2), best)


def test_filtering_recovers_the_honest_mean_about_as_well_as_byzfls_caf(updates, federation):
    # CAF takes one power iteration from a random start, so the two cannot agree exactly.
    np.random.seed(0)
    honest = updates[~federation.poisoned].mean(0)
    theirs = np.mean([np.linalg.norm(byzfl.CAF(POISONED)(updates) - honest) for _ in range(10)])
    ours = np.linalg.norm(one_round(baselines.IterativeFiltering(), updates) - honest)
    assert ours < 1.25 * theirs < np.linalg.norm(updates.mean(0) - honest)


@pytest.mark.parametrize("kind", [baselines.MultiKrum, baselines.IterativeFiltering])
def test_label_flips_are_filtered_out(kind, updates, federation):
    honest = updates[~federation.poisoned].mean(0)
    error = np.linalg.norm(one_round(kind(), updates) - honest)
    assert error < 0.5 * np.linalg.norm(updates.mean(0) - honest)


def test_lfighter_drops_the_tight_cluster_in_the_two_most_changed_rows():
    rng = np.random.default_rng(0)
    rows = 0.01 * rng.normal(size=(10, 5, 8))
    rows[:7, [1, 3]] += 1 + 0.5 * rng.normal(size=(7, 2, 8))
    rows[7:, [1, 3]] -= 2
    rows[:5, 0] += 0.3  # another split, in a row that changes less
    assert lfighter_weights(rows, np.zeros((10, 5))).tolist() == [1] * 7 + [0] * 3


@pytest.mark.parametrize("size", [1, 2, 3])
def test_bucketing_equals_byzfls_under_the_same_shuffle(size, updates, monkeypatch):
    order = np.random.default_rng(7).permutation(CLIENTS)
    monkeypatch.setattr(np.random, "permutation", lambda vectors: vectors[order])
    theirs = byzfl.Median()(byzfl.Bucketing(size)(updates.copy()))
    ours = baselines.Bucketing(flower.FedMedian(), size=size, seed=7)
    assert np.allclose(one_round(ours, updates), theirs)


def clipped(rows, bound):
    return np.mean([row * min(1, bound / np.linalg.norm(row)) for row in rows], axis=0)


def test_flame_clips_the_majoritys_cluster_and_adds_noise_in_proportion():
    rng = np.random.default_rng(0)
    start, honest, poison = rng.normal(size=(3, SIZE))
    updates = np.array([honest] * 6 + [5 * poison] * 4) + 0.01 * rng.normal(size=(10, SIZE))
    bound = np.median(np.linalg.norm(updates, axis=1))
    quiet = one_round(baselines.Flame(noise=0), updates, start)
    assert np.allclose(quiet, clipped(updates[:6], bound))
    noise = one_round(baselines.Flame(noise=0.01, seed=0), updates, start) - quiet
    assert noise.std() == pytest.approx(0.01 * bound, rel=0.1)


def test_the_robust_learning_rate_reverses_coordinates_with_under_theta_net_votes(updates):
    rates = [1 if abs(sum(np.sign(column))) >= 8 else -1 for column in updates.T]
    step = one_round(baselines.RobustLearningRate(threshold=8 / CLIENTS), updates)
    assert set(rates) == {1, -1}
    assert np.allclose(step, rates * updates.mean(0))


def test_alignins_equals_its_definition():
    rng = np.random.default_rng(0)
    start, updates = rng.normal(size=SIZE), rng.normal(0.1, 1, size=(CLIENTS, SIZE))
    majority, kept = np.sign(np.sign(updates).sum(0)), set(range(CLIENTS))
    tops = [np.argsort(-abs(update))[: int(0.3 * SIZE)] for update in updates]
    for scores in (
        [update @ start / np.linalg.norm(update) for update in updates],
        [np.mean(np.sign(u[top]) == majority[top]) for u, top in zip(updates, tops, strict=True)],
    ):
        kept &= {*np.flatnonzero(abs(scores - np.median(scores)) < np.std(scores))}
    assert 1 < len(kept) < CLIENTS
    plain = clipped(updates[[*kept]], np.median(np.linalg.norm(updates[[*kept]], axis=1)))
    assert np.allclose(one_round(baselines.AlignIns(), updates, start), plain)


@pytest.mark.parametrize("kind", AGGREGATORS + AGAINST_BACKDOORS)
def test_a_broken_reply_changes_nothing(kind, updates):
    broken = [*updates, np.full(SIZE, np.nan), np.zeros(SIZE + 10)]
    assert np.allclose(one_round(kind(), broken), one_round(kind(), updates))


@pytest.mark.parametrize("kind", AGGREGATORS + AGAINST_BACKDOORS)
def test_identical_updates_pass_unchanged(kind, updates):
    assert np.allclose(one_round(kind(), [updates[0]] * 5), updates[0])


def test_symmetric_cross_entropy_equals_its_definition():
    logits, labels = (
        torch.randn(7, 4, generator=torch.Generator().manual_seed(0)),
        torch.arange(7) % 4,
    )
    predicted, truth = logits.softmax(1), torch.eye(4)[labels]
    plain = -(0.1 * truth * predicted.log() + 2 * predicted * truth.clamp(min=1e-4).log()).sum(1)
    loss = baselines.symmetric_cross_entropy(logits, labels, forward=0.1, reverse=2)
    assert loss == pytest.approx(plain.mean())


def test_impossible_options_are_refused():
    with pytest.raises(SettingsError, match="alpha"):
        baselines.MultiKrum(alpha=0.5)
    with pytest.raises(SettingsError, match="threshold"):
        baselines.RobustLearningRate(threshold=8)
    with pytest.raises(SettingsError, match="bucket"):
        baselines.Bucketing(flower.FedAvg(), size=0)
