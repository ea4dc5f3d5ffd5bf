"""An estimate of the effective poison rate: how far the data trained on is from the honest data."""

import numpy as np
from numpy.typing import NDArray

from flwr_robust.harness.datasets import Labels
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.seeds import stream

Floats = NDArray[np.float64]

_SAMPLES_A_HALF = 4000
_RIDGE = 0.1


def effective_poison_rate(federation: Federation, weights: Floats) -> float:
    """Estimate the H-divergence between the weighted clients' data and the honest clients' data.

    H holds one linear threshold for each label. It is fitted on half of the clients and scored on
    the others, so the estimate errs low, and is exactly zero when the two mixtures are the same.
    """
    honest = np.where(federation.poisoned, 0, federation.sizes)
    excess = weights / weights.sum() - honest / honest.sum()
    if np.abs(excess).sum() < 1e-9:
        return 0.0
    # Alternating down the ranking gives both halves their share of each kind of client.
    rng = stream(federation.settings.seed, "divergence")
    ranking = np.lexsort((rng.random(len(excess)), excess))
    fitting, scoring = (_draw(federation, excess, ranking[start::2], rng) for start in (0, 1))
    gap = sum(_held_out_gap(fitting, scoring, label) for label in range(federation.num_classes))
    return float(np.clip(gap * np.abs(excess).sum(), 0, 1))


Draw = tuple[Floats, Labels, Floats]
"""Inputs, labels and signs, drawn in proportion to how much the two mixtures differ on them."""


def _draw(
    federation: Federation, excess: Floats, clients: Labels, rng: np.random.Generator
) -> Draw:
    chances = np.abs(excess[clients]) + np.finfo(float).tiny
    counts = rng.multinomial(_SAMPLES_A_HALF, chances / chances.sum())
    xs, ys = [], []
    for client, count in zip(clients[counts > 0], counts[counts > 0], strict=True):
        x, y, _ = federation[client]
        picks = (
            np.resize(np.arange(len(y)), count) if count >= len(y) else rng.choice(len(y), count)
        )
        xs.append(x[picks].reshape(count, -1))
        ys.append(y[picks])
    return np.concatenate(xs), np.concatenate(ys), np.repeat(np.sign(excess[clients]), counts)


def _held_out_gap(fitting: Draw, scoring: Draw, label: int) -> float:
    x, y, signs = fitting
    held_x, held_y, held_signs = scoring
    if not ((y == label).any() and (held_y == label).any()):
        return 0.0
    accepted = _ridge(x[y == label], signs[y == label], held_x[held_y == label]) > 0
    return float(held_signs[held_y == label] @ accepted / len(held_y))


def _ridge(x: Floats, targets: Floats, queries: Floats) -> Floats:
    """Ridge regression's predictions, whatever the units of the columns."""
    centre, spread = x.mean(axis=0, dtype=float), np.ptp(x, axis=0)
    spread = np.where(spread > 0, spread, np.inf)
    x, queries = (x - centre) / spread, (queries - centre) / spread
    kernel = x @ x.T + (_RIDGE * len(x) * x.var() + 1e-9) * np.eye(len(x))
    coefficients = x.T @ np.linalg.solve(kernel, targets - targets.mean())
    return np.asarray(queries @ coefficients + targets.mean())
