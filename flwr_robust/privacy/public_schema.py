"""Settling the schema from noisy label counts, or taking it from the operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flwr_robust.errors import DataError, SettingsError
from flwr_robust.layout import Layout
from flwr_robust.schema import Array, Schema, count_scales, usual_form
from flwr_robust.verdict import Task

LABEL_RANGE = 1000
"""Unless the operator names the labels, they are sought among the whole numbers below this."""

SIGNIFICANCE = 4.5
"""A label exists if its pooled count is this many deviations of noise above zero."""


@dataclass(frozen=True, kw_only=True)
class PublicSchema:
    """What the operator already knows of the data, so that private screening need not ask.

    Args:
        labels: Every class's label.
        centre: The typical value of each of a table's columns, or of an image's pixels.
        scale: Their typical spread. Without both, each sample is scaled by its own values,
            which suits images and embeddings, but not columns in different units.

    Raises:
        SettingsError: The labels are not two or more distinct ones, or only one of `centre`
            and `scale` is given.

    Example:
        >>> from flwr_robust import PublicSchema, RobustFedAvg
        >>> schema = PublicSchema(labels=["benign", "malignant"], centre=[55, 27], scale=[15, 5])
        >>> strategy = RobustFedAvg(screen_epsilon=8, schema=schema)
    """

    labels: Sequence[int | str]
    centre: float | Sequence[float] | None = None
    scale: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.labels, str) or not 2 <= len(set(self.labels)) == len(self.labels):
            raise SettingsError("a schema's labels must be a list of two or more distinct labels")
        if (self.centre is None) != (self.scale is None):
            raise SettingsError("give a schema both centre and scale, or neither")


@dataclass(frozen=True, eq=False)
class NoisyOutline:
    """One client's sample layout, which is public, and its noisy count of each possible label."""

    shape: tuple[int, ...]
    embedding: str
    counts: Array

    def __post_init__(self) -> None:
        count_scales(self.shape)

    @property
    def task(self) -> Task:
        return "classification"

    @property
    def layout(self) -> Layout:
        return Layout()

    # The rest of an outline is private.

    @property
    def magnitude(self) -> None:
        return None

    @property
    def examples(self) -> int:
        return 0


def agree_privately(
    outlines: Mapping[str, NoisyOutline], public: PublicSchema | None, sigma: float
) -> Schema:
    """Return the schema of clients whose samples all have one layout."""
    _, shape, embedding, _ = usual_form(outlines)
    if public is None:
        counts = np.array([client.counts for client in outlines.values()])
        found = np.flatnonzero(counts.sum(axis=0) > SIGNIFICANCE * sigma * len(counts) ** 0.5)
        if len(found) < 2:
            raise DataError(
                f"no classes numbered 0 to {LABEL_RANGE - 1} show through the noise; "
                "name them with schema=PublicSchema(labels=...), or raise epsilon"
            )
        public = PublicSchema(labels=found.tolist())

    columns, per_sample = count_scales(shape), public.scale is None
    try:
        centre, scale = (
            np.full(columns, default if given is None else given, dtype=float)
            for given, default in ((public.centre, 0), (public.scale, 1))
        )
    except ValueError as error:
        raise DataError(f"the schema's centre and scale need {columns} values each") from error
    labels = tuple(map(str, public.labels))
    return Schema(shape, labels, centre, scale, embedding, per_sample)
