"""The paper's bounds on attack loss, for `alpha` poisoned clients that hold `samples` each.

The lower bounds are worst cases over data and attacks, so one attack may well cost less. The upper
bounds hide an unknown constant, so they are given as rates: only their shape has a meaning.
They take the number of parameters for the VC dimension, and assume more samples in all than that.
"""

from math import log, sqrt

from flwr_robust.harness.federation import Federation


def of_federation(federation: Federation, parameters: int) -> dict[str, float]:
    """Both bounds, with the model's number of parameters standing in for its VC dimension."""
    samples, gamma = round(federation.sizes.mean()), federation.settings.gamma
    alpha = min(float(federation.poisoned.mean()), 0.5)  # nothing can be done past a half
    return {
        "lower_bound": lower_bound(alpha=alpha, samples=samples, gamma=gamma),
        "upper_rate": upper_rate(
            clients=len(federation), samples=samples, dimension=parameters, gamma=gamma
        ),
    }


def lower_bound(*, alpha: float, samples: int, gamma: float | None = None) -> float:
    """The attack loss that no defence can always beat: Theorem 3.1, or 3.2 given `gamma`."""
    odds = alpha / (1 - alpha)
    from_sampling = odds / (2 * sqrt(samples))
    if gamma is None or alpha == 0:
        return from_sampling

    from scipy.optimize import brentq  # slow to import, and only label skew needs it
    from scipy.special import betaln

    # S_1 holds the shifts whose Beta ratio is at least this. The proof needs ">=" for "<=".
    def slack(shift: float) -> float:
        ratio = betaln(gamma / 2, gamma / 2) - betaln((gamma - shift) / 2, (gamma + shift) / 2)
        return float(ratio - log(1 - odds**2 / 2))

    return max(from_sampling, float(brentq(slack, 0, gamma * (1 - 1e-12))) / (2 * gamma))


def upper_rate(
    *, clients: int, samples: int, dimension: int, gamma: float | None = None, failure: float = 0.05
) -> float:
    """The rate of Theorem 5.1, or A.1 given `gamma`, for a VC dimension `dimension`.

    It holds with probability 1 - `failure`. The theorems ask for more samples in all than
    `dimension`. With fewer, the logarithm is taken as one.
    """
    total = clients * samples
    complexity = dimension * max(1, log(total / dimension)) - log(failure)
    rate = sqrt(1 / samples) + sqrt(complexity / total)
    if gamma is None:
        return rate
    return rate + sqrt(1 / gamma) + sqrt(sqrt(-log(failure) / (2 * clients)))
