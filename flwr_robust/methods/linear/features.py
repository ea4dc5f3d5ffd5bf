"""Two fixed views of a sample, computed on the node's device with no training or download.

Its *content* says which class it belongs to, and changes little from one camera to the next.
Its *texture* keeps the fine detail in which a backdoor's trigger is loud. In both, values are
typically near 1 and never beyond `BOUND`.
"""

import math

import numpy as np

from flwr_robust.data.arrays import (
    Values,
    average,
    constant,
    device_of,
    library,
    linear,
    resample,
    stretch,
)
from flwr_robust.methods.linear.messages import (
    BOUND,
    GRID,
    HINGES,
    LARGEST_SIDE,
    ORIENTATIONS,
    TEXTURE_WIDTH,
    THUMBNAIL,
    is_wide,
    power_shape,
    widths,
)
from flwr_robust.schema import Array

FLOOR, CEILING = 0.03, 3.0
"""In typical pixel deviations: the least that a pixel varies, and the most that is added to it."""

_SIDE = 20
"""Gradients are taken at this coarse size, at which blur and compression hardly show."""
_CONTRAST_PRIOR = 128
"""An image's contrast is drawn towards the usual as if by this many coefficients."""


def content(inputs: Values) -> Values:
    """Return the features that the classifier reads, a row for each sample."""
    if is_wide(inputs.shape[1:]):
        return texture(inputs, None)
    rows = _columns(inputs) if inputs.ndim == 2 else _gradients(inputs)
    return _narrow(rows, widths(inputs.shape[1:])[0])


def power(images: Values) -> Values:
    """Return sums over the images of the power in each band, of pixels, and of their squares."""
    grid = power_shape(images.shape[1:])[1:]
    totals = (each.sum(axis=0) for each in (_spectrum(images) ** 2, images, images**2))
    return library(images).stack([resample(total, grid, average) for total in totals])


def texture(inputs: Values, usual_power: Values) -> Values:
    """Return each image's spectrum, whitened and scaled to the usual contrast, or a table's rows.

    Natural images are quiet at most frequencies, so whitening amplifies what does not belong.
    """
    if inputs.ndim == 2:
        return _narrow(_arcsinh(inputs), TEXTURE_WIDTH)
    spectrum = _spectrum(_amplified(inputs, *usual_power[1:]))
    spread = stretch(usual_power[0] ** 0.5, spectrum.shape[1:])
    rows = _flat(spectrum / (spread + 1e-3 * spread.mean() + 1e-12)).clip(-BOUND, BOUND)
    energy = (rows**2).sum(axis=1, keepdims=True) + _CONTRAST_PRIOR
    return _narrow(rows * ((rows.shape[1] + _CONTRAST_PRIOR) / energy) ** 0.5, TEXTURE_WIDTH)


def _amplified(images: Values, mean: Values, square: Values) -> Values:
    """Amplify faint changes where images hardly vary, as in a plain background."""
    spread = (square - mean**2).clip(min=0) ** 0.5
    typical = (spread**2).mean() ** 0.5
    gain = (typical / (spread + FLOOR * typical + 1e-12) - 1).clip(min=0)
    gain, mean = (stretch(each, images.shape[1:]) for each in (gain, mean))
    return images + (gain * (images - mean)).clip(-CEILING * typical, CEILING * typical)


def _columns(rows: Values) -> Values:
    """The columns with their tails tamed, and folded mixes for classes that no line separates."""
    rows, width = _arcsinh(rows), rows.shape[1]
    mixes = rows @ constant(_normal, width, HINGES, device=device_of(rows)) / width**0.5
    return library(rows).concatenate([rows, abs(mixes)], axis=1)


def _arcsinh(values: Values) -> Values:
    """NumPy's own is several times slower on most CPUs."""
    xp = library(values)
    return xp.copysign(xp.log(abs(values) + (values * values + 1) ** 0.5), values)


def _gradients(images: Values) -> Values:
    """Histograms of oriented gradients (Dalal and Triggs), a thumbnail, brightness and contrast."""
    small = resample(images, (_SIDE + 1, _SIDE + 1), linear)
    grey = small.mean(axis=1, keepdims=True)
    falling = grey[..., 1:, 1:] - grey[..., :-1, :-1]
    rising = grey[..., 1:, :-1] - grey[..., :-1, 1:]
    device, length = device_of(images), (falling**2 + rising**2) ** 0.5
    gradients = library(images).stack([falling, rising, length]).reshape(3, -1)
    votes = (constant(_orientations, device=device) @ gradients).clip(min=0)
    cells = votes.reshape(-1, _SIDE**2) @ constant(_cells, device=device)
    histograms = _flat(cells.reshape(ORIENTATIONS, len(images), -1).swapaxes(0, 1)) ** 0.5
    thumbnail = _flat(resample(small, (THUMBNAIL, THUMBNAIL), average))
    brightness = _flat(images).mean(axis=1, keepdims=True)
    contrast = ((_flat(images) - brightness) ** 2).mean(axis=1, keepdims=True) ** 0.5
    parts = _unit(histograms), _unit(thumbnail - brightness) / 2, brightness, contrast
    return library(images).concatenate(parts, axis=1)


def _orientations() -> Array:
    """Return the votes of a gradient's two parts and its length. Only the two orientations on
    either side of it get a positive one."""
    step = 2 * math.pi / ORIENTATIONS
    angles = np.arange(ORIENTATIONS) * step
    return np.column_stack([np.cos(angles), np.sin(angles), np.full(ORIENTATIONS, -np.cos(step))])


def _cells() -> Array:
    """Return the weight of each pixel in each cell."""
    places = (np.arange(_SIDE) + 0.5) * GRID / _SIDE - 0.5
    along_a_side = np.maximum(1 - np.abs(places[:, None] - np.arange(GRID)), 0)
    return np.kron(along_a_side, along_a_side)


def _flat(samples: Values) -> Values:
    return samples.reshape(len(samples), -1)


def _unit(rows: Values) -> Values:
    """Scale each row to a mean square of 1, unless it is all but zero."""
    lengths = (rows**2).sum(axis=1, keepdims=True) ** 0.5
    return rows / lengths.clip(min=1e-2) * math.sqrt(rows.shape[1])


def _spectrum(images: Values) -> Values:
    """The cosine transform along all three axes. Across colours it gives luma and chroma."""
    images = resample(images, [min(side, LARGEST_SIDE) for side in images.shape[2:]], average)
    colours, down, across = (
        constant(_cosines, size, device=device_of(images)) for size in images.shape[1:]
    )
    rows = (images.reshape(-1, len(across)) @ across.T).reshape(images.shape)
    planes = (down @ rows).reshape(*images.shape[:2], -1)
    return (colours @ planes).reshape(images.shape)


def _cosines(size: int) -> Array:
    steps = np.arange(size)
    cosines = np.cos(math.pi * steps[:, None] * (steps + 0.5) / size)
    return np.asarray(cosines / np.linalg.norm(cosines, axis=1, keepdims=True))


def _narrow(rows: Values, width: int) -> Values:
    """Bound the values, after adding up those beyond `width` with random signs (a count sketch)."""
    if (folds := -(-rows.shape[1] // width)) > 1:
        padding = 0 * rows[:, : folds * width - rows.shape[1]]
        padded = library(rows).concatenate([rows, padding], axis=1).reshape(-1, folds, width)
        signs = constant(_signs, folds, width, device=device_of(rows))
        rows = (padded * signs).sum(axis=1) / folds**0.5
    return rows.clip(-BOUND, BOUND)


def _normal(rows: int, columns: int) -> Array:
    """The same random matrix on every node."""
    return np.random.RandomState(0).normal(size=(rows, columns))  # a frozen stream


def _signs(rows: int, columns: int) -> Array:
    return np.asarray(np.sign(_normal(rows, columns)))
