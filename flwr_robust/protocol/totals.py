"""Totals: vectors of which the server sees only the noisy sum over several nodes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from flwr_robust.errors import DataError
from flwr_robust.privacy.noise import Noise
from flwr_robust.protocol import masks
from flwr_robust.protocol.wire import Packet, Request, check_array, check_shape
from flwr_robust.schema import Array
from flwr_robust.tuning import NOISE

Arrays: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]

MAX_ENTRIES = 2**23 - 2**12
"""The most in one total, so that a reply stays under 32 MB."""


class Part(Packet):
    """A node's part of a total, its entries end to end. `labels` and `scores` are not hidden."""

    entries: Array
    checksum: int
    labels: tuple[str, ...] = ()
    scores: Arrays = Field(default_factory=dict)


@dataclass(frozen=True)
class Sums:
    """A node's exact answer to a `Total`. It gets noise and masks before it leaves the node.

    Attributes:
        arrays: Its part of each total. Bounding what one record adds to them is up to you.
        sensitivity: How far one record can move them. It must be finite under a privacy budget.
        labels: Labels to name to the server, which are not hidden.
        scores: Scores to send along, which are not hidden either.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Sums
        >>> labels = np.array([0, 1, 1, 2])
        >>> answer = Sums({"counts": np.bincount(labels)}, sensitivity=1)
    """

    arrays: Mapping[str, Array]
    sensitivity: float = math.inf
    labels: tuple[str, ...] = ()
    scores: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Opened:
    """A total, the deviation of the noise in each entry, and the parts that it came from."""

    arrays: Arrays
    noise: float
    parts: Mapping[str, Part]
    stranded: Mapping[str, Part] = field(default_factory=dict)
    """The parts that stay masked and are not in it, because their ring lost a node."""

    def __add__(self, other: "Opened") -> "Opened":
        arrays = {name: array + other.arrays[name] for name, array in self.arrays.items()}
        return Opened(arrays, math.hypot(self.noise, other.noise), {**self.parts, **other.parts})

    @property
    def replies(self) -> dict[str, Part]:
        return {**self.parts, **self.stranded}


class Total(Request[Part]):
    """A request for a node's part of some sums, of which the server sees only the noisy total.

    Attributes:
        cohort: The nodes whose masks cancel in the total. `Session.total` fills it in.
        release: Under a privacy budget, the noise that each part gets in place of masks.

    Example:
        >>> from flwr_robust.extend import Total
        >>> class ClassCounts(Total):
        ...     classes: int
        ...
        ...     @property
        ...     def shapes(self):
        ...         return {"counts": (self.classes,)}
        >>> ClassCounts(classes=3).shapes
        {'counts': (3,)}
    """

    reply = Part
    cohort: masks.Cohort | None = None

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        """Refuse before reading any record, since a later failure could depend on the records."""
        if self.release and self.sensitivity == math.inf:
            raise ValueError(f"{type(self).__name__} has no form with noise")
        return self

    @property
    @abstractmethod
    def shapes(self) -> Shapes:
        """The arrays that the total is made of."""

    @property
    def exact(self) -> frozenset[str]:
        """Those of them that count nodes and not records, and so get no noise."""
        return frozenset()

    @property
    def sensitivity(self) -> float:
        """How far one record can move a part under a privacy budget."""
        return math.inf

    def noise(self, nodes: int) -> float:
        """Return the deviation of the noise that each of so many nodes adds.

        A node that learns the total knows its own share of the noise, so the others' must suffice.

        Args:
            nodes: How many take part.
        """
        if self.release:
            return max(self.release.sigma * self.sensitivity, NOISE)
        return NOISE / math.sqrt(nodes - 1)

    def check(self, reply: Part) -> None:
        size = sum(map(math.prod, self.shapes.values()))
        if self.cohort:
            check_shape(reply.entries, (size + 1,))
        else:
            check_array(reply.entries, (size,))
        if reply.entries.dtype != (np.uint32 if self.cohort else np.float32):
            raise DataError("its entries are of the wrong type")
        if reply.checksum != masks.checksum(reply.entries):
            raise DataError("it was damaged on its way")


def seal(request: Total, sums: Sums, secret: bytes, entropy: Callable[[int], bytes]) -> Part:
    """Add noise and masks. No vector that is computed from records leaves a node in another way."""
    shapes = request.shapes
    if {name: array.shape for name, array in sums.arrays.items()} != shapes:
        raise ValueError("the sums do not have the shapes that were asked for")
    if sum(map(math.prod, shapes.values())) > MAX_ENTRIES:
        raise ValueError(f"a total may have at most {MAX_ENTRIES:,} entries")
    values = np.concatenate([sums.arrays[name].ravel() for name in shapes], dtype=np.float32)
    if request.release and sums.sensitivity <= request.sensitivity < math.inf:
        entries = Noise(request.noise(1), entropy).add(values)
    elif request.cohort and not request.release:
        generator = np.random.default_rng(np.frombuffer(entropy(32), np.uint32))
        deviation = np.float32(request.noise(len(request.cohort.ring)))
        for name, array in split(values, shapes).items():
            if name not in request.exact:
                array[...] += deviation * generator.standard_normal(array.shape, np.float32)
        entries = masks.mask(values, secret, request.cohort)
    else:
        raise ValueError("a total needs either a cohort, or a release and a bounded sensitivity")
    checksum = masks.checksum(entries)
    return Part(entries=entries, checksum=checksum, labels=sums.labels, scores=sums.scores)


def open_total(request: Total, parts: Mapping[str, Part]) -> Opened:
    """Add up the parts, or raise DataError if the total is spoilt."""
    entries = [part.entries for part in parts.values()]
    values = np.sum(entries, axis=0, dtype=float) if request.release else masks.add_up(entries)
    noise = request.noise(len(parts)) * math.sqrt(len(parts))
    return Opened(split(values, request.shapes), noise, parts)


def split(values: Array, shapes: Shapes) -> Arrays:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
    parts = zip(shapes.items(), np.split(values, ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, shape), part in parts}
