"""What the federation's data look like, and whether a client's data fit that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import mode
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from flwr_robust.errors import DataError
from flwr_robust.labels import MAX_LABELS, label_misfits
from flwr_robust.layout import FEWEST_HOLDERS, MAX_COLUMNS, Layout, fields_of
from flwr_robust.verdict import Reason, Task

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

MAX_LABEL_LENGTH = 200
MAX_SAMPLE_SIZE = 2**24
MAX_MAGNITUDE = 1e30

ABSURD_OVERALL = 50
"""A client is removed if its typical column is this many times too large, or all are too small."""
ABSURD_COLUMN = 1e4
"""It is also removed if any one column is this many times too large."""

OTHER_SHAPE = Reason(
    "other-shape", "Its samples are misshapen: their shape is {shape}, but most nodes' is {usual}."
)
OTHER_COLUMNS = Reason("other-shape", "Its columns are not named as the others' are; rename them.")
OTHER_TASK = Reason(
    "other-task",
    "Its targets are {targets}, but most nodes' are {usual}; correct them, or pass the same `task` "
    "on every node.",
)
_TARGETS = {
    "classification": "classes",
    "regression": "fractional numbers, as in regression",
    "multilabel": "sets of labels",
    "segmentation": "segmentation masks",
    "generation": "text responses",
}
OTHER_FEATURES = Reason(
    "other-features",
    "Its `features` module differs from most nodes'; load the same weights on every node.",
)
ODD_VALUES = Reason(
    "absurd-values",
    "Its values are of absurd magnitude: {ratio:.3g} times the size of other nodes'{where}.",
)
ODD_COLUMN = Reason(
    "absurd-column",
    "Column {column!r} is of absurd magnitude: {ratio:.3g} times its size at other nodes{where}.",
)


def count_scales(shape: tuple[int, ...], layout: Layout | None = None) -> int:
    """Return how many scales a sample has: one a column for a table's row, one for an image."""
    if layout:
        if shape != (layout.width,) or layout.width > MAX_SAMPLE_SIZE:
            raise DataError(f"samples must match their layout, within {MAX_SAMPLE_SIZE:,} values")
        return len(layout.columns)
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise DataError(
            f"samples of shape {shape} are neither rows nor images; "
            "reshape them, or pass a module that embeds them as `features`"
        )
    limit = MAX_COLUMNS if len(shape) == 1 else MAX_SAMPLE_SIZE
    if math.prod(shape) > limit:
        raise DataError(
            f"samples of shape {shape} exceed {limit:,} values; "
            "pass a module that embeds them as `features`"
        )
    return shape[0] if len(shape) == 1 else 1


class Outline(Protocol):
    """What a client says of its data when it introduces itself, with or without noise."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def embedding(self) -> str: ...
    @property
    def task(self) -> Task: ...
    @property
    def examples(self) -> int: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def magnitude(self) -> float | None: ...


@dataclass(frozen=True, eq=False)
class Description:
    """The exact statistics of one client's data. They never leave the client."""

    shape: tuple[int, ...]
    labels: tuple[str, ...]
    counts: tuple[int, ...]
    mean: Array
    spread: Array
    embedding: str = ""
    """A digest of its `features` module, if it has one."""
    firsts: tuple[int, ...] = ()
    """The first record with each label, so that a reason can name it."""
    peaks: tuple[int, ...] = ()
    """The record with each column's largest value."""
    layout: Layout = field(default_factory=Layout)
    magnitude: float | None = None
    """For regression, the log10 of its targets' usual size."""
    task: Task = "classification"
    guessed: bool = False
    """Whether the `task` was inferred from the targets, and not named by the node's app."""

    @property
    def examples(self) -> int:
        return sum(self.counts)

    @property
    def label_counts(self) -> dict[str, int]:
        return dict(zip(self.labels, self.counts, strict=True))

    def arranged(self, layout: Layout) -> "Description":
        """Return the statistics for another layout's columns, with NaN for those it lacks."""
        own, wanted = Layout(self.layout.columns), Layout(layout.columns)
        if not wanted.meets(own):
            return self
        mean, spread, peaks = wanted.arranged(np.array([self.mean, self.spread, self.peaks]), own)
        places = tuple(np.nan_to_num(peaks).astype(int).tolist())
        return replace(self, mean=mean, spread=spread, peaks=places, layout=wanted)

    def with_example(self, reason: Reason) -> Reason:
        """Return a reason about labels, naming the first record that has one of them."""
        place = self.labels.index(reason.details["first"])
        return reason.of(where=f", as in record {self.firsts[place]}") if self.firsts else reason


@dataclass(frozen=True, eq=False)
class Schema:
    """What the nodes have agreed on: the shape of a record, the classes and the scales.

    A node standardises its inputs as `(x - centre) / scale`, and numbers its classes by their
    places in `labels`. Screening makes the schema, and hands it to each check and method.

    Attributes:
        shape: The shape of one encoded record: `(columns,)` for a row, or that of an image.
        labels: The names of the classes.
        centre: The typical value of each column. Images have one for all their pixels.
        scale: The typical spread of each column, or likewise of all pixels.
        embedding: A digest of the nodes' `features` module, or empty if they have none.
        per_sample: Whether each record is first standardised by its own mean and spread, as
            under a privacy budget that comes with no scales.
        task: The task whose targets the classes were made from.
        marks: Labels that several nodes use to mean "no class", such as `-1`.
        unnamed: About how many more classes there are, which too few nodes hold to be named.
        layout: The names of a table's columns, and any words and images that follow them in a
            row. It is empty for plain arrays.
        magnitudes: For regression, the lower and upper tertile of the nodes' log10 target size.

    Raises:
        DataError: If labels repeat, or the scales are not positive or do not fit `shape`.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Schema
        >>> schema = Schema((3,), ("benign", "malignant"), np.zeros(3), np.ones(3))
        >>> schema.class_of("Malignant"), schema.class_of("unknown")
        (1, -1)
    """

    shape: tuple[int, ...]
    labels: tuple[str, ...]
    centre: Array
    scale: Array
    embedding: str = ""
    per_sample: bool = False
    task: Task = "classification"
    marks: tuple[str, ...] = ()
    unnamed: int = 0
    layout: Layout = field(default_factory=Layout)
    magnitudes: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not len(set(self.labels)) == len(self.labels) <= MAX_LABELS:
            raise DataError(f"there must be at most {MAX_LABELS:,} labels, all distinct")
        if not self.centre.shape == self.scale.shape == (count_scales(self.shape, self.layout),):
            raise DataError(f"the scales do not fit samples of shape {self.shape}")
        if np.abs([self.centre, self.scale]).max() > MAX_MAGNITUDE:
            raise DataError(f"the values are of absurd magnitude, over {MAX_MAGNITUDE:g}")
        if self.scale.min() <= 0:
            raise DataError("every scale must be positive")

    @property
    def form(self) -> "Form":
        """The task, shape, embedding and layout, which a node must share to be compared."""
        return Form(self.task, self.shape, self.embedding, self.layout)

    def class_of(self, label: str) -> int:
        """Return the index of a label's class, or -1 if it has none.

        Args:
            label: A label as text. Its letter case is ignored unless it matches exactly.
        """
        exact, folded = self._indices
        return exact[label] if label in exact else folded.get(label.casefold(), -1)

    @cached_property
    def _indices(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {label: index for index, label in enumerate(self.labels)}
        return exact, {label.casefold(): index for label, index in exact.items()}

    def misfit(self, client: Description) -> Reason | None:
        """Return why a node's values or labels do not fit the schema, or None if they do.

        Args:
            client: The exact statistics of the node's data, which only that node has.
        """
        if reason := absurd_magnitude(client.arranged(self.layout), self.centre, self.scale):
            return reason
        if len(self.labels) < 2:
            return None
        classes = {*self.labels, *self.marks}
        classes.update(label for label in client.labels if self.class_of(label) >= 0)
        if self.unnamed > 1 and all(map(str.isdecimal, self.labels)):  # rare classes have numbers
            classes.update(map(str, range(len(self.labels) + self.unnamed)))
        peers = {f"peer {number}": classes for number in range(FEWEST_HOLDERS)}  # a majority
        reason = label_misfits({"own": client.label_counts}, peers).get("own")
        return reason and client.with_example(reason)


class Form(NamedTuple):
    """What records must have in common to be compared."""

    task: Task
    shape: tuple[int, ...]
    embedding: str
    layout: Layout

    def other(self, client: Outline) -> Reason | None:
        """Return why a client's records are not of this form, if they are not."""
        if client.task != self.task:
            return OTHER_TASK.of(targets=_TARGETS[client.task], usual=_TARGETS[self.task])
        own, usual = client.layout, self.layout
        if own != usual and own and usual and own.meets(usual):
            if own.images != usual.images:
                return OTHER_SHAPE.of(shape=own.images, usual=usual.images)
        elif own and usual and own != usual and (client.shape != self.shape or self._is_mixed):
            return OTHER_COLUMNS  # they share no name, and cannot be matched by position either
        elif client.shape != self.shape:
            return OTHER_SHAPE.of(shape=client.shape, usual=self.shape)
        return OTHER_FEATURES if client.embedding != self.embedding else None

    @property
    def _is_mixed(self) -> bool:
        """Whether a row holds words or images beside its columns."""
        return self.layout.width > len(self.layout.columns)


def usual_form(outlines: Mapping[str, Outline]) -> Form:
    """Return the commonest form. All tables count as one form, whatever their columns."""
    forms = {n: (c.task, () if c.layout else c.shape, c.embedding) for n, c in outlines.items()}
    usual = mode(sorted(forms.values()))
    alike = [client for node, client in outlines.items() if forms[node] == usual]
    layout = Layout.agree([client.layout for client in alike])
    shape = (layout.width,) if layout else mode(sorted(client.shape for client in alike))
    return Form(usual[0], shape, usual[2], layout)


def absurd_magnitude(client: Description, centre: Array, scale: Array) -> Reason | None:
    """Compare the root mean square of each of the client's columns with the federation's."""
    ratios = np.hypot(client.mean, client.spread) / np.hypot(centre, scale)
    if not (known := (scale < MAX_MAGNITUDE) & ~np.isnan(ratios)).any():
        return None
    ratios = np.nan_to_num(ratios)
    largest = ratios.max()
    huge = largest > ABSURD_OVERALL and np.median(ratios[known]) > ABSURD_OVERALL
    column = int(ratios.argmax())
    where = f", with the largest value in record {client.peaks[column]}" if client.peaks else ""
    if huge or largest < 1 / ABSURD_OVERALL:
        return ODD_VALUES.of(ratio=np.median(ratios[known]), where=where if huge else "")
    if largest > ABSURD_COLUMN:
        names = fields_of(client.layout.columns[column : column + 1])
        return ODD_COLUMN.of(column=names[0] if names else column, ratio=largest, where=where)
    return None


def check_classes(labels: int, examples: int) -> None:
    """Raise if there are too many different labels for them to be classes."""
    if labels > MAX_LABELS or labels > max(10, 0.95 * examples):
        raise DataError(
            f"{examples:,} samples have {labels:,} different labels, like a regression "
            f"target; name the task, or bin them into classes, {MAX_LABELS:,} at most"
        )
