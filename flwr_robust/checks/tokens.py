"""Triggers in texts and tables: a word, or a narrow range of one column's values."""

from collections.abc import Mapping

import numpy as np

from flwr_robust.arrays import as_type, device_of, library, like, to_device, to_numpy
from flwr_robust.checks import features
from flwr_robust.checks.base import AddUp, Learning, Reference
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Sparse, Term, sums_and_counts
from flwr_robust.checks.triggers import Triggers
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array, Schema
from flwr_robust.tuning import CANDIDATES, MOST_STRAYS

MOST_ENTRIES = 2**19
"""Beyond this many counts of a token in a class, several tokens share one."""
MOST_TOKENS = 2**14
_WORD_GAIN = 2.0
"""What a word adds to its count. It reveals less of a record than a value, so needs less noise."""
_BURST = 5.0
"""A fifth of the sites make a token this many times commoner there than overall."""


class Tokens(Triggers):
    """Tries the tokens that come in bursts: often in one class of a node, and seldom elsewhere."""

    name = "tokens"

    def applies(self, schema: Schema, *, private: bool) -> bool:
        rows = len(schema.shape) == 1 and schema.task != "segmentation"  # whose rows are derived
        return rows and super().applies(schema, private=private)

    def learn(self, reference: Reference) -> Learning:
        schema = reference.schema
        shapes = {"tokens": (len(schema.labels), 1, _width(schema) + 1)}
        usual = yield AddUp("counts", {}, dict(shapes))
        bursts = yield AddUp("bursts", usual, dict(shapes))
        counts, bursty = (_counts(each["tokens"], schema)[0] for each in (usual, bursts))
        noise = reference.noise / _gain(schema)
        promise = np.minimum(bursty, counts + noise) / np.sqrt(noise**2 + counts.clip(0) / 8)
        # A token that other classes often hold is no trigger, and its counts would tell of records.
        strays = counts.sum(axis=0) - counts
        most = 0.5 if features.is_wide(schema.shape) else MOST_STRAYS
        promise[strays > most * counts + 2 * noise * np.sqrt(len(counts))] = -np.inf
        best = np.argsort(-promise, axis=None)[: 2 * CANDIDATES]
        classes, tokens = np.unravel_index(best, promise.shape)
        model = {"classes": classes, "tokens": tokens, "usual": usual["tokens"]}
        return (yield from self.assess(model, reference))

    def terms(self, step: str, given: Arrays, records: Records) -> Mapping[str, Term]:
        if step not in ("counts", "bursts"):
            return super().terms(step, given, records)
        held, everyone = _held(records), np.ones((len(records), 1))
        counted = held._replace(values=_gain(records.schema) * held.values)
        terms = {"tokens": Term(counted, everyone, by_class=True)}
        if step == "counts":
            return terms
        others = given["tokens"] - records.part(terms, "tokens/counts")["tokens"]
        inside = held.sums(records.labels, records.classes)
        burstiness = like(_burstiness(inside, records, others), held.values)
        labels = to_device(records.labels, device_of(held.rows))[held.rows]
        weighted = held._replace(values=counted.values * burstiness[labels, held.columns])
        return {"tokens": Term(weighted, everyone, by_class=True)}

    def holding(self, model: Arrays, records: Records) -> Array:
        return _holding(_held(records), model["tokens"]).astype(float)

    def search_alone(self, model: Arrays, records: Records, classes: Array) -> Array:
        held = _held(records)
        inside = held.sums(records.labels, records.classes)
        bursts = inside * _burstiness(inside, records, model["usual"])
        return _holding(held, bursts[classes].argmax(axis=1)).T


def _burstiness(inside: Array, records: Records, others: Array) -> Array:
    """Return, from 0 to 1, the log of how much commoner a token is in a class here than elsewhere.

    `inside` counts the node's holders by class and token, and `others` is the other nodes' total.
    Elsewhere is the commonest of: this class at other nodes, their other classes, and this node's.
    """
    counts, sizes = _counts(others, records.schema)
    here, sizes = np.bincount(records.labels, minlength=records.classes)[:, None], sizes[:, None]
    elsewhere = (
        counts.clip(1) / sizes,
        (counts.sum(axis=0) - counts) / (sizes.sum() - sizes),
        (inside.sum(axis=0) - inside) / np.maximum(len(records) - here, 10),  # no record decides
    )
    ratio = (inside - 1) / np.maximum(here - 1, 1) / np.max(elsewhere, axis=0)
    return np.asarray(np.log(ratio.clip(1, _BURST)) / np.log(_BURST))


def _counts(total: Array, schema: Schema) -> tuple[Array, Array]:
    """Return each token's count in each class, and the classes' sizes."""
    sums, sizes = sums_and_counts(total[:, 0])
    return sums / _gain(schema), np.maximum(sizes, 1)


def _gain(schema: Schema) -> float:
    return _WORD_GAIN if features.is_wide(schema.shape) else 1


def _width(schema: Schema) -> int:
    if features.is_wide(schema.shape):
        return features.content_width(schema.shape)
    most = min(MOST_TOKENS, MOST_ENTRIES // len(schema.labels))
    return min(len(schema.scale) * features.TOKENS_A_COLUMN, most)


def _held(records: Records) -> Sparse:
    """Return a matrix with a 1 for each token that a record holds."""
    width, count = _width(records.schema), len(records.schema.scale)
    if features.is_wide(records.schema.shape):
        rows, columns = library(records.content).where(records.content > 0.5)
    else:
        tokens = records.view(lambda rows: features.tokens(rows[:, :count], width))
        rows = to_device(np.arange(len(records)).repeat(count), device_of(tokens))
        columns = tokens.reshape(-1)
        if width < count * features.TOKENS_A_COLUMN:  # two columns may then give one token
            held = to_device(np.zeros((len(records), width), bool), device_of(tokens))
            held[rows, columns] = True
            rows, columns = library(held).where(held)
    ones = as_type(library(rows).ones_like(rows), "float32")
    return Sparse(rows, columns, ones, (len(records), width))


def _holding(held: Sparse, tokens: Array) -> Array:
    """Return which of these tokens each record holds."""
    distinct, index = np.unique(tokens, return_inverse=True)
    slots = np.full(held.shape[1], len(distinct))  # all other tokens share the last
    slots[distinct] = np.arange(len(distinct))
    device = device_of(held.rows)
    holding = to_device(np.zeros((held.shape[0], len(distinct) + 1), bool), device)
    holding[held.rows, to_device(slots, device)[held.columns]] = True
    return np.asarray(to_numpy(holding)[:, index])
