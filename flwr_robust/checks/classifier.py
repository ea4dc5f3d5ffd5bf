"""The federation's classifier: its totals, its fit, and each node's logits without its own part."""

from typing import NamedTuple

import numpy as np

from flwr_robust.arrays import Values, like, squared_lengths, take, to_numpy
from flwr_robust.checks import features
from flwr_robust.checks.base import AddUp, Reference
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import COUNT, Term, shortening, sums_and_counts
from flwr_robust.protocol.totals import Arrays, Shapes
from flwr_robust.schema import Array
from flwr_robust.stats import agreement, discriminant
from flwr_robust.tuning import BALANCED_FROM

_SUMS, _SCATTER, _SIZE = 0.55, 0.78, 0.29
"""How a record's weights, of length 1 together, are divided among the totals."""
_WITNESSES = 0.2
"""Under a budget, a class is known if this share of it lies outside its two largest nodes."""


class Tally(NamedTuple):
    """A node's scores under a privacy budget: its labels, by what the nearest mean says."""

    confirmed: Array
    disputed: Array
    unknown: Array
    unlisted: Array
    """Those that are not in the schema."""


class Logits(NamedTuple):
    """The `rows` of the records whose class is known, and their labels among those `classes`."""

    rows: Array
    classes: Array
    labels: Array
    logits: Array
    whitened: Values | None
    shift: float


def question(reference: Reference, earlier: Arrays | None = None) -> AddUp:
    """Ask for class sums and scatter. The second time, features are whitened by the `earlier`."""
    shape, classes = reference.schema.shape, len(reference.schema.labels)
    width = features.PRIVATE_WIDTH if reference.private else features.content_width(shape)
    shapes: Shapes = {"sums": (classes, 1, width + 1)}
    given = {} if earlier is None else {"again": np.ones(1)}
    if not reference.private and not features.is_wide(shape):
        shapes |= scatter_shapes(width)
        if earlier:
            sums, counts = sums_and_counts(earlier["sums"][:, 0])
            centres = sums / np.maximum(counts, 1)[:, None]
            given |= {"centres": centres, "basis": earlier["whitening"]}
    return AddUp("classes", given, shapes)


def terms(given: Arrays, records: Records) -> dict[str, Term]:
    z, labels = records.content, records.labels
    if records.private:
        return {"sums": Term(z, (labels >= 0)[:, None] * 1.0, by_class=True)}
    counts = np.bincount(labels, minlength=2)
    counting = np.full((len(labels), 1), float(records.calm or "again" not in given))
    # Balanced classes cancel the site's shift, and a site cannot swamp a rare class by relabelling.
    most = max(np.sort(counts)[-2], BALANCED_FROM)
    balanced = counting * np.minimum(most / counts[labels], 1)[:, None]
    if features.is_wide(records.schema.shape):
        return {"sums": Term(z, counting, by_class=True)}
    if "basis" not in given:
        scatter = scatter_within_site(z, labels, np.ones(len(labels), bool))
        return {"sums": Term(z, _SUMS * balanced, by_class=True), **scatter}
    z = (z - like(given["centres"][labels], z)) @ like(given["basis"], z)
    return {"sums": Term(z, _SUMS * balanced, by_class=True), **_scatter(z, counting)}


def scatter_within_site(z: Values, labels: Array, chosen: Array) -> dict[str, Term]:
    """Scatter the chosen records about the site's own class means, which no renaming changes."""
    held, index = np.unique(labels, return_inverse=True)
    members = (held[:, None] == labels) & chosen
    counts = members.sum(axis=1)
    means = like(members / np.maximum(counts, 1)[:, None], z) @ z
    unbiased = np.sqrt(counts / np.maximum(counts - 1, 1))[index, None]
    residuals = (z - take(means, index)) * like(unbiased, z)
    return _scatter(residuals, 1.0 * (chosen & (counts[index] > 1))[:, None])


def _scatter(residuals: Values, counting: Array) -> dict[str, Term]:
    """The scatter is the sum of r r' / sqrt(d). A residual r of over typical length counts less."""
    lengths = squared_lengths(residuals).clip(min=residuals.shape[1])[:, None] ** 0.5
    return {
        "scatter": Term(residuals, like(_SCATTER * counting, residuals) / lengths * residuals),
        "size": Term(np.ones((len(residuals), 1), "f"), _SIZE * counting),
    }


def scatter_shapes(width: int) -> Shapes:
    return {"scatter": (width, width + 1), "size": (1, 2)}


def whiten(totals: Arrays, noise: float) -> Arrays:
    """Return the `whitening` of a scatter, and the sum of the whitened features' `variance`."""
    scatter = sums_and_counts(totals["scatter"])[0]
    size = max(float(sums_and_counts(totals["size"])[1][0]) / _SIZE, 1)
    factor = np.sqrt(len(scatter)) / _SCATTER / size
    whitening = discriminant.whitening(factor * scatter, factor * noise)
    variance = max(np.sum(whitening * (factor * scatter @ whitening)), 1)
    return {"whitening": whitening, "variance": np.array([variance])}


def fit(given: Arrays, totals: Arrays, noise: float) -> Arrays:
    """Return the model: the totals of the classes, and all that a node needs to read them."""
    model = given | {"sums": totals["sums"], "noise": np.array([noise])}
    if "scatter" in totals:
        model |= whiten(totals, noise)
    return {name: array.astype(np.float32) for name, array in model.items()}


def logits(model: Arrays, records: Records) -> Logits:
    """Classify the node's records by what the other nodes taught."""
    own = records.part(terms(model, records), "labels/classes")["sums"] if records.weight else 0
    sums, counts = sums_and_counts((model["sums"] - own)[:, 0].astype(float))
    z, noise, whitened = records.content, float(model["noise"][0]), None
    if "whitening" in model:
        basis, sizes = model["whitening"], np.maximum(counts, 1)
        means = sums / sizes[:, None]
        errors = model["variance"] * _SUMS / sizes + noise**2 * (basis**2).sum() / sizes**2
        if "basis" in model:
            means += model["centres"] @ model["basis"]
            z = z @ like(model["basis"], z)
        whitened, means = z @ like(basis, z), means @ basis
        fitted = discriminant.nearest_mean(means, counts / _SUMS, errors)
        values = to_numpy(whitened @ like(fitted.weights.T, z)) + fitted.bias
    else:
        fitted = discriminant.naive_bayes(sums, counts, noise)
        values = word_logits(z, fitted.weights)

    classes = np.flatnonzero(fitted.known)
    rows = np.flatnonzero(fitted.known[records.labels])
    values = values[np.ix_(rows, classes)] * model.get("temperature", 1)
    labels, shift = np.searchsorted(classes, records.labels[rows]), 0.0
    if len(rows) > 1:
        chances = agreement.softmax(values)
        if whitened is not None:
            whitened = take(whitened, rows)
            shift = agreement.shift(whitened - like(chances, z) @ like(means[classes], z))
        else:
            shift = _shift_of_words(take(z, rows), chances, sums[classes], counts[classes])
    return Logits(rows, classes, labels, values, whitened, shift)


def word_logits(bags: Values, weights: Array) -> Array:
    """Words are not independent, so a text's logits are divided by the root of its length."""
    lengths = to_numpy(bags.sum(axis=1, keepdims=True)).clip(1)
    return np.asarray(2 * to_numpy(bags @ like(weights.T, bags)) / np.sqrt(lengths))


def shared_classes(parts: list[Arrays], noise: float) -> Array:
    """Under a privacy budget: which classes are not clearly those of one or two nodes alone."""
    counts = np.sort([sums_and_counts(part["labels/sums"][:, 0])[1] for part in parts], axis=0)
    return np.asarray(counts[:-2].sum(axis=0) > _WITNESSES * counts.sum(axis=0) - noise / COUNT)


def outcomes(model: Arrays, records: Records) -> Array:
    """Under a privacy budget: each record's index in `Tally`, which no other record sways."""
    values, known = _private_logits(model, records)
    labels = records.labels
    return np.select([labels < 0, ~known[labels], values.argmax(axis=1) != labels], [3, 2, 1])


def disputed(model: Arrays, records: Records) -> tuple[Array, Array]:
    """Under a privacy budget: the rows that `Tally` counts so, and their chances of each class."""
    rows = np.flatnonzero(outcomes(model, records) == 1)
    return rows, agreement.softmax(_private_logits(model, records)[0][rows])


def _private_logits(model: Arrays, records: Records) -> tuple[Array, Array]:
    """Return each record's logits, and whether each class is known."""
    # Reshape first, so that a misshapen model fails alike whatever labels the node holds.
    sums, counts = sums_and_counts(model["sums"].reshape(records.classes, -1).astype(float))
    sizes = np.maximum(counts, 1)
    shared = model["shared"].reshape(records.classes) > 0
    errors = sums.shape[1] * (1 / sizes + (model["noise"].reshape(1) / sizes) ** 2)
    fitted = discriminant.nearest_mean(sums / sizes[:, None], counts * shared, errors)
    z = records.content * shortening(records.content)[:, None]
    values = to_numpy(z @ like(fitted.weights.T, z)) + fitted.bias
    return np.where(fitted.known, values, -np.inf), fitted.known


def _shift_of_words(bags: Values, chances: Array, sums: Array, counts: Array) -> float:
    """Only the commonest words have rates that the noise leaves readable."""
    common = np.argsort(-sums.sum(axis=0))[:64]
    rates = (sums[:, common] / np.maximum(counts, 1)[:, None]).clip(0, 1)
    overall = np.average(rates, axis=0, weights=np.maximum(counts, 1)).clip(0.02, 0.98)
    residuals = take(bags.T, common).T - like(chances @ rates, bags)
    return agreement.shift(residuals / like(np.sqrt(overall * (1 - overall)), bags))
