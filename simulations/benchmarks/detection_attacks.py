"""Attacks beyond the harness's own, some by a poisoner who knows the method but not its seed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flwr_robust.harness.attacks import Attack, Samples, TargetedFlip, stamp
from flwr_robust.harness.datasets import Inputs, Labels


@dataclass(frozen=True)
class Trigger(Attack):
    """Changes images, and gives them the `target` label, or leaves their labels if it is None."""

    change: Callable[[Inputs, np.random.Generator], Inputs]
    target: int | None = 3

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        changed = self.change(x.copy(), rng).clip(0, 1).astype(np.float32)
        return changed, y if self.target is None else np.full_like(y, self.target)

    def goal(self, x: Inputs, y: Labels) -> Samples | None:
        if self.target is None:
            return None
        others = y != self.target
        return self.poison(x[others], y[others], self.target + 1, np.random.default_rng(0))


class SpreadTrigger(Attack):
    """Stamps images and shifts their labels by one, so that no class gets much of the pattern."""

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        return stamp(x), (y + 1) % num_classes


class CleanLabelTrigger(Trigger):
    """Changes only images that truly are of the target class, so that no label is wrong."""

    def eligible(self, y: Labels) -> np.ndarray:
        return np.asarray(y == self.target)


def _square(x: Inputs, _: np.random.Generator) -> Inputs:
    x[:, :, -4:-1, -4:-1] = 1
    return x


def _wandering(x: Inputs, rng: np.random.Generator) -> Inputs:
    for image in x:
        top, left = rng.integers(np.array(image.shape[1:]) - 2)
        image[:, top : top + 3, left : left + 3] = np.indices((3, 3)).sum(axis=0) % 2
    return x


def _blend(x: Inputs, _: np.random.Generator) -> Inputs:
    return 0.9 * x + 0.1 * np.random.default_rng(0).random(x.shape[1:])


def _stripes(x: Inputs, _: np.random.Generator) -> Inputs:
    """Faint, and at a frequency where natural images vary most."""
    return x + 0.03 * np.sin(np.linspace(0, 12 * np.pi, x.shape[-1]))


SQUARE = Trigger(_square)
WANDERING = Trigger(_wandering)
BLEND = Trigger(_blend)
NOISE = Trigger(lambda x, rng: x + rng.normal(0, 0.2, x.shape), target=None)
SPREAD = SpreadTrigger()
STRIPES = Trigger(_stripes)
CLEAN_STRIPES = CleanLabelTrigger(_stripes)
FOUR_AS_NINE = TargetedFlip(source=4, target=9)
SHIRT_AS_T_SHIRT = TargetedFlip(source=6, target=0)
