"""A node's records, as the checks see them."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flwr_robust.arrays import Values, like, to_numpy
from flwr_robust.checks import features
from flwr_robust.checks.terms import Term, add_up
from flwr_robust.data.sample import Sample
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array, Schema
from flwr_robust.tuning import SCORE_NOISE

NARROW = 40
"""Scores get their full noise where a record has at most this many features."""


@dataclass(frozen=True, eq=False)
class Records:
    """A node's distinct records, whose labels are among the federation's classes.

    Attributes:
        schema: The federation's shapes, labels and scales.
        sample: The records. Its `positions` are their indices in the node's data.
        weight: What each counts for in a total, which is nothing outside the reference.
        calm: Whether no check has put the node among `Reference.suspects`.
        private: Whether there is a privacy budget.
        unlisted: The share of the node's records that are left out, as few nodes hold their labels.
        generator: The node's source of noise.
        missed: The totals, as `check/step`, that lack its part although it is in the reference.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Records
        >>> def score(model, records: Records):
        ...     brightest = records.view(lambda x: x.reshape(len(x), -1).mean(1) > 2)
        ...     return records.blurred(np.array([float(brightest.sum())]), step=1)
    """

    schema: Schema
    sample: Sample
    weight: float
    calm: bool = True
    private: bool = False
    unlisted: float = 0.0
    generator: np.random.Generator = field(default_factory=np.random.default_rng)
    missed: Container[str] = ()

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def labels(self) -> Array:
        """Each record's index in the schema's labels. Under a budget it is -1 if there is none."""
        return self.sample.labels

    @property
    def classes(self) -> int:
        """The number of classes in the federation."""
        return len(self.schema.labels)

    def view(self, view: Callable[[Values], Values]) -> Values:
        """Return a row for each record, on the node's device.

        Args:
            view: Turns a batch of standardised inputs into rows. The batch is a NumPy array, or
                on a GPU a tensor, and images have their channels first.
        """
        return self.sample.view(view)

    @cached_property
    def content(self) -> Values:
        """The features from which the built-in checks tell a record's class."""
        if self.private:
            return self.view(features.private_content)
        if self.schema.task != "regression":
            return self.view(features.content)
        # Targets are high or low for this node, so inputs are measured from its own mean too.
        sums = (to_numpy(inputs.sum(axis=0)) for inputs in self.sample.batches())
        mean = np.sum([*sums], axis=0) / len(self)
        centre = mean if mean.ndim == 1 else mean.mean(keepdims=True)
        return self.view(lambda inputs: features.content(inputs - like(centre, inputs)))

    def blurred(self, scores: Array, step: Array | float) -> Array:
        """Return scores with enough noise that they pin down no record.

        Args:
            scores: The exact scores.
            step: By about how much one record can move them.
        """
        noise = score_noise(self.schema) * self.generator.standard_normal(scores.shape)
        return np.asarray(scores + step * noise).round(3)

    def part(self, terms: Mapping[str, Term], earlier: str = "") -> Arrays:
        """Return the node's part of some totals, so that it can take that out of them again.

        Args:
            terms: The terms that it gave.
            earlier: The totals' `check/step`. The part is zero if the node missed those.
        """
        return add_up(terms, self.labels, self.classes, self.weight * (earlier not in self.missed))


def score_noise(schema: Schema) -> float:
    """A few exact scores would pin down a record of few columns, but not one of hundreds."""
    return SCORE_NOISE * min(1, NARROW / features.content_width(schema.shape))
