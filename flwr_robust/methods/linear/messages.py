"""The messages of the `linear` method, and the checks on them."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from flwr_robust.errors import DataError
from flwr_robust.methods.linear.discriminator import Classifier, Patterns
from flwr_robust.protocol.cleaning import Cleaning
from flwr_robust.protocol.wire import Packet, Request, check_array, check_shape
from flwr_robust.schema import Array, Schema

CONTENT_WIDTH, TEXTURE_WIDTH = 512, 4096
"""The most features of each kind."""
HINGES, GRID, ORIENTATIONS, THUMBNAIL, LARGEST_SIDE = 16, 5, 8, 4, 256
BOUND = 8.0
GROUP = 5
"""The fewest samples behind a mean, unless the client holds fewer of that class."""


def widths(shape: Sequence[int]) -> tuple[int, int]:
    """Return how many features of content and of texture a sample of this shape has."""
    if is_wide(shape):  # classes show in many columns and little in each, so none is spared
        return TEXTURE_WIDTH, TEXTURE_WIDTH
    if len(shape) == 1:
        content, texture = shape[0] + HINGES, shape[0]
    else:
        channels, *sides = _image_shape(shape)
        content = ORIENTATIONS * GRID**2 + channels * THUMBNAIL**2 + 2
        texture = channels * math.prod(min(side, LARGEST_SIDE) for side in sides)
    return min(content, CONTENT_WIDTH), min(texture, TEXTURE_WIDTH)


def is_wide(shape: Sequence[int]) -> bool:
    """Whether samples are rows of thousands of columns, as texts and sparse matrices are."""
    return len(shape) == 1 and shape[0] >= TEXTURE_WIDTH


def _image_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) == 2:
        return 1, *shape
    return (shape[2], *shape[:2]) if shape[2] < shape[0] else tuple(shape)


def power_shape(image: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of `features.power`: three sums, each on a grid of bands or of pixels."""
    return 3, min(image[0], 3), min(image[1], 32), min(image[2], 32)


class GroupMeans(Packet):
    """Mean features of groups of samples that share a label, in the order of their labels."""

    labels: Array
    counts: Array
    means: Array

    def check(self, classes: int, most: int, width: int) -> None:
        labels, counts, means = self.labels, self.counts, self.means
        if (labels.dtype.name, counts.dtype.name, means.dtype.kind) != ("int64", "int64", "f"):
            raise DataError("its arrays are of the wrong types")
        if (counts.shape, means.shape) != (labels.shape, (labels.size, width)) or labels.ndim != 1:
            raise DataError(f"it is misshapen: each group needs a label, a count and {width} means")
        if not labels.size or labels.min() < 0 or labels.max() >= classes:
            raise DataError("its classes are not among those agreed")
        if (np.diff(labels) < 0).any() or np.bincount(labels).max() > most:
            raise DataError("its groups are too many or out of order")
        if counts.min() < 1 or counts.max() >= 2**40:
            raise DataError("its counts are absurd")
        if np.abs(means).max() > BOUND:
            raise DataError("its means are not what samples can make them")


class Summary(Packet):
    """A client's content by groups and, for images, its mean power in each band."""

    content: GroupMeans
    power: Array


class Summarise(Request[Summary]):
    """Asks for a summary, with at most `groups` groups a class."""

    reply = Summary
    data: Schema
    groups: int = Field(ge=1, le=1000)

    def check(self, reply: Summary) -> None:
        shape = self.data.shape
        reply.content.check(len(self.data.labels), self.groups, widths(shape)[0])
        check_array(reply.power, power_shape(_image_shape(shape)) if len(shape) > 1 else (0,))
        if (reply.power[::2] < 0).any():
            raise DataError("its power is negative")


class Tally(Packet):
    """A client's per-sample scores, added up.

    `doubt`, `support` and `carriers` have a row of sums and a row of sums of squares, with a
    column for each class.
    """

    counts: Array
    doubt: Array
    """The doubt of the labels that its samples have."""
    support: Array
    """One less the doubt that all its samples would raise if they had this label."""
    confusions: Array
    """A row for each label and likelier class: those two, and how many samples they fit."""
    carriers: Array
    content: Array
    """The mean content of all its samples."""
    texture: GroupMeans | None = None


class Score(Request[Tally]):
    """Asks a client to score its samples. Those of classes beyond the classifier's are left out.

    Texture is read in at most `groups` groups a class, which fall into two halves by turns. A
    class with one group lies in the client's `half`. Without `patterns`, it sends the groups.
    """

    reply = Tally
    data: Schema
    classifier: Classifier
    power: Array
    groups: int = Field(ge=1, le=1000)
    half: Literal[0, 1]
    patterns: Patterns | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classifier, patterns = self.classifier, self.patterns
        classes = classifier.weights.shape[:1]
        if not classifier.bias.shape == classifier.known.shape == classes:
            raise ValueError("the classifier is misshapen")
        if patterns and patterns.centres.shape != (*classes, len(patterns.directions)):
            raise ValueError("the patterns are misshapen")
        return self

    def check(self, reply: Tally) -> None:
        classes, width = self.classifier.weights.shape
        counts, confusions = reply.counts, reply.confusions
        check_shape(counts, (classes,))
        check_shape(confusions, (confusions.size // 3, 3))
        for array in (reply.doubt, reply.support, reply.carriers):
            check_shape(array, (2, classes))
        check_shape(reply.content, (width,))
        if counts.dtype != np.int64 or counts.min() < 0 or counts.max() >= 2**40:
            raise DataError("its counts are absurd")
        if confusions.dtype != np.int64 or (confusions < 0).any():
            raise DataError("its counts are absurd")
        if (confusions[:, :2] >= classes).any():
            raise DataError("its classes are not among those agreed")
        confused = np.bincount(confusions[:, 0], confusions[:, 2], classes)
        by_class = np.concatenate([reply.doubt, reply.carriers, [confused]])
        for sums, most in ((by_class, counts), (reply.support, counts.sum())):
            if sums.min() < 0 or (sums > 1.001 * most).any():
                raise DataError("its scores are not between 0 and 1")
        if reply.content.dtype.kind != "f" or np.abs(reply.content).max() > BOUND:
            raise DataError("its means are not what samples can make them")
        if reply.texture:
            reply.texture.check(classes, self.groups, widths(self.data.shape)[1])
        elif self.patterns is None and counts.any():
            raise DataError("it lacks the texture that was asked for")


class Remainder(Packet):
    """How many samples a client has in quarantine, and its tally of the rest.

    That has no `content`, which less the earlier one would be the quarantined samples'.
    """

    dropped: int = Field(ge=0)
    tally: Tally


class Clean(Cleaning, Request[Remainder]):
    """Asks a client to quarantine samples, and then to `score` the rest.

    Those are the carriers of a pattern in the classes `carrying` or, with none, wrong labels.
    """

    reply = Remainder
    score: Score
    carrying: list[int]

    def check(self, reply: Remainder) -> None:
        self.score.check(reply.tally)


def halves(labels: Array, half: int) -> Array:
    """Return the half that each of a client's groups lies in, given their ordered labels."""
    sizes = np.bincount(labels)
    turns = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels]
    return np.where(sizes[labels] > 1, turns % 2, half)
