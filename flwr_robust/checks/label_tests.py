"""The server's tests of the label check's scores. docs/method.md gives their reasons."""

from typing import Any, NamedTuple

import numpy as np

from flwr_robust.checks.base import Judging
from flwr_robust.checks.classifier import Tally
from flwr_robust.checks.records import score_noise
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array, Schema
from flwr_robust.stats.holders import binomial_tail
from flwr_robust.stats.null import Estimates, Null, spared, step_up, sureness
from flwr_robust.tuning import (
    ABSOLUTE_TOLERANCE,
    CALM,
    HARDNESS,
    LEAST_EFFECT,
    RELATIVE_TOLERANCE,
    RENAMED,
)

REVIEW_RATE = 5
"""A clean federation is this many times likelier to have a node reviewed than removed."""
DERIVED = "segmentation", "generation"
"""Tasks whose features are made from the targets too, so that wrong targets shift them."""
UNLISTED = -2
"""Stands for the labels that are not in the schema."""
MOST_SUSPECTS = 0.4
"""The largest share of the nodes that the classifier is not learnt from."""
PRIVATE_SHIFT = 0.1
"""Under a privacy budget no shift is measured, and sites are taken to differ by this much."""


class Scores(NamedTuple):
    """What a node sends, as numbers, or many nodes' as arrays. See `stats.agreement`."""

    covered: Any
    """The share of its records whose classes the other nodes taught."""
    shift: Any
    slope: Any
    slope_size: Any
    slope_variance: Any
    clear: Any
    clear_size: Any
    clear_variance: Any
    doubt: Any
    doubt_size: Any
    doubt_variance: Any
    rise: Any
    sure: Any
    """How many records surely belong to its worst class, and how many bear `other` labels."""
    other: Any
    renaming: Any
    moved: Any
    label: Any
    """Its commonest confusion, with the `likelier` class, or -1."""
    likelier: Any


class Outcome(NamedTuple):
    """A node's `score`, which removes it above 1, and what its reason needs."""

    score: Any
    doubtful: Any
    reach: Any
    covered: Any
    partial: Any
    shift: Any
    rise: Any
    label: Any
    likelier: Any


class _Test(NamedTuple):
    """`unit` is by how much wholly wrong labels raise the value, where the usual one is zero."""

    sites: Estimates
    unit: float


def doubtful(scores: Scores, schema: Schema) -> Array:
    """Return which nodes stand out enough not to be learnt from."""
    tests = _tests(scores, schema).values()
    z = np.max([Null.fit(*test).z(test.sites) for test in tests], axis=0)
    standing_out = (z > CALM) | _renamed(scores)
    return np.asarray(standing_out & (z > np.quantile(z, 1 - MOST_SUSPECTS)))


def calibrate(scores: Array, judging: Judging) -> Arrays:
    """Return each test's null, and the levels at which a node is removed and reviewed."""
    read, tests = _read(scores, judging)
    standard = {name: np.array(Null.fit(*test)).clip(max=1e9) for name, test in tests.items()}
    standard["units"] = np.array([test.unit for test in tests.values()])
    # If a budget's noise hides most nodes' classes, reasons should blame it and not rare classes.
    standard["drowned"] = np.array([judging.noise > 0 and read.covered.mean() < 0.7])
    removal, review = _tails(standard, read, tests, judging)
    rates = judging.rate, min(REVIEW_RATE * judging.rate, 0.2)
    levels = [
        step_up(t.min(axis=0), r / len(t)) for t, r in zip((removal, review), rates, strict=True)
    ]
    return standard | {"levels": np.array(levels)}


def judge(standard: Arrays, scores: Array, judging: Judging) -> Outcome:
    read, tests = _read(scores, judging)
    tests = {
        n: _Test(t.sites, u) for (n, t), u in zip(tests.items(), standard["units"], strict=True)
    }
    removal, review = _tails(standard, read, tests, judging)
    level, review_level = standard["levels"]
    score = sureness(removal.min(axis=0), level)
    score += (score > 1) * 1e-3 * sureness(removal, level).mean(axis=0)  # coarse scores often tie
    reaches, unusual = {}, _with_hardness(standard, read, judging)
    for name, test in tests.items():
        null, unit = Null(*standard[name]), _unit(name, test, standard, judging)
        least = np.maximum(null.reach(test.sites, unit, level), 1.2 * _least(name, unusual))
        reaches[name] = np.where(test.sites.size > 0, least, np.inf)
    # The clear cases miss a renaming, so another test must be able to see that.
    whole = np.min([reach for name, reach in reaches.items() if name != "clear"], axis=0)
    reach = np.where(whole <= 1, np.min([*reaches.values()], axis=0), np.inf)
    reach = 1 - (1 - np.minimum(reach, 9)) * read.covered  # the rest may all be wrong
    return Outcome(
        score,
        review.min(axis=0) < review_level,
        np.where(read.covered > 0.5, reach, np.inf),
        (read.covered > 0.5) | standard["drowned"],
        read.covered < 1,
        read.shift - Null(*standard[next(iter(tests))]).shift,
        read.rise,
        read.label,
        read.likelier,
    )


def _read(scores: Array, judging: Judging) -> tuple[Scores, dict[str, _Test]]:
    if not judging.noise:
        read = Scores(*scores.T)
        read = read._replace(covered=read.covered.clip(0, 1))
        return read, _tests(read, judging.schema)
    tally, sigma = Tally(*scores.T), judging.noise
    # Labels outside the schema count as disputed, where there clearly are any.
    unlisted, unknown = (count * (count > 3 * sigma) for count in (tally.unlisted, tally.unknown))
    size = np.maximum(tally.confirmed + tally.disputed + unlisted, 1)
    share = ((tally.disputed + unlisted) / size).clip(0, 1)
    noise = (sigma / size) ** 2 * (share**2 + (1 - share) ** 2)
    shift = np.full(len(size), PRIVATE_SHIFT)
    read = Scores(*np.zeros((len(Scores._fields), len(size))))._replace(
        covered=size / (size + unknown),
        shift=shift,
        label=np.where(unlisted > size / 2, UNLISTED, -1),
    )
    sites = Estimates(share, size, share * (1 - share), shift, noise)
    return read, {"disputed": _Test(sites, 1)}


def _tests(scores: Scores, schema: Schema) -> dict[str, _Test]:
    classes, noise = len(schema.labels), score_noise(schema) / np.maximum(scores.doubt_size, 1)

    def sites(name: str) -> Estimates:
        value, size, variance = (getattr(scores, name + s) for s in ("", "_size", "_variance"))
        return Estimates(
            value, size.clip(0), variance.clip(0, 2), scores.shift.clip(0, 9), noise**2
        )

    rises = scores.rise[scores.doubt_size > 0]
    return {
        "slope": _Test(sites("slope"), classes / (classes - 1)),
        "clear": _Test(sites("clear"), 1),
        "doubt": _Test(sites("doubt"), max(float(np.median(rises)), 0.01) if rises.size else 1),
    }


def _unit(name: str, test: _Test, standard: Arrays, judging: Judging) -> float:
    """Return by how much wholly wrong labels raise a test's value above the usual one."""
    usual, classes = Null(*standard[name]).usual, len(judging.schema.labels)
    if name == "slope":
        return max(test.unit * (1 - usual), 1e-3)
    return max(test.unit - usual * classes / (classes - 1), 1e-3)


def _with_hardness(standard: Arrays, read: Scores, judging: Judging) -> Scores:
    """Add to a site's shift where the classifier is less sure, which does not depend on labels."""
    if judging.noise or judging.schema.task in DERIVED:
        return read
    hardness = (standard["units"][-1] - read.rise).clip(0, 1)
    return read._replace(shift=np.hypot(read.shift, HARDNESS * hardness))


def _least(name: str, read: Scores) -> Array:
    """The classifier errs more on unusual inputs, so it takes more to remove such a node."""
    if name in ("doubt", "class"):  # these two assume that the classifier is right
        return np.asarray(LEAST_EFFECT + ABSOLUTE_TOLERANCE * read.shift)
    return np.asarray(LEAST_EFFECT + RELATIVE_TOLERANCE * read.shift**2)


def _tails(
    standard: Arrays, read: Scores, tests: dict[str, _Test], judging: Judging
) -> tuple[Array, Array]:
    """Return each test's tails: where the data are shown wrong, and where they merit a review."""
    read, tails, effects = _with_hardness(standard, read, judging), {}, {}
    for name, test in tests.items():
        null, unit = Null(*standard[name]), _unit(name, test, standard, judging)
        tails[name] = null.tail(test.sites)
        effects[name] = (test.sites.value - null.usual) / max(unit, 0.5) * (test.sites.size > 0)
    large = {name: effect > _least(name, read) for name, effect in effects.items()}
    notable = {name: effect > LEAST_EFFECT for name, effect in effects.items()}
    if not judging.noise:
        # A hard site errs near the boundary, and a style in a few classes. Wrong labels show both
        # in the slope and among the clear cases, unless whole classes are renamed.
        both = (notable["slope"] | (read.slope_size <= 0)) & (effects["clear"] > 1.5 * LEAST_EFFECT)
        large = {name: each & (both | _renamed(read)) for name, each in large.items()}
        classes = len(judging.schema.labels)
        tails["class"], large["class"], notable["class"] = _worst_class(
            standard, read, judging.schema
        )
        tails["renaming"], large["renaming"], notable["renaming"] = _renaming(
            standard, read, classes
        )
    tail, wrong, odd = (np.array([*each.values()]) for each in (tails, large, notable))
    tail = np.minimum(tail, 0.5)
    wrong &= read.covered > LEAST_EFFECT  # or the few records that can be judged would decide
    return spared(tail, wrong), np.where(odd, tail, 0.5)


def _renamed(read: Scores) -> Array:
    """Whether the labels hardly follow the inputs, but would if whole classes were renamed."""
    lost = np.where(read.slope_size > 0, read.slope, read.moved)
    return np.asarray((lost > RENAMED) & (read.renaming > CALM) | (read.slope > 1))


def _worst_class(standard: Arrays, read: Scores, schema: Schema) -> tuple[Array, Array, Array]:
    """Do most records that surely belong to some class bear other labels?"""
    usual = np.clip(Null(*standard["clear"]).usual + read.shift**2, 0.01, 0.99)
    other = np.rint(np.minimum(read.other, read.sure) - 1.5 * score_noise(schema)).clip(0)
    tail = len(schema.labels) * binomial_tail(other, np.rint(read.sure), usual)
    share = (other >= LEAST_EFFECT / 2 * read.doubt_size) * other / np.maximum(read.sure, 1)
    return tail, share > 0.4 + _least("class", read), share > 0.5


def _renaming(standard: Arrays, read: Scores, classes: int) -> tuple[Array, Array, Array]:
    """Swapping two classes reverses the slope. Among more, the best renaming must gain."""
    from scipy.special import ndtr  # slow to import, and no node needs it

    share, least = read.slope * (classes - 1) / classes, _least("slope", read)
    if classes == 2:
        variance = np.maximum(read.slope_variance, Null(*standard["slope"]).variance)
        error = np.sqrt(variance / np.maximum(read.slope_size, 1e-9) + LEAST_EFFECT**2)
        reversed_ = (read.slope > 1) & (read.slope_size > 0)
        return ndtr((1 - read.slope) / error), reversed_ & (share > least), reversed_
    unrelated = (read.slope_size > 0) & (read.slope > RENAMED)
    return ndtr(-read.renaming), unrelated & (least < 0.5), unrelated
