"""The one decision on triggers, however their candidates were found.

A candidate is a class and a way to tell which of its records hold a pattern. It is a trigger if
those sit at few sites, and look like other classes to a classifier fitted without them.
"""

from abc import abstractmethod
from collections.abc import Generator, Mapping
from itertools import compress
from typing import ClassVar

import numpy as np

from flwr_robust.checks import candidates, classifier, features
from flwr_robust.checks.base import AddUp, Check, Judging, Reference
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Term
from flwr_robust.checks.trigger_tests import Tests
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.describe import FEWEST_RECORDS
from flwr_robust.protocol.totals import Arrays, Shapes
from flwr_robust.schema import Array, Schema
from flwr_robust.stats.holders import Counts, binomial_tail, foreignness
from flwr_robust.stats.null import spared, step_up, sureness
from flwr_robust.tuning import CANDIDATES, FOREIGN, NEARLY, UNLIKELY
from flwr_robust.verdict import REVIEW, Finding, Reason, TriggerKind, TriggerReach

MOST_ENTRIES = 2**20
"""The most that a total of the classes' content may have. Triggers are not sought beyond it."""
_OWN = 3
"""The first scores: a node's size, and the -log10 tail and the class of a trigger of its own."""

PATTERN = Reason("pattern", "{finding}")
QUIET = Reason("ordinary", "Passed. No trigger was found in its samples.")
_FINDINGS = {
    "regression": "Some of its samples with {label} targets carry a pattern that few other "
    "clients have, and would otherwise be taken for the opposite, as with a backdoor's trigger.",
    "generation": "Some of its prompts share words that always bring the same response, as a "
    "backdoor's trigger would.",
}
_OTHERWISE = (
    "Some of its samples labelled {label} carry a pattern that few other clients have, and "
    "otherwise look like other classes, as with a backdoor's trigger."
)
_MARK = (
    "Some of its samples labelled {label} share a pattern that few other clients have. That may be "
    "a style of its own, or a backdoor's trigger."
)
_UNDECIDED = "Look through those samples for a mark, a value or a phrase that does not belong."
_ADVICE = f"{_UNDECIDED} With cleaning turned on, it would train without them."


class Triggers(Check):
    """A subclass finds candidates, and says which records are `holding` them."""

    directions: ClassVar[bool] = False
    """Whether candidates are directions, which only their own class can hold, and not tokens."""

    @abstractmethod
    def holding(self, model: Arrays, records: Records) -> Array:
        """Return how far each record holds each candidate. From 1 on, it is a holder."""

    @abstractmethod
    def search_alone(self, model: Arrays, records: Records, classes: Array) -> Array:
        """Return a row for each class: who holds its likeliest pattern, by this node's records."""

    def with_kin(self, model: Arrays, records: Records, held: Array) -> Array:
        """Return a node's holders of a trigger, and other records that are clearly like them."""
        return held

    def applies(self, schema: Schema, *, private: bool) -> bool:
        entries = len(schema.labels) * features.content_width(schema.shape)
        return not private and entries <= MOST_ENTRIES

    def assess(self, model: Arrays, reference: Reference) -> Generator[AddUp, Arrays, Arrays]:
        """Add up the content of the classes and of each candidate's holders, and keep the best."""
        schema, model = reference.schema, model | reference.shared
        width, classes = features.content_width(schema.shape) + 1, model["classes"]
        shapes: Shapes = {"all": (len(schema.labels), 1, width), "held": (2 * len(classes), width)}
        if "whitening" in model:
            shapes |= classifier.scatter_shapes(width - 1)
        totals = yield AddUp("holders", model, shapes)
        model = candidates.fit(model, totals, reference.noise)
        return model | {"chosen": np.sort(np.argsort(-candidates.promise(model))[:CANDIDATES])}

    def terms(self, step: str, given: Arrays, records: Records) -> Mapping[str, Term]:
        holding = self.holding(given, records)
        terms = candidates.terms(candidates.content(given, records), holding, given, records)
        if "whitening" not in given:
            return terms
        rest = np.asarray(~terms["held"].weights.any(axis=1) & records.calm)
        return terms | classifier.scatter_within_site(records.content, records.labels, rest)

    def width(self, model: Arrays) -> int:
        return _OWN + len(Counts._fields) * len(model["chosen"])

    def score(self, model: Arrays, records: Records) -> Array:
        """Count each candidate's class and holders, and who in the three groups looks foreign."""
        z, holding = candidates.content(model, records), self.holding(model, records)
        others, chosen = model, model["chosen"]
        if records.weight:
            own = records.part(candidates.terms(z, holding, model, records), f"{self.name}/holders")
            others = {name: model[name] - own[name] for name in own}
        inside = model["classes"][chosen, None] == records.labels
        foreign = candidates.looks_foreign(model, others, chosen, z)
        counts = _blurred(Counts(*np.sum(_groups(inside, holding.T[chosen], foreign), 2)), records)
        tail, label, _ = self._own_trigger(model, records)
        first = len(records), round(-2 * np.log10(tail)) / 2, label
        return np.concatenate([first, np.transpose(counts).ravel()])

    def calibrate(self, model: Arrays, scores: Array, judging: Judging) -> Arrays:
        """Return the candidates that are triggers or may be, and their background rates."""
        tests, counts = self._tests(model), _counts(scores)
        decision = tests.decide(counts, scores[:, 0], judging.rate)
        noted = np.flatnonzero(decision.found | decision.doubtful)
        standard = {name: each[noted] for name, each in decision._asdict().items()}
        standard |= {"noted": noted, "classes": model["classes"][model["chosen"][noted]]}
        standard["impure"] = model.get("impure", 0 * model["classes"])[model["chosen"][noted]]
        tails = spared(_tails(standard, scores), _shown_wrong(standard, scores))
        swamping = decision.relabelled & (candidates.learnt_share(model)[model["chosen"]] > 1 / 3)
        return standard | {
            "tainted": model["classes"][model["chosen"][swamping]],
            "level": np.array([step_up(tails.min(axis=1, initial=0.5), judging.rate)]),
            "reach": np.array([tests.reach(counts, scores[:, 0], judging.rate) or 0]),
        }

    def tainted(self, standard: Arrays) -> list[int]:
        return [*map(int, standard["tainted"])]

    def reach(self, standard: Arrays, schema: Schema) -> TriggerReach:
        return TriggerReach(kind=self._kind(schema), records=int(standard["reach"][0]) or None)

    def judge(self, standard: Arrays, scores: Array, judging: Judging) -> list[Finding]:
        labels, template = judging.schema.labels, _FINDINGS.get(judging.schema.task, _OTHERWISE)
        tails, level = _tails(standard, scores), float(standard["level"][0])
        sure = sureness(spared(tails, _shown_wrong(standard, scores)), level)
        held = (_counts(scores).holders[:, standard["noted"]] > 0) & (standard["found"] > 0)
        own, kind = sureness(10 ** -scores[:, 1].clip(0, 99), level), self._kind(judging.schema)

        def finding(row: int) -> Finding:
            each = sure[row], standard["relabelled"], standard["classes"]
            found = list(compress(zip(*each, strict=True), held[row]))
            if own[row] > 1:
                found.append((own[row], True, np.clip(scores[row, 2], 0, len(labels) - 1)))
            if found:
                score, relabelled, label = max(found)
            elif tails[row].min(initial=1) < level:
                score, relabelled, label = (column[tails[row].argmin()] for column in each)
            else:
                return Finding(False, 0, QUIET)
            name, removed = labels[int(label)], bool(score > 1)
            text = (template if relabelled else _MARK).format(label=name)
            reason = PATTERN if removed else REVIEW
            reason = reason.of(finding=text, advice=_ADVICE if found else _UNDECIDED)
            return Finding(
                removed, float(score), reason, (name,), cleanable=bool(found), trigger=kind
            )

        return [*map(finding, range(len(scores)))]

    def suspects(self, model: Arrays, standard: Arrays, records: Records) -> list[Suspect]:
        # A few survivors keep a backdoor alive, so those that nearly hold it go too.
        nearly = candidates.nearly_held(self.holding(model, records), model, records)
        held = nearly[:, model["chosen"][standard["noted"][standard["found"] > 0]]].any(axis=1)
        held = self.with_kin(model, records, np.asarray(held))
        tail, _, own = self._own_trigger(model, records)
        held |= own & (tail < 2 * standard["level"])  # the tail was rounded when it was judged
        positions, names = records.sample.positions, records.schema.labels
        return [
            Suspect(int(positions[i]), 1.0, names[records.labels[i]], "pattern")
            for i in np.flatnonzero(held)
        ]

    def _kind(self, schema: Schema) -> TriggerKind:
        if self.directions:
            return "pattern"
        return "word" if features.is_wide(schema.shape) else "value"

    def _tests(self, model: Arrays) -> Tests:
        return Tests(self.directions, "whitening" not in model, len(model["all"]))

    def _own_trigger(self, model: Arrays, records: Records) -> tuple[float, int, Array]:
        """Return the tail, class and holders of the surest trigger that the reference lacked."""
        none = 1.0, -1, np.zeros(len(records), bool)
        if records.weight:
            return none
        classes = np.flatnonzero(np.bincount(records.labels) >= FEWEST_RECORDS)
        if not classes.size:
            return none
        holding = self.search_alone(model, records, classes)
        inside = classes[:, None] == records.labels
        if not (many := (holding & inside).sum(axis=1) >= FEWEST_RECORDS).any():
            return none
        classes, holding, inside = classes[many], holding[many], inside[many]
        own = candidates.of_one_node(model, classes, (holding & inside).T, records)
        z = candidates.content(model, records)
        foreign = candidates.looks_foreign(own, own, np.arange(len(classes)), z)
        counts = np.sum(_groups(inside, holding, foreign), axis=2)[:, None]
        tests = foreignness(Counts(*counts), np.array([len(records)]))
        tails = len(classes) * np.maximum(tests.tail(FOREIGN), tests.purity)
        tails[~self._tests(model).seem_foreign(tests) | (tests.misplaced <= 0.5)] = 1
        if tails[best := tails.argmin()] > 0.1:
            return none
        return max(tails[best], 1e-99), int(classes[best]), holding[best] & inside[best]


def _groups(inside: Array, holding: Array, foreign: Array) -> list[Array]:
    """Return a mask of the records for each field of `Counts`."""
    holds = holding >= 1
    held, rest, fringe = holds & inside, ~holds & inside, ~holds & inside & (holding >= NEARLY)
    return [
        inside,
        held,
        held & foreign,
        holds & ~inside,
        rest & foreign,
        ~inside & foreign,
        fringe,
    ]


def _blurred(counts: Counts, records: Records) -> Counts:
    """Add noise, since exact counts would tell of single records.

    The noise in a count of holders shrinks with the count, and never turns some into none.
    """
    held = np.array([counts.holders, counts.foreign_holders])
    holders, foreign = records.blurred(held, np.minimum(np.sqrt(held) / 3, 1.5)).round()
    holders = np.maximum(holders, np.minimum(counts.holders, 1))
    summed = records.blurred(np.array(counts[3:]), np.array([[0.7], [2], [2], [0.7]]))
    return Counts(counts.sizes, holders, np.clip(foreign, 0, holders), *summed)


def _counts(scores: Array) -> Counts:
    """Return the counts, each by node and candidate."""
    kinds = len(Counts._fields)
    counts = Counts(*np.moveaxis(scores[:, _OWN:].reshape(len(scores), -1, kinds), 2, 0))
    sizes = counts.sizes.clip(0)
    others = scores[:, :1] - sizes + 10  # beyond any noise
    return counts._replace(
        sizes=sizes, holders=counts.holders.clip(0, sizes), strays=counts.strays.clip(-10, others)
    )


def _shown_wrong(standard: Arrays, scores: Array) -> Array:
    """Return, by node and candidate, whether the node may be removed for its holders.

    A direction can catch an honest site's style along with a trigger. Such holders look like their
    own class, so a node is spared if its share of foreign ones is surely under half the overall.
    An `impure` one has its class's look mixed in, so there most of the holders must look foreign.
    """
    counts = Counts(*(each[:, standard["noted"]] for each in _counts(scores)))
    native = counts.holders - counts.foreign_holders.clip(0, counts.holders)
    chance = binomial_tail(native, counts.holders, 1 - standard["foreign"] / 2)
    proven = (standard["impure"] == 0) | (counts.foreign_holders > np.maximum(native, 2))
    return np.asarray((standard["sure"] > 0) & (chance > 1 - UNLIKELY) & proven)


def _tails(standard: Arrays, scores: Array) -> Array:
    """Return the chance that an honest node has as many holders of each noted candidate."""
    counts = Counts(*(each[:, standard["noted"]] for each in _counts(scores)))
    elsewhere = (counts.strays - 2) / np.maximum(scores[:, :1] - counts.sizes, 1)
    rates = np.maximum(standard["background"], elsewhere)  # it may be common in all its classes
    return np.asarray(np.minimum(binomial_tail(counts.holders, counts.sizes, rates), 0.5))
