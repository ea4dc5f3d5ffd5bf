"""The linear method's parts against plain implementations and peers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from flwr_robust.methods.linear import features
from flwr_robust.methods.linear.discriminator import WRONG_ODDS, Classifier
from flwr_robust.methods.linear.fitting import Groups, fit_classifier
from flwr_robust.methods.linear.grouping import Grouping
from flwr_robust.methods.linear.messages import BOUND, widths
from flwr_robust.methods.linear.null import Null, Scores
from flwr_robust.methods.linear.patterns import fit_patterns

SHAPES = [(1,), (30,), (5000,), (1, 2, 2), (1, 1, 200), (3, 32, 32), (7, 20, 300)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def grouped(x, y, most=20, parts=1):
    grouping = Grouping(most, 5)
    for rows in np.array_split(np.arange(len(y)), min(parts, len(y))):
        inputs = torch.tensor(x[rows])
        grouping.add(inputs, y[rows], inputs)
    return grouping.means(np.float64)


def table(clients, classes):
    return Groups.of([(i, grouped(x, y), i % 2) for i, (x, y) in enumerate(clients)], classes)


def coins(rng, chances, sizes):
    heads = rng.binomial(sizes, chances)[:, None]
    return Scores.of(sizes[:, None], heads, heads)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_features_are_bounded_and_of_each_sample_alone(rng, shape):
    x = torch.tensor(rng.normal(size=(6, *shape)), dtype=torch.float32)
    x[0] *= 1e6
    power = features.power(x[1:]) / 5 if len(shape) > 1 else torch.zeros(0)
    views = features.content, lambda inputs: features.texture(inputs, power)
    for view, width in zip(views, widths(shape), strict=True):
        assert view(x).shape == (6, width)
        assert view(x).abs().max() <= BOUND
        assert view(x)[3].numpy() == pytest.approx(view(x[3:4])[0].numpy(), abs=1e-2)


def test_power_is_that_of_scipys_cosine_transform(rng):
    x = rng.normal(size=(4, 3, 9, 12)).astype(np.float32)
    expected = (fft.dctn(x, axes=(1, 2, 3), norm="ortho") ** 2).sum(axis=0)
    power, total, squares = features.power(torch.tensor(x)).numpy()
    assert power == pytest.approx(expected, abs=1e-3)
    assert (total, squares) == (pytest.approx(x.sum(0), abs=1e-5), pytest.approx((x**2).sum(0)))


@given(size=st.integers(1, 120), parts=st.integers(1, 9), mosts=st.sets(st.integers(1, 12)))
def test_no_set_of_groupings_can_be_solved_for_fewer_than_five_samples(size, parts, mosts):
    x, y = np.eye(size), np.zeros(size, int)  # a mean of these shows who is in the group
    replies = [grouped(x, y, most, parts) for most in mosts | {3}]
    members = np.vstack([reply.means * reply.counts[:, None] for reply in replies])
    assert members.sum(axis=0) == pytest.approx(len(replies))
    assert np.unique(members.round(), axis=1, return_counts=True)[1].min() >= min(size, 5)


def test_the_classifier_from_group_means_agrees_with_scikit_learns_from_samples(rng):
    means, mixing = rng.normal(size=(4, 10)) / 2, rng.normal(size=(10, 10)) + 3 * np.eye(10)
    y = rng.integers(4, size=12_000)
    x = (means[y] + rng.normal(size=(len(y), 10))) @ mixing
    groups = table(zip(np.split(x, 40), np.split(y, 40), strict=True), 4)
    ours = fit_classifier(groups, np.ones(40), np.ones(40), 4).doubt(x).argmin(axis=1)
    theirs = LinearDiscriminantAnalysis(priors=[0.25] * 4).fit(x, y).predict(x)
    assert (ours == theirs).mean() > 0.95


def test_doubt_is_bayes_rule_among_the_known_classes():
    chances = np.array([0.7, 0.2, 0.1, 0.5])
    classifier = Classifier(np.zeros((4, 1)), np.log(chances), np.arange(4) < 3)
    wrong = WRONG_ODDS * np.array([0.15, 0.4, 0.45])
    expected = [*wrong / (wrong + chances[:3]), 1]
    assert classifier.doubt(np.zeros((1, 1)))[0] == pytest.approx(expected)


def test_a_pattern_is_the_trigger_in_units_of_the_honest_spread(rng):
    trigger, y = rng.choice([-1.0, 1.0], 100), rng.integers(3, size=(20, 150))
    x = rng.normal(size=(3, 100))[y] + rng.normal(size=(*y.shape, 100))
    x[:4] += trigger * ((y[:4] == 2) & (rng.random((4, 150)) < 0.5))[..., None]
    patterns = fit_patterns(table(zip(x, y, strict=True), 3), np.ones(20), 3)
    assert (set(patterns.labels[:2]), set(patterns.halves[:2])) == ({2}, {0, 1})
    honest = patterns.loudness(x[4:][y[4:] == 2], 2)[:, :2]
    assert honest.mean(axis=0) == pytest.approx(0, abs=0.2)
    assert honest.std(axis=0) == pytest.approx(1, abs=0.25)
    assert (patterns.directions[:2] @ trigger).min() > 7  # of the 10 that is possible


def test_without_spread_the_z_of_coins_is_scipys_g_test():
    null = Null(np.array([0.1]), np.array([0.09]), np.array([1e-4]))
    z = null.z(Scores.of(np.array([[50.0]]), np.array([[14.0]]), np.array([[14.0]])))
    assert z**2 == pytest.approx(stats.power_divergence([14, 36], [5, 45], lambda_=0)[0], rel=1e-3)


@pytest.mark.parametrize("spread", [0.05, 0.5])
def test_honest_scores_are_standard_at_every_size(rng, spread):
    sizes = rng.choice([50, 200, 2000], 3000)
    scores = coins(rng, 1 / (1 + np.exp(1 + spread * rng.normal(size=3000))), sizes)
    z = Null.fit(scores, 0.2, 4)[0].z(scores)[:, 0]
    for size in (50, 200, 2000):
        assert abs(z[sizes == size].mean()) < 0.2
        assert 0.8 < z[sizes == size].std() < 1.2


def test_a_third_of_outliers_do_not_move_the_null(rng):
    poisoned = np.arange(300) < 100
    null, ordinary = Null.fit(coins(rng, np.where(poisoned, 0.5, 0.1), np.full(300, 100)), 0.2, 4)
    assert null.mean == pytest.approx(0.1, abs=0.01)
    assert not ordinary[poisoned].any()
    assert ordinary[~poisoned].mean() > 0.95
