"""Six tests on the clients' tallies. A client's score is its highest, and removes it above 1."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from flwr_robust.methods.linear.fitting import contrast_weights
from flwr_robust.methods.linear.messages import Tally
from flwr_robust.methods.linear.null import Null, Scores, capped
from flwr_robust.methods.linear.shift import UsualInputs
from flwr_robust.methods.reach import POWER_MARGIN, least_share
from flwr_robust.schema import Array


class Test(NamedTuple):
    """An effect below `least` removes nobody. The others are priors for `Null.fit`."""

    spread: float
    least: float
    outlier_range: float = 4.0


TESTS = {
    "labels": Test(0.2, 0.05),  # the share of all its labels that are wrong
    "relabelling": Test(0.5, 0.05),  # the share that are wrong as their class most often is
    "pattern": Test(1.0, 0.05, 10.0),  # the share of one class that carries a pattern
    "prevalence": Test(0.7, np.log(16)),  # the log odds ratio of its majority's label
    "class": Test(0.5, 0.25),  # the share of one class's labels that are wrong
    "confusion": Test(0.5, 0.25),  # the share of one class that has one other class's label
}
EXPLANATIONS = ("labels", "pattern", "prevalence")
"""These tests each explain a client in full. So a client that one of them catches is not counted
again when later tests lower their thresholds for a class in which several clients stand out."""
LOPSIDED = 2.5
"""A client may have relabelled nearly all of a class, so that its size is unknown. The class is
then taken to have been this many times smaller than the class that received its samples."""
EXPLAINED = 2.0
"""If a client's surplus of one label were wrong, it would raise that class's doubt. The inputs
explain the surplus if that rise would exceed this many deviations, and under half of it shows."""


@dataclass(frozen=True, eq=False)
class Tallies:
    """Many clients' tallies, a row each.

    `lessons` counts the samples from which a client's classifier learnt each class. A class with
    none is not judged.
    """

    counts: Array
    lessons: Array
    doubt: Scores
    support: Scores
    carriers: Scores
    confusions: Array
    """Rows of a client, a label, a likelier class, and how many samples they fit."""
    differs: Array
    tolerance: Array

    @classmethod
    def of(cls, replies: Sequence[Tally], lessons: Array, inputs: UsualInputs) -> "Tallies":
        def stacked(name: str) -> Array:
            return np.array([getattr(reply, name) for reply in replies])

        counts = stacked("counts").astype(float)
        sizes = counts.sum(axis=1, keepdims=True) * (lessons > 0)
        doubt, support, carriers = (
            Scores.of(count, *stacked(name).swapaxes(0, 1))
            for name, count in (("doubt", counts), ("support", sizes), ("carriers", counts))
        )
        doubt, carriers = (replace(s, count=_worth(counts, lessons)) for s in (doubt, carriers))
        clients = np.repeat(np.arange(len(replies)), [len(reply.confusions) for reply in replies])
        confusions = np.column_stack([clients, np.vstack([reply.confusions for reply in replies])])
        return cls(counts, lessons, doubt, support, carriers, confusions, *inputs.compare(replies))

    @property
    def judged(self) -> Array:
        """How many samples of each class can be judged."""
        return np.asarray(self.counts * (self.lessons > 0))

    def confused_with(self, rivals: Array) -> Scores:
        """Return the share of each class that is more like its rival than like any other."""
        client, label, likelier, count = self.confusions.T
        confused, kept = np.zeros(self.counts.shape), likelier == rivals[label]
        np.add.at(confused, (client[kept], label[kept]), count[kept].astype(float))
        shares = confused / np.maximum(self.counts, 1)
        return Scores(self.doubt.count, shares, shares)

    def rivals(self, weights: Array) -> Array:
        """Return the class that each is most confused with, given each cell's weight, or itself."""
        client, label, likelier, count = self.confusions.T
        classes = self.counts.shape[1]
        votes = count * weights[client, label] / self.counts[client, label].clip(1)
        table = sparse.coo_array((votes, (label, likelier)), (classes, classes))
        return np.asarray((table + 1e-9 * sparse.eye_array(classes)).argmax(axis=1))

    @property
    def prevalence(self) -> Scores:
        return Scores.of(self.support.count, self.counts, self.counts)


@dataclass(frozen=True, eq=False)
class Standard:
    """What the reference clients' tallies look like, and so what any client is held to."""

    nulls: dict[str, Null]
    rivals: Array
    """The class that each class is most often confused with."""
    wrong: Array
    """The doubt that each label raises when it is wrong."""
    thresholds: dict[str, Array]
    """Each test's critical z for each class."""
    alone: dict[str, float]
    """Each test's critical z for a client that is the only one poisoned."""
    clients: int
    """The number of reference clients."""

    @classmethod
    def fit(cls, tallies: Tallies, reference: Array, rate: float) -> tuple["Standard", Array]:
        """Return the standard that the `reference` clients set, and which of those are ordinary."""
        nulls: dict[str, Null] = {}
        ordinary = np.ones(len(reference), bool)

        def learn(name: str, scores: Scores, among: Array = reference) -> Array:
            test = TESTS[name]
            nulls[name], inside = Null.fit(scores[among], test.spread, test.outlier_range)
            ordinary[np.isin(reference, among[~inside])] = False
            return np.asarray(among[inside])

        # A small client's wrong labels hide in each class, and show only in their sum.
        plain = reference
        for _ in range(2):
            ordinary[:] = True
            learn("class", tallies.doubt, plain)
            plain = learn("labels", _overall(tallies.doubt, nulls["class"]))
        doubt, support = tallies.doubt[reference], tallies.support[reference]
        votes = np.zeros(tallies.counts.shape)
        votes[reference] = capped(doubt.count)
        rivals = tallies.rivals(votes)
        learn("confusion", tallies.confused_with(rivals), plain)
        learn("relabelling", _overall(tallies.confused_with(rivals), nulls["confusion"]))
        learn("prevalence", tallies.prevalence)
        learn("pattern", tallies.carriers)

        held = tallies.judged[reference]
        weights = ordinary[:, None] * capped(support.count) / np.maximum(support.count, 1)
        elsewhere = support.count * (1 - support.mean) - held * doubt.mean
        others = (weights * (support.count - held)).sum(axis=0)
        wrong = ((weights * elsewhere).sum(axis=0) + 1) / (others + 1)

        standard = cls(nulls, rivals, wrong, {}, {}, len(reference))
        evidence, caught = standard.evidence(tallies), np.zeros((len(tallies.counts), 1), bool)
        for name in TESTS:
            held, z, size = evidence[name]
            level, z = rate / len(TESTS) / max(held.sum(), 1), z * (size > 1) * ~caught
            standard.alone[name] = -float(special.ndtri(level))
            standard.thresholds[name] = _thresholds(z, held, level, rate)
            if name in EXPLANATIONS:
                caught |= (z > standard.thresholds[name]).any(axis=1, keepdims=True)
        return standard, ordinary

    def evidence(
        self, tallies: Tallies, tests: Collection[str] = TESTS
    ) -> dict[str, tuple[Array, Array, Array]]:
        """Return for each test where it applies, the z, and the effect relative to the least."""
        nulls, doubt, prevalence = self.nulls, tallies.doubt, tallies.prevalence
        gap = np.maximum(self.wrong - nulls["class"].mean, 0.02)
        confused, mean_gap = (
            tallies.confused_with(self.rivals),
            _weights(doubt) @ gap[:, None] + 1e-9,
        )
        shares = {
            "labels": (_overall(doubt, nulls["class"]), mean_gap),
            "relabelling": (_overall(confused, nulls["confusion"]), mean_gap),
            "class": (doubt, gap),
            "confusion": (confused, gap),
            "pattern": (tallies.carriers, 1),
        }
        excess = {name: (s.mean - nulls[name].mean) / whole for name, (s, whole) in shares.items()}
        # Relabelling also empties the rival class, which a style that resembles it does not.
        moved = np.maximum(excess["confusion"] * tallies.counts, 1e-9)
        lost = moved / (moved + tallies.counts[:, self.rivals])
        excess["confusion"] = np.minimum(lost, LOPSIDED * excess["confusion"])
        effects = {n: (shares[n][0], excess[n] / tallies.tolerance[:, None]) for n in shares}

        smoothed = (prevalence.mean * prevalence.count + 0.5) / (prevalence.count + 1)
        odds = special.logit(smoothed) - special.logit(nulls["prevalence"].mean)
        surplus = 1 - nulls["prevalence"].mean / smoothed
        unexplained = prevalence.mean > 0.5
        rows = np.flatnonzero(unexplained.any(axis=1))
        due = nulls["class"].z(replace(doubt, mean=nulls["class"].mean + surplus * gap)[rows])
        unexplained[rows] &= ~((due > EXPLAINED) & (nulls["class"].z(doubt[rows]) < due / 2))
        effects["prevalence"] = prevalence, odds * unexplained
        return {
            name: (scores.count > 0, nulls[name].z(scores), effect / TESTS[name].least)
            for name, (scores, effect) in effects.items()
            if name in tests
        }

    def scores(self, tallies: Tallies) -> dict[str, Array]:
        """Return each test's score by client and class. Above 1, an excess is sure and large."""
        return {
            name: np.maximum(np.minimum(z / self.thresholds[name], size), 0)
            for name, (_, z, size) in self.evidence(tallies).items()
        }

    def detectable(self, tallies: Tallies) -> Array:
        """Return the least share of each client's labels that would be caught if wrong, or NaN.

        That share is moved evenly to the other classes, in a client that is otherwise ordinary.
        Its mean errs by sampling and as honest clients differ. Among m clients, it also draws the
        standard after it by 1 / m of its excess.
        """
        usual, counts, overall = self.nulls["class"].mean, tallies.judged, self.nulls["labels"]
        honest = overall.spread * overall.mean * (1 - overall.mean)
        others = np.maximum(np.count_nonzero(tallies.lessons, axis=1, keepdims=True) - 1, 1)
        arriving = (tallies.lessons > 0) * (counts.sum(axis=1, keepdims=True) - counts) / others

        def caught(share: Array) -> Array:
            right, wrong = (1 - share[:, None]) * counts, share[:, None] * arriving
            total = right * usual + wrong * (self.wrong - (self.wrong - usual) / self.clients)
            doubt = Scores.of(right + wrong, total, total)
            variance = _weights(doubt) ** 2 * doubt.mean * (1 - doubt.mean)
            error = np.sqrt((variance / np.maximum(doubt.count, 1e-9)).sum(axis=1, keepdims=True))
            worth = _worth(doubt.count, tallies.lessons)
            margin = POWER_MARGIN * np.hypot(error, honest)
            unlucky = replace(doubt, count=worth, mean=doubt.mean - margin)
            poisoned = replace(tallies, counts=doubt.count, doubt=unlucky)
            passed = [
                ((z > self.alone[name]) & (size > 1)).any(axis=1)
                for name, (_, z, size) in self.evidence(poisoned, ("labels", "prevalence")).items()
            ]
            return np.asarray(np.any(passed, axis=0))

        return least_share(caught, len(counts))


def _worth(counts: Array, lessons: Array) -> Array:
    """Return n m / (n + m): the error of a mean learnt from m samples is common to all n."""
    return np.asarray(counts * lessons / np.maximum(counts + lessons, 1e-9))


def _weights(doubt: Scores) -> Array:
    """Weigh classes as a calibration slope does, in which a client's own intercept cancels."""
    weights = contrast_weights(doubt.count)
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12))


def _overall(doubt: Scores, by_class: Null) -> Scores:
    """Return each client's mean doubt as if its classes were all of average difficulty."""
    weights, mean, variance = _weights(doubt), by_class.mean.mean(), by_class.variance.mean()
    adjusted = mean + (weights * (doubt.mean - by_class.mean)).sum(axis=1, keepdims=True)
    error = (weights**2 / np.maximum(doubt.count, 1e-9)) @ by_class.variance[:, None]
    count = variance / np.where(error > 0, error, np.inf)
    return Scores(count, np.clip(adjusted, 0, 1), np.full_like(count, variance + mean**2))


def _thresholds(z: Array, held: Array, level: float, rate: float) -> Array:
    """Bonferroni's, until two clients stand out in one class. It is then known to be attacked,
    and what remains to limit is the share of honest clients among those removed for it."""
    strict, found = _step_up(z, held, level)
    lenient, _ = _step_up(z, held, rate / np.maximum(held.sum(axis=0), 1))
    return np.where(found >= 2, lenient, strict)


def _step_up(z: Array, held: Array, level: Array | float) -> tuple[Array, Array]:
    """Return each column's threshold by Benjamini and Hochberg's rule, and how many pass it.

    The highest z is tested at `level`, the second at twice that, and so on.
    """
    ranks = np.arange(1, len(z) + 1)[:, None]
    thresholds = -special.ndtri(np.minimum(ranks * level * np.ones(z.shape[1]), 0.25))
    passed = (ranks * (-np.sort(-np.where(held, z, -np.inf), axis=0) > thresholds)).max(axis=0)
    return np.take_along_axis(thresholds, np.maximum(passed - 1, 0)[None], 0)[0], passed
