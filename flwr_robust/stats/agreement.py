"""How well one site's labels agree with a classifier that was learnt at other sites.

Labels and logits have a row for each record. P are the chances that the logits give, and H the
labels as rows of zeros with a one.
"""

from typing import NamedTuple

import numpy as np

from flwr_robust.arrays import Values, as_type, library, like, to_numpy
from flwr_robust.schema import Array
from flwr_robust.tuning import SURE

_EVEN = 0.1
"""A site's prior is its own mix of labels, but for this share that is spread evenly."""
_STEPS = 30


class Estimate(NamedTuple):
    """A `value` that grows with wrong labels. Its sampling variance is `variance / size`."""

    value: float
    size: float
    variance: float


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def posterior(logits: Array, labels: Array) -> Array:
    """Return the chances under the site's own mix of labels, so that an unusual mix is no fault."""
    classes = logits.shape[1]
    mix = np.bincount(labels, minlength=classes) / len(labels)
    return softmax(logits + np.log((1 - _EVEN) * mix + _EVEN / classes))


def log_likelihood(logits: Array, labels: Array) -> float:
    """Return the mean log chance of a label, allowing for one random label in a hundred."""
    chances = _own(posterior(logits, labels), labels)
    return float(np.log(0.99 * chances + 0.01 / logits.shape[1]).mean())


def slope(chances: Array, labels: Array) -> Estimate:
    """Return one less the calibration slope, Cov(H, P) / Var(P) (Cox 1958).

    The slope is 1 at a site that is merely hard, 0 if labels are random, and below 0 if two
    classes are swapped. Labels that hardly vary say nothing of it.
    """
    given, predicted = (each - each.mean(axis=0) for each in (_rows(labels, chances), chances))
    leverage = (predicted**2).sum() + 1e-9
    fitted = (predicted * given).sum() / leverage
    residuals = (predicted * (given - fitted * predicted)).sum(axis=1)
    variety = (given**2).sum()
    size = leverage if variety >= leverage / 2 and variety > 2 else 0
    return Estimate(float(np.clip(1 - fitted, -9, 9)), size, (residuals**2).sum() / leverage)


def clear_cases(chances: Array, adapted: Array, labels: Array) -> Estimate:
    """Return the share of the clear cases that bear another label.

    They are, in each class, the surer half of the records on which the other sites' classifier
    and the site's own agree: the anchor points of Liu and Tao (2016).
    """
    likeliest = chances.argmax(axis=1)
    agreed = likeliest == adapted.argmax(axis=1)
    sureness = np.minimum(_own(chances, likeliest), _own(adapted, likeliest))
    clear = np.zeros(len(labels), bool)
    for label in np.unique(likeliest[agreed]):
        rows = agreed & (likeliest == label)
        clear |= rows & (sureness >= np.sort(sureness[rows])[rows.sum() // 2])
    share = (likeliest != labels)[clear].sum() / max(clear.sum(), 1)
    return Estimate(share, clear.sum(), share * (1 - share))


def adapted(chances: Array, labels: Array, whitened: Values) -> Array:
    """Return P corrected by a ridge regression of H - P on the site's other records.

    Record j is left out by the identity r_j' = (r_j - h_jj e_j) / (1 - h_jj), where r are the
    fitted and e the observed residuals, and h is the hat matrix (Allen 1974).
    """
    whitened = as_type(whitened, "float64")
    xp, (size, width) = library(whitened), whitened.shape
    errors = like(_rows(labels, chances) - chances, whitened)
    intercept = like(np.full((size, 1), np.sqrt(width)), whitened)
    x = xp.concatenate([whitened - whitened.mean(axis=0), intercept], axis=1)
    ridge = like(width * np.eye(min(x.shape)), x)
    if size > width:
        solved = x @ xp.linalg.inv(x.T @ x + ridge)
    else:
        solved = xp.linalg.inv(x @ x.T + ridge) @ x
    hat = (solved * x).sum(axis=1, keepdims=True)
    return np.asarray(chances + to_numpy((solved @ (x.T @ errors) - hat * errors) / (1 - hat)))


def doubt(logits: Array, labels: Array) -> tuple[Estimate, float]:
    """Return the mean of sum_c P_c^2 - P_y, and by how much wholly wrong labels would raise it.

    The first term is what P_y would be on average if the classifier were right about its chances.
    """
    chances, classes = softmax(logits), logits.shape[1]
    expected = (chances**2).sum(axis=1)
    excess = expected - _own(chances, labels)
    rise = (classes * expected.mean() - 1) / (classes - 1)
    return Estimate(excess.mean(), len(labels), excess.var()), float(rise)


def sure_cases(chances: Array, labels: Array) -> tuple[Array, Array]:
    """Return how many records surely belong to each class, and how many bear other labels."""
    likeliest, classes = chances.argmax(axis=1), chances.shape[1]
    sure = chances.max(axis=1) > SURE
    wrong = sure & (likeliest != labels)
    return np.bincount(likeliest, sure, classes), np.bincount(likeliest, wrong, classes)


def renaming(logits: Array, labels: Array) -> tuple[float, float]:
    """Return the z of the best renaming of whole classes over none, and the share that it moves.

    The assignment algorithm finds it. With g_j the gain in record j's log chance,
    z = sum g / sqrt(sum g^2).
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and needed only here

    held, index = np.unique(labels, return_inverse=True)
    affinity = np.zeros((len(held), logits.shape[1]))
    np.add.at(affinity, index, softmax(logits))
    renamed = linear_sum_assignment(affinity, maximize=True)[1][index]
    after, before = (np.log(_own(posterior(logits, y), y) + 0.05) for y in (renamed, labels))
    gains = after - before
    return float(gains.sum() / np.sqrt((gains**2).sum() + 1e-9)), float((renamed != labels).mean())


def shift(residuals: Values) -> float:
    """Return how far a site's whitened inputs lie from the usual, as a root mean square.

    `residuals` are measured from the classes that the inputs resemble, so labels play no part.
    What sampling would explain is taken off, with one standard error.
    """
    (count, width), mean = residuals.shape, residuals.mean(axis=0)
    chance = float(((residuals - mean) ** 2).mean()) / max(count - 1, 1)
    square = float((mean**2).mean()) - chance * (1 + np.sqrt(2 / width))
    return float(np.sqrt(max(square, 0)))


def wrong_labels(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Return each record's chance of a wrong label, and its likeliest other class.

    The records with one label are a mixture of the true classes, whose likelihoods the classifier
    gives. Expectation maximisation finds its proportions (Saerens, Latinne and Decaestecker 2002),
    so a mistake that the site makes often takes little evidence, and a rare one much.
    """
    likelihoods = softmax(logits) + 1e-9
    chances, likelier = np.zeros(len(labels)), labels.copy()
    for label in np.unique(labels):
        rows, own = labels == label, np.arange(logits.shape[1]) == label
        prior = own + 1 / len(own)  # as if one more label were right, and one were random
        mix = prior
        for _ in range(_STEPS):
            shares = mix * likelihoods[rows]
            shares /= shares.sum(axis=1, keepdims=True)
            mix = shares.sum(axis=0) + prior
        chances[rows], likelier[rows] = 1 - shares[:, label], (shares * ~own).argmax(axis=1)
    return chances, likelier


def _own(chances: Array, labels: Array) -> Array:
    return np.asarray(chances[np.arange(len(labels)), labels])


def _rows(labels: Array, chances: Array) -> Array:
    return np.asarray(labels[:, None] == np.arange(chances.shape[1]), float)
