"""The linear method's parts against plain implementations."""

import numpy as np
import pytest
from scipy import linalg

from flwr_robust.methods.linear.statistics.calibration import calibrate
from flwr_robust.methods.linear.statistics.projections import odd_end, split_directions


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def calibrated(values, sizes):
    return calibrate(values, sizes, np.ones(len(values)), np.zeros(len(values), int))


@pytest.mark.parametrize("between", [0, 0.3])
def test_honest_scores_are_standard_at_every_size(rng, between):
    sizes = rng.choice([4.0, 16, 64], 6000)
    z = calibrated(5 + 3 * rng.normal(size=6000) * np.sqrt(1 / sizes + between**2), sizes).z
    for size in (4, 16, 64):
        assert abs(z[sizes == size].mean()) < 0.1
        assert 0.75 < z[sizes == size].std() < 1.15


def test_two_fifths_of_outliers_move_neither_centre_nor_scale(rng):
    values = rng.normal(size=1000) + 8 * (np.arange(1000) < 400)
    z = calibrated(values - values.mean(), np.ones(1000)).z
    assert z == pytest.approx(values, rel=0.1, abs=0.15)


def test_few_values_need_stronger_evidence(rng):
    few, many = (calibrated(rng.normal(size=n), np.ones(n)).critical(1e-3)[0] for n in (5, 5000))
    assert few > 4.5
    assert many == pytest.approx(3.09, abs=0.01)


def test_a_split_is_the_top_eigenvector_after_whitening_by_the_other_classes(rng):
    mixing = rng.normal(size=(12, 12))
    others, own = rng.normal(size=(400, 12)) @ mixing, rng.normal(size=(300, 12)) @ mixing
    own += rng.choice([-6, 6], (300, 1)) * mixing[0]
    whitening = np.linalg.inv(linalg.cholesky((others.T @ others + own.T @ own) / 700))

    rows = (own @ whitening).astype(np.float32)
    found = whitening @ split_directions(rows, np.ones(300, bool), 700)[0]

    expected = linalg.eigh(own.T @ own, others.T @ others / 700)[1][:, -1]
    assert found * np.sign(found @ expected) == pytest.approx(expected, abs=0.05 * abs(found).max())


@pytest.mark.parametrize(("high", "spread", "sign"), [(40, 1, 1), (60, 1, -1), (60, 2, 1)])
def test_the_odd_end_is_the_minority_unless_the_majority_is_a_mixture(rng, high, spread, sign):
    is_high = np.arange(100) < high
    toward = rng.normal(size=(100, 9)) * np.where(is_high, spread, 1)[:, None]
    assert odd_end(10.0 * is_high, np.ones(100), toward, np.ones(100)) == sign
