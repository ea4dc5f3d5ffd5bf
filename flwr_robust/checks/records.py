"""A node's records, as the checks see them."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from flwr_robust.checks import features
from flwr_robust.checks.terms import Term, add_up
from flwr_robust.data.arrays import Values, like, to_numpy
from flwr_robust.data.sample import Sample
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array, Schema
from flwr_robust.tuning import SCORE_NOISE

NARROW = 40
"""Scores get their full noise where a record has at most this many features."""


@dataclass(frozen=True, eq=False)
class Records:
    """`weight` is what each counts for in the totals, which is nothing outside the reference."""

    schema: Schema
    sample: Sample
    weight: float
    calm: bool = True
    """Whether no check has put the node among `Reference.suspects`."""
    private: bool = False
    unlisted: float = 0.0
    """The share of the node's records that are not among these, as few nodes hold their labels."""
    generator: np.random.Generator = field(default_factory=np.random.default_rng)
    missed: Container[str] = ()
    """The totals, as `check/step`, that lack its part although it is in the reference."""

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def labels(self) -> Array:
        """Each record's index in the schema's labels. Under a budget it is -1 if there is none."""
        return self.sample.labels

    @property
    def classes(self) -> int:
        return len(self.schema.labels)

    def view(self, view: Callable[[Values], Values]) -> Values:
        """Return a row for each record, computed from standardised inputs on their device."""
        return self.sample.view(view)

    @cached_property
    def content(self) -> Values:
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
        """Add noise to scores that one record moves by about `step`."""
        noise = score_noise(self.schema) * self.generator.standard_normal(scores.shape)
        return np.asarray(scores + step * noise).round(3)

    def part(self, terms: Mapping[str, Term], earlier: str = "") -> Arrays:
        """Return what the node adds to a total, or can take out of an `earlier` one again."""
        return add_up(terms, self.labels, self.classes, self.weight * (earlier not in self.missed))


def score_noise(schema: Schema) -> float:
    """A few exact scores would pin down a record of few columns, but not one of hundreds."""
    return SCORE_NOISE * min(1, NARROW / features.content_width(schema.shape))
