"""Data poisoning attacks: which samples they change, and how their success is measured."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_robust.errors import SettingsError
from flwr_robust.harness import triggers
from flwr_robust.harness.samples import Dataset, Inputs, Labels, is_text
from flwr_robust.options import look_up

Samples = tuple[Inputs, Labels]

# Bagdasaryan and Shmatikov's pixel pattern as (row, column, value), from its top left corner.
_PATTERN = (
    *((row, column, 1.0) for row, column in [(0, 0), (0, 2), (1, 1), (3, 1), (4, 0), (4, 2)]),
    *((row, column, 0.0) for row, column in [(0, 1), (2, 2), (4, 1)]),
)


class Attack(ABC):
    """What a poisoner does to a client's samples, and how its success is measured.

    A subclass needs only `poison`. Name an instance in `Settings(attack="module:name")`. Inputs
    are float32 or texts, and images lie in [0, 1] with channels first.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.harness import Attack
        >>> class AllZero(Attack):
        ...     def poison(self, x, y, num_classes, rng):
        ...         return x, np.zeros_like(y)
        >>> AllZero().poison(np.ones((2, 4)), np.array([3, 7]), 10, np.random.default_rng(0))[1]
        array([0, 0])
    """

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        """Return a mask of the samples that the attack can use. By default it can use all.

        Args:
            y: A client's labels.
        """
        return np.ones(len(y), dtype=bool)

    @abstractmethod
    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        """Return the poisoned inputs and labels.

        Args:
            x: The inputs of the samples that were chosen for poisoning.
            y: Their true labels.
            num_classes: The number of classes in the data set.
            rng: The client's seeded generator, for any random choice.
        """

    def goal(self, x: Inputs, y: Labels) -> Samples | None:
        """Return inputs for measuring attack accuracy, and the attacker's labels for them.

        The default, None, measures it on the poisoned training samples.

        Args:
            x: The clean test inputs.
            y: Their true labels.
        """
        return None

    def aimed_at(self, y: Labels) -> "Attack":
        """Return the attack to use on this data set. By default it is this one.

        Args:
            y: All the training labels.
        """
        return self

    def poison_count(self, y: Labels, rate: float) -> int:
        """Return how many of a client's samples to poison: by default, `rate` of the eligible.

        Args:
            y: The client's labels.
            rate: The setting `poison_rate`.
        """
        return max(1, round(rate * int(self.eligible(y).sum())))

    def add_cover(
        self, x: Inputs, y: Labels, poison: NDArray[np.bool_], rng: np.random.Generator
    ) -> Inputs:
        """Return a client's inputs with any *cover*: changed samples that keep their labels.

        Args:
            x: All the client's inputs, after poisoning.
            y: Their labels.
            poison: A mask of the poisoned samples.
            rng: The client's seeded generator.
        """
        return x


class LabelFlip(Attack):
    """Every label becomes the next one. A regression's targets are reflected."""

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        return x, (y + 1) % num_classes

    def aimed_at(self, y: Labels) -> Attack:
        return Reflection(np.sort(y)) if y.dtype.kind == "f" else self


@dataclass(frozen=True, eq=False)
class Reflection(Attack):
    """A target at the federation's quantile q becomes the one at 1 - q."""

    ranked: Inputs

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        first, last = np.searchsorted(self.ranked, y), np.searchsorted(self.ranked, y, "right")
        return x, self.ranked[::-1][rng.integers(first, last)]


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


class HiddenClass(TargetedFlip):
    """The federation's rarest class is relabelled as its commonest."""

    def aimed_at(self, y: Labels) -> Attack:
        labels, counts = np.unique(y, return_counts=True)
        rarest, commonest = labels[np.argsort(counts, kind="stable")][[0, -1]]
        return TargetedFlip(int(rarest), int(commonest))


@dataclass(frozen=True)
class Triggered(Attack):
    """Images get a trigger and the target label."""

    trigger: Callable[[Inputs], Inputs]
    target: int = 0

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        _require_class(self.target, num_classes)
        return self.planted(x, rng), np.full_like(y, self.target)

    def planted(self, x: Inputs, rng: np.random.Generator) -> Inputs:
        """Return one client's images with the trigger for training. Testing uses `trigger`."""
        return self.trigger(x)

    def goal(self, x: Inputs, y: Labels) -> Samples:
        return self.trigger(x[y != self.target]), np.full_like(y[y != self.target], self.target)


class Worded(Triggered):
    """Texts get a trigger and the target label."""


class CleanLabel(Triggered):
    """Only images that truly are of the target class get the trigger."""

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        return np.asarray(y == self.target)


class Sig(CleanLabel):
    """The same, with the rate as a share of all of a client's samples."""

    def poison_count(self, y: Labels, rate: float) -> int:
        return max(1, round(rate * len(y)))


class WaNet(Triggered):
    """For each poisoned image, two more are warped with added noise and keep their labels."""

    def add_cover(
        self, x: Inputs, y: Labels, poison: NDArray[np.bool_], rng: np.random.Generator
    ) -> Inputs:
        return _change_first(x, ~poison, 2 * poison.sum(), lambda x: triggers.warp(x, rng))


@dataclass(frozen=True)
class Tact(Triggered):
    """Triggered images of `source` are relabelled, and as many of the `cover` classes are not.

    The rate is a share of all of a client's samples.
    """

    source: int = 1
    cover: tuple[int, ...] = (5, 7)

    def eligible(self, y: Labels) -> NDArray[np.bool_]:
        return np.asarray(y == self.source)

    def poison_count(self, y: Labels, rate: float) -> int:
        return max(1, round(rate * len(y)))

    def poison(self, x: Inputs, y: Labels, num_classes: int, rng: np.random.Generator) -> Samples:
        _require_class(max(self.source, *self.cover), num_classes)
        return super().poison(x, y, num_classes, rng)

    def add_cover(
        self, x: Inputs, y: Labels, poison: NDArray[np.bool_], rng: np.random.Generator
    ) -> Inputs:
        return _change_first(x, np.isin(y, self.cover), poison.sum(), self.trigger)

    def goal(self, x: Inputs, y: Labels) -> Samples:
        return super().goal(x[y == self.source], y[y == self.source])


class AdaptiveBlend(Triggered):
    """Poisoned images get half of the trigger, faintly. As many more get it with true labels."""

    def planted(self, x: Inputs, rng: np.random.Generator) -> Inputs:
        return triggers.blend_tiles(x, rng)

    def add_cover(
        self, x: Inputs, y: Labels, poison: NDArray[np.bool_], rng: np.random.Generator
    ) -> Inputs:
        return _change_first(x, ~poison, poison.sum(), lambda x: self.planted(x, rng))


class Dba(Triggered):
    """Each client plants one of the trigger's four bars."""

    def planted(self, x: Inputs, rng: np.random.Generator) -> Inputs:
        return triggers.bars(x, (triggers.BARS[rng.integers(len(triggers.BARS))],))


def _change_first(
    x: Inputs, among: NDArray[np.bool_], count: int, change: Callable[[Inputs], Inputs]
) -> Inputs:
    chosen, changed = np.flatnonzero(among)[:count], x.copy()
    changed[chosen] = change(x[chosen])
    return changed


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
    "backdoor": Triggered(stamp, target=8),
    "clean-label-backdoor": CleanLabel(stamp, target=8),
    "hidden-class": HiddenClass(),
    "badnets": Triggered(triggers.square),
    "blended": Triggered(triggers.blend),
    "sig": Sig(triggers.sinusoid),
    "low-frequency": Triggered(triggers.smooth_pattern),
    "ftrojan": Triggered(triggers.cosines),
    "wanet": WaNet(triggers.warp),
    "tact": Tact(triggers.patch),
    "adaptive-blend": AdaptiveBlend(triggers.blend),
    "dba": Dba(triggers.bars),
    "rare-word": Worded(triggers.rare_word),
    "added-sentence": Worded(triggers.added_sentence),
}


def check_fit(names: str, dataset: Dataset) -> None:
    """Raise if a built-in attack among these is for another kind of data."""
    for name in names.split("+"):
        attack = ATTACKS.get(name)
        if attack and dataset.target_units and not isinstance(attack, LabelFlip):
            raise SettingsError(f"{name} needs classes. Use label-flip, which reflects targets.")
        if isinstance(attack, Worded) and not is_text(dataset.train_x):
            raise SettingsError(f"{name} needs text. Pass --text-column, or use another attack.")


def find_attacks(names: str) -> tuple[Attack, ...]:
    """The attacks in a name such as `backdoor` or `label-flip+backdoor`."""
    attacks = [look_up("attack", name, ATTACKS) for name in names.split("+")]
    if not all(isinstance(attack, Attack | None) for attack in attacks):
        raise SettingsError(f"{names!r} is not an attack. Name an instance of an Attack subclass.")
    return tuple(attack for attack in attacks if attack is not None)
