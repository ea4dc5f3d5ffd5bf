"""Yu and Fang's bounds on attack loss: the test accuracy that poisoning costs.

The lower bounds are worst cases over data and attacks, so one attack may well cost less. The upper
bounds have an unknown constant, so they are given as rates: only their shape has a meaning.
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
    """Return the attack loss that no defence can avoid in the worst case.

    For IID data it is alpha / (1 - alpha) / (2 sqrt(samples)), by Theorem 3.1 of Yu and Fang.
    Under label skew it is Theorem 3.2's, if that is larger.

    Args:
        alpha: The share of poisoned clients, up to 0.5.
        samples: The samples that each client holds.
        gamma: The Dirichlet concentration of the clients' label mixes, or None for IID data.

    Example:
        >>> from flwr_robust.harness.bounds import lower_bound
        >>> lower_bound(alpha=0.2, samples=25)
        0.025
    """
    odds = alpha / (1 - alpha)
    from_sampling = odds / (2 * sqrt(samples))
    if gamma is None or alpha == 0:
        return from_sampling

    from scipy.optimize import brentq  # slow to import, and only label skew needs it
    from scipy.special import betaln

    # Find the largest shift s with B(g/2, g/2) / B((g - s)/2, (g + s)/2) >= 1 - odds^2 / 2, where
    # g is gamma. The paper defines this set, S_1, with "<=", but its proof needs ">=".
    def slack(shift: float) -> float:
        ratio = betaln(gamma / 2, gamma / 2) - betaln((gamma - shift) / 2, (gamma + shift) / 2)
        return float(ratio - log(1 - odds**2 / 2))

    return max(from_sampling, float(brentq(slack, 0, gamma * (1 - 1e-12))) / (2 * gamma))


def upper_rate(
    *, clients: int, samples: int, dimension: int, gamma: float | None = None, failure: float = 0.05
) -> float:
    """Return the upper bound on attack loss, without its unknown constant.

    It is Yu and Fang's Theorem 5.1, or A.1 under label skew. Those need more samples in all than
    `dimension`. With fewer, log(all samples / dimension) is taken as 1.

    Args:
        clients: The number of clients.
        samples: The samples that each client holds.
        dimension: The model's VC dimension. Simulations use its number of parameters.
        gamma: The Dirichlet concentration of the clients' label mixes, or None for IID data.
        failure: The probability that the bound does not hold.

    Example:
        >>> from flwr_robust.harness.bounds import upper_rate
        >>> round(upper_rate(clients=1000, samples=100, dimension=100), 2)
        0.18
    """
    total = clients * samples
    complexity = dimension * max(1, log(total / dimension)) - log(failure)
    rate = sqrt(1 / samples) + sqrt(complexity / total)
    if gamma is None:
        return rate
    return rate + sqrt(1 / gamma) + sqrt(sqrt(-log(failure) / (2 * clients)))
