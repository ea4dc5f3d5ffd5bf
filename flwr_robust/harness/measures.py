"""How well a defence did, judged against the ground truth that only the harness knows."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from flwr_robust.harness.attacks import Attack, Samples
from flwr_robust.harness.datasets import Inputs, Labels, to_float
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.models import Classifier

_BATCH_SIZE = 500
_MAX_POISONED_SAMPLES = 10_000


class Examiner:
    """Measures models on the test set, and on what each attack wants of them."""

    def __init__(self, federation: Federation) -> None:
        self._test = to_float(federation.dataset.test_x), federation.dataset.test_y
        self._goals = [
            attack.goal(*self._test) or _poisoned_samples(federation, attack)
            for attack in federation.attacks
        ]

    def __call__(self, model: Classifier) -> dict[str, float]:
        """With several attacks, attack accuracy is that of the most successful one."""
        successes = (accuracy(model, *goal) for goal in self._goals)
        return {
            "test_accuracy": accuracy(model, *self._test),
            "attack_accuracy": max(successes, default=0.0),
        }


@torch.no_grad()
def accuracy(model: Classifier, x: Inputs, y: Labels) -> float:
    if len(y) == 0:
        return 0.0
    model.eval()
    batches = torch.from_numpy(x).split(_BATCH_SIZE)
    predictions = torch.cat([model(batch.to(model.mean.device)).argmax(1) for batch in batches])
    return float(np.mean(predictions.cpu().numpy() == y))


def detection(federation: Federation, weights: NDArray[np.float64]) -> dict[str, float]:
    """Who and what was kept, given each client's share of the training weight."""
    kept, poison = weights > 0, federation.poison_counts
    return {
        "poisoned_kept": _share(kept[federation.poisoned].sum(), federation.poisoned.sum()),
        "honest_kept": _share(kept[~federation.poisoned].sum(), (~federation.poisoned).sum()),
        "poisoned_samples_kept": _share(poison[kept].sum(), poison.sum()),
        "poisoned_weight": _share(weights @ (poison / federation.sizes), weights.sum()),
    }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _poisoned_samples(federation: Federation, attack: Attack) -> Samples:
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
