"""Whether the holders of a candidate pattern look like their own class, or like the others.

A model has each candidate's class in `classes`, the classes' totals in `all`, and the holders' in
`held`. Taking the one from the other gives a classifier that has seen no holders.
"""

import numpy as np

from flwr_robust.arrays import Values, library, like, take, to_numpy
from flwr_robust.checks import classifier
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Term, add_up, sums_and_counts
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array
from flwr_robust.stats import discriminant
from flwr_robust.tuning import NEARLY, OUTSIDE, TOWARDS

WEIGHT = 0.5
"""A record's weight in these totals."""
_MOST_VALUES = 2**21
"""Candidates are tested together as long as their means, and their logits, are no more."""


def content(model: Arrays, records: Records) -> Values:
    """Centred, so that the noise in a class's count does not move its mean."""
    z = records.content
    if "whitening" not in model:
        return z
    return (z - like(model["centre"], z)) @ like(model["whitening"], z)


def nearly_held(holding: Array, model: Arrays, records: Records) -> Array:
    """Return which records of each candidate's class hold it, or nearly do."""
    return np.asarray((holding >= NEARLY) & (records.labels[:, None] == model["classes"]))


def terms(z: Values, holding: Array, model: Arrays, records: Records) -> dict[str, Term]:
    """Classes are learnt from calm nodes. Holders are added up at those, and then at all."""
    calm, nearly = (
        np.full((len(holding), 1), WEIGHT * records.calm),
        nearly_held(holding, model, records),
    )
    held = np.c_[calm * nearly, WEIGHT * (nearly & (holding >= 1))]
    return {"all": Term(z, calm, by_class=True), "held": Term(z, held)}


def fit(model: Arrays, totals: Arrays, noise: float) -> Arrays:
    """Return the model with its totals, and with a whitening to which no holder has added.

    The first whitening shrinks the gap between a trigger's holders and the class that they joined.
    """
    model = model | {
        "all": totals["all"],
        "held": totals["held"],
        "noise": np.array([noise / WEIGHT]),
    }
    if "whitening" not in model:
        return model
    clean = classifier.whiten(totals, noise)
    rewhitening = np.linalg.solve(model["whitening"], clean["whitening"]).astype(np.float32)
    return _with_own_features(model | {"rewhitening": rewhitening, "variance": clean["variance"]})


def _sums_and_counts(model: Arrays, total: Array) -> tuple[Array, Array]:
    sums, counts = sums_and_counts(total / WEIGHT)
    return sums @ model["rewhitening"] if "rewhitening" in model else sums, counts


def _without_holders(model: Arrays, totals: Arrays, chosen: Array) -> tuple[Array, Array]:
    """Return, for each chosen candidate, every class's sums and count without its holders."""
    every, removed = (
        _sums_and_counts(model, total) for total in (totals["all"][:, 0], totals["held"][chosen])
    )
    sums, counts = (np.repeat(each[None], len(chosen), axis=0) for each in every)
    own = np.arange(len(chosen)), model["classes"][chosen]
    sums[own] -= removed[0]
    counts[own] -= removed[1]
    return sums, np.maximum(counts, 1)


def _sides(model: Arrays) -> tuple[Array, Array, Array, Array]:
    """Return three means for each candidate, and the standard error of the last.

    They are of its class without its holders, of the other classes, and of its holders.
    """
    labels = model["classes"]
    sums, counts = _sums_and_counts(model, model["all"][:, 0])
    calm, everywhere = (_sums_and_counts(model, half) for half in np.split(model["held"], 2))
    rest = (sums[labels] - calm[0]) / np.maximum(counts[labels] - calm[1], 1)[:, None]
    counts, holders = np.maximum(counts, 1), np.maximum(everywhere[1], 1)
    others = (sums.sum(axis=0) - sums[labels]) / (counts.sum() - counts[labels])[:, None]
    error = np.sqrt(holders + model["noise"][0] ** 2) / holders
    return rest, others, everywhere[0] / holders[:, None], error


def _with_own_features(model: Arrays) -> Arrays:
    """Note as `ignored` the columns in which each token's holders lie well outside all classes.

    Those are the trigger itself, and say nothing of the class from which a record came. Dense
    patterns have no such columns: ignoring their largest would favour their own class.
    """
    if "tokens" not in model or "whitening" not in model:
        return model
    unwhitening = np.linalg.inv(model["whitening"].astype(float) @ model["rewhitening"])
    unwhitening /= np.linalg.norm(unwhitening, axis=0)
    *means, error = _sides(model)
    *sides, held = np.array(means) @ unwhitening
    outside = np.maximum(held - np.max(sides, axis=0), np.min(sides, axis=0) - held)
    return model | {"ignored": outside > OUTSIDE + 2 * error[:, None]}


def _ignore_own_features(model: Arrays, chosen: Array, means: Array) -> None:
    """Take from each chosen candidate's whitened means all that its own columns could move."""
    for place in np.flatnonzero(model["ignored"][chosen].any(axis=1)) if "ignored" in model else ():
        columns = model["whitening"][model["ignored"][chosen[place]]] @ model["rewhitening"]
        basis = np.linalg.qr(columns.T)[0]
        means[place] -= means[place] @ basis @ basis.T


def looks_foreign(model: Arrays, totals: Arrays, chosen: Array, z: Values) -> Array:
    """Return which records lie well towards a class other than each chosen candidate's.

    Each candidate has a row, and a classifier of its own that has seen none of its holders.
    """
    step, rows = max(_MOST_VALUES // (len(totals["all"]) * max(z.shape)), 1), []
    for some in np.split(chosen, range(step, len(chosen), step)):
        sums, counts = _without_holders(model, totals, some)
        own = np.arange(len(some)), model["classes"][some]
        learnt = counts >= discriminant.FEWEST
        if "whitening" in model:
            logits = _nearest_mean_logits(model, totals, some, sums / counts[..., None], counts, z)
            learnt &= learnt.sum(axis=1, keepdims=True) > 1
        else:
            noise, each = float(model["noise"][0]), zip(sums, counts, strict=True)
            weights = np.array([discriminant.naive_bayes(*one, noise).weights for one in each])
            logits = _products(weights, z)
        learnt[own] = False
        best = library(z).amax(logits + like(np.where(learnt, 0, -np.inf)[..., None], z), axis=1)
        own_logits = take(logits.reshape(-1, len(z)), own[0] * counts.shape[1] + own[1])
        rows.append(to_numpy(best > own_logits))
    return np.concatenate(rows)


def _nearest_mean_logits(
    model: Arrays, totals: Arrays, chosen: Array, means: Array, counts: Array, z: Values
) -> Values:
    """Return the logits of `discriminant.nearest_mean`, by candidate, class and record.

    They are lowered so that another class wins only `TOWARDS` of the way to its mean.
    """
    own = np.arange(len(chosen)), model["classes"][chosen]
    _ignore_own_features(model, chosen, means)
    noise = np.full(counts.shape, model["noise"][0] ** 2 * (model["rewhitening"] ** 2).sum())
    noise[own] *= 1 + totals["held"][chosen].any(axis=1)  # the difference of two noisy totals
    errors = model["variance"] / counts + noise / counts**2
    origin = means[own][:, None]
    offsets = means - origin
    squares = np.einsum("kcd,kcd->kc", offsets, offsets) - errors
    margin = (TOWARDS - 0.5) * (squares - errors[own][:, None]).clip(0)
    bias = -(offsets @ origin.swapaxes(1, 2)) - (squares / 2 + margin)[..., None]
    return _products(offsets, z @ like(model["rewhitening"], z)) + like(bias, z)


def _products(weights: Array, z: Values) -> Values:
    return (like(weights.reshape(-1, z.shape[1]), z) @ z.T).reshape(*weights.shape[:2], len(z))


def learnt_share(model: Arrays) -> Array:
    """Return the share of each candidate's class, at the calm nodes, that holds it."""
    held = sums_and_counts(model["held"][: len(model["classes"])])[1]
    return np.asarray(held / np.maximum(sums_and_counts(model["all"][model["classes"], 0])[1], 1))


def promise(model: Arrays) -> Array:
    """Return about how many deviations each candidate's holders lie towards the other classes."""
    if "whitening" not in model:  # words' sums are too noisy to say, so their order stands
        return -np.arange(len(model["classes"]))
    own, others, held, error = _sides(model)
    towards = others - own
    _ignore_own_features(model, np.arange(len(towards)), towards)
    lengths = np.linalg.norm(towards, axis=1) + 1e-9
    return np.asarray(((held - own) * towards).sum(axis=1) / lengths / error)


def of_one_node(model: Arrays, classes: Array, held: Array, records: Records) -> Arrays:
    """Return the model with candidates of a node's own, whose holders are in no total."""
    holders = Term(content(model, records), WEIGHT * held)
    own = add_up({"held": holders}, records.labels, records.classes, 1)["held"]
    return _with_own_features(model | {"classes": classes, "held": np.vstack([0 * own, own])})
