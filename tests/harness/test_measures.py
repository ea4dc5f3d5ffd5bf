"""Detection rates, the effective poison rate and the paper's bounds."""

from math import sqrt

import numpy as np
import pytest
from scipy.special import beta

from flwr_robust.harness.bounds import lower_bound, upper_rate
from flwr_robust.harness.federation import Federation, FederationSettings
from flwr_robust.harness.measures import detection, effective_poison_rate


def digits(**options):
    return Federation.load(FederationSettings(**options))


def test_detection_counts_clients_samples_and_weight():
    federation = digits(poison_rate=0.5)
    weights = np.ones(50)
    weights[np.flatnonzero(federation.poisoned)[:8]] = 0
    weights[np.flatnonzero(~federation.poisoned)[:2]] = 0
    assert detection(federation, weights, {}) == pytest.approx(
        {
            "poisoned_kept": 0.2,
            "honest_kept": 0.95,
            "poisoned_samples_kept": 0.2,
            "clean_samples_kept": (38 + 2 / 2) / (40 + 10 / 2),
            "poisoned_weight": 0.5 * 2 / 40,
        }
    )


@pytest.mark.parametrize(("attack", "rate"), [("label-flip", 1), ("backdoor", 0.5)])
def test_the_undefended_effective_poison_rate_is_near_the_share_of_poison(attack, rate):
    estimate = effective_poison_rate(digits(attack=attack, poison_rate=rate), np.ones(50))
    assert estimate == pytest.approx(0.2 * rate, abs=0.03)


def test_the_effective_poison_rate_of_honest_clients_is_nil():
    federation = digits()
    weights = (~federation.poisoned).astype(float)
    assert effective_poison_rate(federation, weights) == 0
    weights[np.flatnonzero(weights)[:10]] = 0
    assert effective_poison_rate(federation, weights) < 0.03


def test_the_iid_lower_bound_is_theorem_3_1():
    assert lower_bound(alpha=0.2, samples=25) == pytest.approx(0.2 / (2 * 0.8 * 5))


@pytest.mark.parametrize("gamma", [0.1, 1, 20])
def test_the_skewed_lower_bound_is_the_edge_of_s1(gamma):
    shift = 2 * gamma * lower_bound(alpha=0.2, samples=10**6, gamma=gamma)
    ratio = beta(gamma / 2, gamma / 2) / beta((gamma - shift) / 2, (gamma + shift) / 2)
    assert ratio == pytest.approx(1 - 0.2**2 / (2 * 0.8**2))


def test_with_very_many_clients_the_upper_rate_has_the_lower_bounds_shape():
    rate = upper_rate(clients=10**18, samples=25, dimension=1000, gamma=4)
    assert rate == pytest.approx(1 / sqrt(25) + 1 / sqrt(4), abs=1e-3)
