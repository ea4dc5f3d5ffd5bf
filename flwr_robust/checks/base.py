"""What a check is: totals that it learns from, a few scores from each node, and a decision."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Term
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.totals import Arrays, Shapes
from flwr_robust.schema import Array, Schema
from flwr_robust.verdict import Finding, TriggerReach


@dataclass(frozen=True)
class AddUp:
    """A question for `Check.learn` to yield. Its answer is the noisy totals, by name.

    Attributes:
        step: Tells `Check.terms` which terms are wanted.
        given: Arrays that the nodes need to compute them.
        shapes: Each total's shape, which has one column more than its `Term` has features.

    Example:
        >>> from flwr_robust.extend import AddUp
        >>> question = AddUp("mean", given={}, shapes={"brightness": (1, 2)})
    """

    step: str
    given: Arrays
    shapes: Shapes


@dataclass(frozen=True)
class Trial:
    """A question for `Check.learn` to yield, which asks the reference for provisional scores.

    Its answer is `{"scores": array}`, with a row for each of `Reference.nodes`.

    Attributes:
        model: What `Check.score` gets.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Trial
        >>> question = Trial({"usual": np.array([0.3])})
    """

    model: Arrays


Learning: TypeAlias = Generator[AddUp | Trial | None, Arrays, Arrays]
"""Yields a question for each exchange, or None to sit one out, and returns the model."""


@dataclass
class Reference:
    """The nodes from which the checks learn, as the server knows them.

    Attributes:
        schema: The federation's shapes, labels and scales.
        nodes: Their ids. Those that drop out leave this list.
        private: Whether there is a privacy budget.
        noise: The standard deviation of the noise in each entry of the last total.
        parts: Under a privacy budget, each node's noisy part of the last total.
        suspects: The nodes that a check would rather not learn from. Their records are not `calm`.
        shared: What one check has learnt that others can use.

    Example:
        >>> from flwr_robust.extend import AddUp, Reference
        >>> def learn(reference: Reference):
        ...     classes = len(reference.schema.labels)
        ...     totals = yield AddUp("means", {}, {"sums": (classes, 1, 2)})
        ...     return totals
    """

    schema: Schema
    nodes: list[str]
    private: bool = False
    noise: float = 0.0
    parts: list[Arrays] = field(default_factory=list)
    suspects: set[str] = field(default_factory=set)
    shared: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Judging:
    """What a check needs to know to judge scores.

    Attributes:
        schema: The federation's shapes, labels and scales.
        rate: The nominal chance that this check may remove a node of a clean federation.
        noise: The standard deviation of the noise in each score, under a privacy budget.
        tainted: The classes that were learnt largely from poison, as some check has found.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Judging
        >>> def calibrate(model, scores, judging: Judging):
        ...     return {"level": np.array([judging.rate / len(scores)])}  # Bonferroni's
    """

    schema: Schema
    rate: float
    noise: float = 0.0
    tainted: frozenset[str] = frozenset()


class Check(ABC):
    """One way in which a node's data can be wrong. It keeps no state of its own.

    The server learns a model from totals. Every node scores its records under that model, and the
    server judges the scores. A model and a standard are both dicts of NumPy arrays.

    Attributes:
        name: What messages and checkpoints call it.
        axis: Which of a client's two coordinates in the report shows its score.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import AddUp, Check, Finding, Reason, Term, sums_and_counts
        >>> def brightness(images):
        ...     return images.reshape(len(images), -1).mean(1)[:, None]
        >>> class Brightness(Check):
        ...     name = "brightness"
        ...
        ...     def learn(self, reference):
        ...         totals = yield AddUp("mean", {}, {"sum": (1, 2)})
        ...         sums, counts = sums_and_counts(totals["sum"])
        ...         return {"usual": sums[0] / counts}
        ...
        ...     def terms(self, step, given, records):
        ...         return {"sum": Term(records.view(brightness), np.ones((len(records), 1)))}
        ...
        ...     def width(self, model):
        ...         return 1
        ...
        ...     def score(self, model, records):
        ...         return (float(records.view(brightness).mean()) - model["usual"]).round(1)
        ...
        ...     def calibrate(self, model, scores, judging):
        ...         return {"limit": np.array([0.5])}
        ...
        ...     def judge(self, standard, scores, judging):
        ...         ratios = (abs(scores[:, 0]) / standard["limit"]).tolist()
        ...         odd, fine = Reason("bright", "It is too bright."), Reason("ordinary", "Passed.")
        ...         return [Finding(r > 1, r, odd if r > 1 else fine) for r in ratios]
        >>> [finding] = Brightness().judge({"limit": 0.5}, np.array([[0.9]]), None)
        >>> finding.removed
        True
    """

    name: ClassVar[str]
    axis: ClassVar[int] = 1

    def applies(self, schema: Schema, *, private: bool) -> bool:
        """Return whether the check runs. By default it does, except under a privacy budget.

        Args:
            schema: The federation's shapes, labels and scales.
            private: Whether there is a budget. No record may then affect another's term or score.
        """
        return not private

    # On the server

    @abstractmethod
    def learn(self, reference: Reference) -> Learning:
        """Yield an `AddUp` or a `Trial` for each exchange, and return the model.

        Args:
            reference: The nodes that answer.
        """

    @abstractmethod
    def width(self, model: Arrays) -> int:
        """Return how many scores a node sends.

        Args:
            model: What `learn` returned, or put on trial.
        """

    @abstractmethod
    def calibrate(self, model: Arrays, scores: Array, judging: Judging) -> Arrays:
        """Return the standard by which scores are judged. It is stored for late nodes.

        Args:
            model: What `learn` returned.
            scores: A row for each node of the first screening.
            judging: The error rate to keep to.
        """

    @abstractmethod
    def judge(self, standard: Arrays, scores: Array, judging: Judging) -> list[Finding]:
        """Return a finding for each node. Its score should be above 1 if it is removed.

        Args:
            standard: What `calibrate` returned.
            scores: A row for each node, of which there may be only one.
            judging: The error rate to keep to.
        """

    def tainted(self, standard: Arrays) -> list[int]:
        """Return the classes that were learnt largely from poison that this check has found.

        Args:
            standard: What `calibrate` returned.
        """
        return []

    def reach(self, standard: Arrays, schema: Schema) -> TriggerReach | None:
        """Return which triggers it could have seen, if it looks for any.

        Args:
            standard: What `calibrate` returned.
            schema: The federation's shapes, labels and scales.
        """
        return None

    # On a node

    def terms(self, step: str, given: Arrays, records: Records) -> Mapping[str, Term]:
        """Return what each record adds to each total. Clipping, noise and masks are added for you.

        Args:
            step: That of the `AddUp`.
            given: Its arrays.
            records: The node's records.
        """
        raise NotImplementedError

    @abstractmethod
    def score(self, model: Arrays, records: Records) -> Array:
        """Return a few counts or coarse scores. The server sees these as they are.

        Args:
            model: What `learn` returned, or put on trial.
            records: The node's records.
        """

    def suspects(self, model: Arrays, standard: Arrays, records: Records) -> list[Suspect]:
        """Return the records to set aside, or to show to the staff of a removed node.

        Args:
            model: What `learn` returned.
            standard: What `calibrate` returned.
            records: The node's records.
        """
        return []
