"""How well a defence did, judged against the ground truth that only the harness knows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from flwr_robust.harness.attacks import Attack, Samples
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.models import Classifier
from flwr_robust.harness.samples import Inputs, Labels, as_classes, as_numbers, to_float
from flwr_robust.harness.seeds import stream

_BATCH_SIZE = 500
_MAX_POISONED_SAMPLES = 10_000
Floats = NDArray[np.float64]
Dropped = Mapping[int, Sequence[int]]
"""The positions of the samples that clients train without."""

_SAMPLES_A_HALF = 4000
_RIDGE = 0.1


class Examiner:
    """Measures models on the test set, and on what each attack wants of them."""

    def __init__(self, federation: Federation) -> None:
        self._test = to_float(federation.dataset.test_x), federation.dataset.test_y
        self._units = federation.dataset.target_units
        self._goals = [
            attack.goal(*self._test) or _poisoned_samples(federation, attack)
            for attack in federation.attacks
        ]

    @property
    def guessing_accuracy(self) -> float:
        """The test accuracy of always giving the commonest class."""
        counts = np.unique(as_classes(self._test[1]), return_counts=True)[1]
        return _share(counts.max(initial=0), counts.sum())

    def __call__(self, model: Classifier) -> dict[str, float]:
        """With several attacks, attack accuracy is that of the most successful one."""
        successes = (accuracy(model, *goal) for goal in self._goals)
        measures = {
            "test_accuracy": accuracy(model, *self._test),
            "attack_accuracy": max(successes, default=0.0),
        }
        if self._units:
            x, y = self._test
            error = float(np.mean((_outputs(model, x)[:, 0] - y) ** 2))
            measures["test_r2"] = 1 - error / (float(y.var()) or 1.0)
            measures["test_rmse"] = error**0.5 * self._units[1]
        return measures


def accuracy(model: Classifier, x: Inputs, y: Labels) -> float:
    """Return the accuracy. A regression is right if it is on the target's side of the median."""
    if len(y) == 0:
        return 0.0
    outputs = _outputs(model, x)
    predictions = as_classes(outputs[:, 0]) if y.dtype.kind == "f" else outputs.argmax(axis=1)
    return float(np.mean(predictions == as_classes(y)))


@torch.no_grad()
def _outputs(model: Classifier, x: Inputs) -> Inputs:
    model.eval()
    batches = map(as_numbers, np.split(x, range(_BATCH_SIZE, len(x), _BATCH_SIZE)))
    outputs = [model(torch.from_numpy(batch).to(model.mean.device)) for batch in batches]
    return torch.cat(outputs).cpu().numpy()


def detection(federation: Federation, weights: Floats, dropped: Dropped) -> dict[str, float]:
    """Return the shares of clients and samples that train, given each client's weight."""
    kept, all_poison = weights > 0, federation.poison_counts.sum()
    sizes, poison = federation.sizes.copy(), federation.poison_counts.copy()
    for client, rows in dropped.items():
        sizes[client] -= len(rows)
        poison[client] -= federation[client].poison[[*rows]].sum()
    return {
        "poisoned_kept": _share(kept[federation.poisoned].sum(), federation.poisoned.sum()),
        "honest_kept": _share(kept[~federation.poisoned].sum(), (~federation.poisoned).sum()),
        "poisoned_samples_kept": _share(poison[kept].sum(), all_poison),
        "clean_samples_kept": _share(
            (sizes - poison)[kept].sum(), federation.sizes.sum() - all_poison
        ),
        "poisoned_weight": _share(weights @ (poison / sizes), weights.sum()),
    }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _poisoned_samples(federation: Federation, attack: Attack) -> Samples:
    """Return an attack's poisoned training samples, with their poisoned labels."""
    clients: Iterable[int] = (c for c, used in federation.attackers.items() if used is attack)
    xs, ys = [federation[0].x[:0]], [federation[0].y[:0]]
    total = 0
    for client in clients:
        x, y, poison = federation[client]
        xs.append(x[poison])
        ys.append(y[poison])
        if (total := total + poison.sum()) >= _MAX_POISONED_SAMPLES:
            break
    return np.concatenate(xs), np.concatenate(ys)


def effective_poison_rate(federation: Federation, weights: Floats) -> float:
    """Estimate the H-divergence between the weighted clients' data and the honest clients' data.

    That is the largest |P(h accepts) - Q(h accepts)| over h in H: Yu and Fang's Definition 2.2.
    H holds one linear threshold for each label. It is fitted on half of the clients and scored on
    the others, so the estimate errs low, and is exactly zero when the two mixtures are the same.
    """
    honest = np.where(federation.poisoned, 0, federation.sizes)
    excess = weights / weights.sum() - honest / honest.sum()
    if np.abs(excess).sum() < 1e-9:
        return 0.0
    # Rank the clients by excess weight and alternate, so that the two halves are alike.
    rng = stream(federation.settings.seed, "divergence")
    ranking = np.lexsort((rng.random(len(excess)), excess))
    fitting, scoring = (_draw(federation, excess, ranking[start::2], rng) for start in (0, 1))
    gap = sum(_held_out_gap(fitting, scoring, label) for label in np.unique(fitting[1]))
    return float(np.clip(gap * np.abs(excess).sum(), 0, 1))


Draw = tuple[Floats, Labels, Floats]
"""Inputs, labels and signs: +1 if a sample's client has more than its honest weight, else -1."""


def _draw(
    federation: Federation, excess: Floats, clients: Labels, rng: np.random.Generator
) -> Draw:
    """Draw samples from these clients, in proportion to the size of their `excess` weights."""
    chances = np.abs(excess[clients]) + np.finfo(float).tiny
    counts = rng.multinomial(_SAMPLES_A_HALF, chances / chances.sum())
    xs, ys = [], []
    for client, count in zip(clients[counts > 0], counts[counts > 0], strict=True):
        x, y, _ = federation[client]
        picks = (
            np.resize(np.arange(len(y)), count) if count >= len(y) else rng.choice(len(y), count)
        )
        xs.append(as_numbers(x[picks]).reshape(count, -1))
        ys.append(as_classes(y[picks]))
    return np.concatenate(xs), np.concatenate(ys), np.repeat(np.sign(excess[clients]), counts)


def _held_out_gap(fitting: Draw, scoring: Draw, label: int) -> float:
    """Fit a classifier to one label's signs, and return its part of the held-out divergence."""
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
