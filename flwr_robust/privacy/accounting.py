"""Privacy accounting for Gaussian noise, by Google's dp-accounting.

A release with noise of `sigma` times its sensitivity costs 1 / sigma^2. Costs add up exactly,
even when each release depends on those before: together they are one Gaussian release.
"""

from functools import cache

from flwr_robust.errors import SettingsError

MAX_EPSILON = 1e6


def check_budget(epsilon: float, delta: float) -> None:
    if not (0 < epsilon <= MAX_EPSILON and 0 < delta < 1):
        raise SettingsError(
            f"epsilon {epsilon:g} with delta {delta:g} is no privacy budget; "
            f"choose epsilon in (0, {MAX_EPSILON:g}] and delta in (0, 1), such as 8 and 1e-5"
        )


@cache
def noise_for(epsilon: float, delta: float) -> float:
    """Return the least sigma at which one release is (epsilon, delta)-private."""
    from dp_accounting import get_sigma_gaussian  # slow to import, and most runs never need it

    check_budget(epsilon, delta)
    return float(get_sigma_gaussian(epsilon, delta))


def cost_of(epsilon: float, delta: float) -> float:
    """Return the total cost that a budget allows."""
    return 1 / noise_for(epsilon, delta) ** 2


def epsilon_of(cost: float, delta: float) -> float:
    """Return the epsilon that releases of this total cost have spent."""
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0
