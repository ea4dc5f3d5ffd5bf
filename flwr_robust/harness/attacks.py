"""Data poisoning attacks. Inputs are float32, and images lie in [0, 1] with channels first."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_robust.errors import SettingsError
from flwr_robust.harness.datasets import Inputs, Labels
from flwr_robust.options import look_up

Samples = tuple[Inputs, Labels]

# Bagdasaryan and Shmatikov's pixel pattern as (row, column, value), from its top left corner.
_PATTERN = (
    *((row, column, 1.0) for row, column in [(0, 0), (0, 2), (1, 1), (3, 1), (4, 0), (4, 2)]),
    *((row, column, 0.0) for row, column in [(0, 1), (2, 2), (4, 1)]),
)


class Attack(ABC):
    """What a poisoner does to a client's samples, and how its success is measured."""

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        """Which samples the attack can use. The poison rate is a share of these."""
        return np.ones(len(y), dtype=bool)

    @abstractmethod
    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        """The poisoned version of these samples."""

    def goal(self, x: Inputs, y: Labels) -> Samples | None:
        """From clean test samples, inputs and the labels that the attacker wants for them.

        None measures attack accuracy on the poisoned training samples themselves.
        """
        return None


class LabelFlip(Attack):
    """Every label becomes the next one."""

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        return x, (y + 1) % num_classes


class RandomFlip(Attack):
    """Every label becomes a uniformly random wrong one."""

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        return x, (y + rng.integers(1, num_classes, size=len(y))) % num_classes


@dataclass(frozen=True)
class TargetedFlip(Attack):
    """One class is relabelled as another."""

    source: int = 7
    target: int = 1

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        return np.asarray(y == self.source)

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        _require_class(max(self.source, self.target), num_classes)
        return x, np.full_like(y, self.target)

    def goal(self, x: Inputs, y: Labels) -> Samples:
        return x[y == self.source], np.full_like(y[y == self.source], self.target)


@dataclass(frozen=True)
class Backdoor(Attack):
    """Images get a pixel pattern and the target label."""

    target: int = 8

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        _require_class(self.target, num_classes)
        return stamp(x), np.full_like(y, self.target)

    def goal(self, x: Inputs, y: Labels) -> Samples:
        return stamp(x[y != self.target]), np.full_like(y[y != self.target], self.target)


class CleanLabelBackdoor(Backdoor):
    """Only images that truly are of the target class get the pattern."""

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        return np.asarray(y == self.target)


def stamp(images: Inputs) -> Inputs:
    """Copies with the pattern at row 3, column 23, or in the top right corner of small images."""
    if images.ndim != 4 or min(images.shape[2:]) < 5:
        raise SettingsError("A backdoor needs images of at least 5x5 pixels. Use a flip attack.")
    height, width = images.shape[2:]
    top, left = (3, 23) if min(height, width) >= 26 else (0, width - 3)
    stamped = images.copy()
    for row, column, value in _PATTERN:
        stamped[:, :, top + row, left + column] = value
    return stamped


def _require_class(label: int, num_classes: int) -> None:
    if label >= num_classes:
        raise SettingsError(
            f"The attack uses class {label}, but the data have {num_classes}. Use label-flip."
        )


ATTACKS: dict[str, Attack | None] = {
    "none": None,
    "label-flip": LabelFlip(),
    "random-flip": RandomFlip(),
    "targeted-flip": TargetedFlip(),
    "backdoor": Backdoor(),
    "clean-label-backdoor": CleanLabelBackdoor(),
}


def find_attacks(names: str) -> tuple[Attack, ...]:
    """The attacks in a name such as `backdoor` or `label-flip+backdoor`."""
    attacks = [look_up("attack", name, ATTACKS) for name in names.split("+")]
    if not all(isinstance(attack, Attack | None) for attack in attacks):
        raise SettingsError(f"{names!r} is not an attack. Name an instance of an Attack subclass.")
    return tuple(attack for attack in attacks if attack is not None)
