"""Triggers in images, series and embeddings: a direction in which a few records stand out."""

import math
from collections.abc import Generator, Mapping

import numpy as np

from flwr_robust.arrays import (
    Values,
    by_class,
    cached_parts,
    library,
    like,
    squared_lengths,
    take,
    to_numpy,
)
from flwr_robust.checks import features
from flwr_robust.checks.base import AddUp, Learning, Reference
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Term, clipping, shortening, sums_and_counts
from flwr_robust.checks.triggers import Triggers
from flwr_robust.protocol.totals import Arrays, Shapes
from flwr_robust.schema import Array, Schema
from flwr_robust.stats import search
from flwr_robust.tuning import DIRECTIONS, HOLDER, SWOLLEN, WHITENED

POWER_ROUNDS, PURSUIT_ROUNDS = 2, 3
LAST = POWER_ROUNDS + PURSUIT_ROUNDS
NARROWEST = 128
"""Rows with fewer columns are tables, which `Tokens` searches alone."""
MOST_ENTRIES = 2**20
"""With many classes, fewer directions are followed, so that a total has no more than this."""
_YARDSTICK = 64
"""How many records of the other classes show the usual spread along a direction."""
MOST_CANDIDATES = 1024
"""A node holds a position for each record and candidate."""
_SUMS, _RANGE = 0.45, 0.89
_SQUARES, _PULL = 0.3, 0.95
"""How a record's weights are divided, in the rounds that ask for two totals."""


class Patterns(Triggers):
    """Whitens the records' texture, and searches each class as `stats.search` describes."""

    name = "patterns"
    directions = True

    def applies(self, schema: Schema, *, private: bool) -> bool:
        shape = schema.shape
        dense = len(shape) > 1 or (len(schema.scale) >= NARROWEST and not features.is_wide(shape))
        return dense and _directions(schema) > 0 and super().applies(schema, private=private)

    def learn(self, reference: Reference) -> Learning:
        model = yield from _learn_whitening(reference)
        classes, width = model["centres"].shape
        count, generator = _directions(reference.schema), np.random.default_rng(0)
        along = generator.normal(size=(classes, count, width)) / np.sqrt(width)
        # A trigger that is most of its class is no outlier there, but it swells the class. So in
        # a swollen class the last direction starts at its mean, and is measured from the others'.
        swollen = (model["mix"] > SWOLLEN * np.median(model["mix"])) & (count > 1)
        apart = (model["means"] - model["others"])[swollen]
        for step in range(LAST):
            model |= {f"along-{step}": along.astype(np.float32)}
            wanted = count if step < POWER_ROUNDS else 2 * count
            shapes: Shapes = {"pull": (classes, wanted, width + 1)}
            if step >= POWER_ROUNDS:
                shapes["squares"] = 1, classes * wanted + 1
            totals = yield AddUp(f"search-{step}", model, shapes)
            sums, pulled = sums_and_counts(totals["pull"])
            if step < POWER_ROUNDS:
                mixing = np.array([search.orthonormalising(rows) for rows in sums])
            else:
                sums[swollen, -1] += pulled[swollen, -1:].clip(1) * apart
                mixing = np.eye(wanted) / np.linalg.norm(sums, axis=2, keepdims=True)
                squares, size = (each[0] for each in sums_and_counts(totals["squares"]))
                squares = squares.reshape(classes, -1).clip(0) + reference.noise
                others = np.maximum(size * (1 - model["mix"]), 1)
                model |= {f"variances-{step + 1}": squares / others[:, None]}
            if step == POWER_ROUNDS - 1:
                mixing = np.concatenate([mixing, -mixing], axis=1)
            along = (mixing := mixing.astype(np.float32)) @ sums
            if step == POWER_ROUNDS - 1:
                lengths = np.linalg.norm(apart, axis=1, keepdims=True)
                mixing[swollen, -1], along[swollen, -1] = 0, apart / lengths
            model |= {f"mixing-{step + 1}": mixing}
        labels, slots = np.nonzero([search.distinct(rows) for rows in along])
        model |= {f"along-{step + 1}": along, "classes": labels, "slots": slots}
        model |= {"impure": 1.0 * (swollen[labels] & (slots == 2 * count - 1))}
        return (yield from self.assess(model, reference))

    def terms(self, step: str, given: Arrays, records: Records) -> Mapping[str, Term]:
        everyone = np.ones((len(records), 1))
        if step == "power":
            return {"power": Term(records.view(features.power), everyone)}
        if step == "range":
            z = _texture(given, records)
            centres = like(given["centres"], z)
            for part in cached_parts(z):
                z[part] -= take(centres, records.labels[part])
            along = z @ like(given["probes"].T, z) / math.sqrt(2 * len(given["probes"]))
            along *= clipping(along)[:, None]
            return {
                "sums": Term(z, _SUMS * everyone, by_class=True),
                "range": Term(z, _RANGE * along),
            }
        if step.startswith("search"):
            z = _residuals(given, records)
            number = int(step.removeprefix("search-"))
            terms = {"pull": Term(z, _follow(given, records, z, number)[1], by_class=True)}
            if number >= POWER_ROUNDS:
                terms["squares"] = Term(_squares(given, records, z, number), _SQUARES * everyone)
            return terms
        return super().terms(step, given, records)

    def holding(self, model: Arrays, records: Records) -> Array:
        z = _residuals(model, records)
        positions = _follow(model, records, z, LAST)[0]
        for rows in by_class(records.labels).values():
            positions[rows] = search.on_either_side(positions[rows])
        inside = records.labels[:, None] == model["classes"]
        return np.asarray(inside * positions[:, model["slots"]] / HOLDER)

    def search_alone(self, model: Arrays, records: Records, classes: Array) -> Array:
        """Pursue the direction in which each class's mean departs from the reference's."""
        inside = records.labels[:, None] == classes
        return _pursue(_residuals(model, records), inside, inside, PURSUIT_ROUNDS).T

    def with_kin(self, model: Arrays, records: Records, held: Array) -> Array:
        """A node's own holders give a direction that is free of the totals' noise."""
        inside = records.labels[:, None] == np.unique(records.labels[held])
        kin = _pursue(_residuals(model, records), inside, inside & held[:, None], 1)
        return np.asarray(held | kin.any(axis=1))


def _pursue(z: Values, inside: Array, start: Array, rounds: int) -> Array:
    """Search on one node alone, from the sum of the records in `start`, and return the holders.

    `inside`, `start` and the result have a row for each record, and a column for each class.
    """
    own, weights = to_numpy(squared_lengths(z))[:, None], 1.0 * start
    for _ in range(rounds):
        along = like(weights.T, z) @ z
        lengths = np.sqrt(to_numpy(squared_lengths(along)))
        t = (to_numpy(z @ along.T) - own * weights) / (lengths + 1e-9)
        t /= search.spread(t, ~inside)
        weights = inside * search.pull(t)
    return np.asarray(inside & (t > HOLDER))


def _directions(schema: Schema) -> int:
    entries = 2 * len(schema.labels) * features.texture_width(schema.shape)
    most = min(MOST_ENTRIES // entries, MOST_CANDIDATES // 2 // len(schema.labels))
    return min(DIRECTIONS, most, features.texture_width(schema.shape))


def _learn_whitening(reference: Reference) -> Generator[AddUp, Arrays, Arrays]:
    """Learn the power of each band, the classes' centres, and the leading directions about them."""
    shape, classes, model = reference.schema.shape, len(reference.schema.labels), {}
    if len(shape) > 1:
        entries = 3 * int(np.prod(features.power_shape(shape)))
        totals = yield AddUp("power", {}, {"power": (1, entries + 1)})
        sums, count = (each[0] for each in sums_and_counts(totals["power"]))
        count = max(count, 1)
        model["power"] = features.usual_power(sums / count, shape, reference.noise / count)

    width = features.texture_width(shape)
    probes = np.random.default_rng(0).normal(size=(min(WHITENED, width), width))
    shapes = {"sums": (classes, 1, width + 1), "range": (len(probes), width + 1)}
    centres = np.zeros((classes, width), np.float32)
    for _ in range(2):
        probes = (search.orthonormalising(probes) @ probes).astype(np.float32)
        totals = yield AddUp("range", model | {"probes": probes, "centres": centres}, dict(shapes))
        sums, counts = sums_and_counts(totals["sums"][:, 0])
        sizes = np.maximum(counts, 1)
        centres = centres + (sums / sizes[:, None]).astype(np.float32)
        probes = sums_and_counts(totals["range"])[0]
    scale = sizes.sum() / _SUMS * _RANGE / np.sqrt(2 * len(probes))
    basis, shares = search.leading_directions(probes, reference.noise, scale)
    basis, shares = basis[shares > 0], shares[shares > 0]
    whitened = centres - (centres @ basis.T * shares) @ basis
    others = (sizes @ whitened - sizes[:, None] * whitened) / (sizes.sum() - sizes)[:, None]
    learnt = {"centres": centres, "basis": basis, "shares": shares, "means": whitened}
    return model | {
        name: a.astype(np.float32)
        for name, a in (learnt | {"others": others, "mix": sizes / sizes.sum()}).items()
    }


def _texture(given: Arrays, records: Records) -> Values:
    return records.view(lambda inputs: features.texture(inputs, given.get("power", np.zeros(0))))


def _residuals(given: Arrays, records: Records) -> Values:
    """Return the whitened texture, less its class's centre and what the whole site shares.

    All three corrections are of low rank, so they are taken off in a single product.
    """
    z, held = _texture(given, records), np.unique(records.labels)
    members, xp = held[:, None] == records.labels, library(z)
    sizes, members = members.sum(axis=1), like(members, z)
    basis, centres = like(given["basis"], z), like(given["centres"][held], z)
    excess = (z @ basis.T - members.T @ (centres @ basis.T)) * like(given["shares"], z)
    sums = members @ z - like(sizes[:, None], z) * centres - (members @ excess) @ basis
    offsets = centres + like(search.site_offsets(to_numpy(sums @ sums.T), sizes), z) @ sums
    shares, rows = xp.concatenate([excess, members.T], axis=1), xp.concatenate([basis, offsets])
    for part in cached_parts(z):
        z[part] -= shares[part] @ rows
    return z


def _class_positions(given: Arrays, step: int) -> Array:
    """Return where each class's mean lies along each class's directions, from that one's others."""
    along = given[f"along-{step}"]
    means = (given["means"] @ along.reshape(-1, along.shape[2]).T).reshape(-1, *along.shape[:2])
    return np.asarray(means - (along @ given["others"][:, :, None])[:, :, 0])


def _positions(z: Values, along: Array) -> Values:
    """Return the records' positions along all the directions, by record, class and direction."""
    return (z @ like(along.reshape(-1, along.shape[2]), z).T).reshape(len(z), *along.shape[:2])


def _squares(given: Arrays, records: Records, z: Values, step: int) -> Values:
    """Return how far each record lies along the other classes' directions, squared.

    Whitening shrinks a strong trigger, and with it the others' spread, by which it is measured.
    """
    labels, means = records.labels, like(_class_positions(given, step), z)
    positions = _positions(z, given[f"along-{step}"]) + take(means, labels)
    outside = like(labels[:, None, None] != np.arange(records.classes)[:, None], z)
    return (outside * positions**2).clip(max=HOLDER**2).reshape(len(z), -1)


def _follow(given: Arrays, records: Records, z: Values, last: int) -> tuple[Array, Array]:
    """Return each record's positions along its class's directions at a step, and its weights.

    A direction includes the record's own term from the step before, which must be taken out.
    Replaying all the earlier steps gives that term, so a node need remember nothing between them.
    """
    labels, members = records.labels, by_class(records.labels)
    own = to_numpy(squared_lengths(z) * shortening(z))[:, None] * records.weight
    blocks = {label: take(z, rows) for label, rows in members.items()}
    places = np.argsort(np.concatenate([*members.values()]))
    yardstick, counted = _yardstick(records)
    weights = np.zeros((len(labels), 0))
    for step in range(0 if records.weight else last, last + 1):
        along = given[f"along-{step}"]
        parts = [block @ like(along[label], z).T for label, block in blocks.items()]
        t = to_numpy(library(z).concatenate(parts))[places].astype(float)
        if weights.size and f"patterns/search-{step - 1}" not in records.missed:
            t -= own * np.einsum("jmk,jk->jm", given[f"mixing-{step}"][labels], weights)
        if step < POWER_ROUNDS:
            weights = np.zeros_like(t)
            for rows in members.values():
                weights[rows] = search.with_site_mean(t[rows]) / np.sqrt(t.shape[1])
        else:  # measure from the other classes' records, in their deviations
            means = _class_positions(given, step)
            others = to_numpy(_positions(take(z, yardstick), along)) + means[labels[yardstick]]
            usual = given[f"variances-{step}"] if step > POWER_ROUNDS else 1
            spread = search.spread(others, counted[:, :, None], usual)
            t = (t + means[labels, labels]) / spread[labels]
            weights = search.pull(t)
        weights *= clipping(weights)[:, None] * (_PULL if step >= POWER_ROUNDS else 1)
    return t, weights


def _yardstick(records: Records) -> tuple[Array, Array]:
    """Return a few of the records, and which of them show the usual spread for each class.

    For each class those are the first records of the others, in an order that shuffling keeps.
    """
    order, held = np.argsort(records.sample.digests), np.unique(records.labels)
    outside = records.labels[order, None] != held
    counted = np.zeros((len(order), records.classes), bool)
    counted[:, held] = outside & (outside.cumsum(axis=0) <= _YARDSTICK)
    used = counted.any(axis=1)
    return order[used], counted[used]
