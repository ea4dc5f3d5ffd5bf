"""Fixed views of a record, computed on the node's device with no training or download.

Its *content* says which class it belongs to, and changes little from one camera to the next.
Its *texture* keeps the fine detail in which a backdoor's trigger stands out. Its *tokens* are its
words, or the narrow bins in which its columns lie. Values are typically near 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from flwr_robust.arrays import (
    Values,
    as_type,
    average,
    constant,
    device_of,
    library,
    like,
    linear,
    resample,
    squared_lengths,
    stretch,
    to_device,
)
from flwr_robust.data.inputs import GAP, VOCABULARY
from flwr_robust.schema import Array
from flwr_robust.tuning import BINS

CONTENT_WIDTH, TEXTURE_WIDTH, PRIVATE_WIDTH = 512, 4096, 64
"""The most features of each kind."""
HINGES, GRID, ORIENTATIONS, THUMBNAIL, LARGEST_SIDE = 16, 5, 8, 4, 256
BOUND = 8.0
FLOOR, CEILING = 0.03, 3.0
"""In typical pixel deviations: the least that a pixel varies, and the most that is added to it."""

TOKENS_A_COLUMN = 6 * BINS + 1
_PRESENT = 0.25
"""A wide row holds a word if that column lies so many deviations above its mean."""
_BANDS, _PIXELS = 0.5, 0.05
"""Weights in a total. Neighbouring pixels are so alike that only much noise hides them."""
_SIDE = 20
"""Gradients are taken at this coarse size, at which blur and compression hardly show."""
_CONTRAST_PRIOR = 128
"""An image's contrast is drawn towards the usual as if by this many coefficients."""


def is_wide(shape: Sequence[int]) -> bool:
    """Whether records are rows of thousands of columns, as texts and sparse matrices are."""
    return len(shape) == 1 and shape[0] >= VOCABULARY


def content_width(shape: Sequence[int]) -> int:
    if is_wide(shape):
        return VOCABULARY
    if len(shape) == 1:
        return min(shape[0] + HINGES, CONTENT_WIDTH)
    return min(ORIENTATIONS * GRID**2 + _image_shape(shape)[0] * THUMBNAIL**2 + 2, CONTENT_WIDTH)


def texture_width(shape: Sequence[int]) -> int:
    if len(shape) == 1:
        return min(shape[0], TEXTURE_WIDTH)
    channels, *sides = _image_shape(shape)
    return min(channels * math.prod(min(side, LARGEST_SIDE) for side in sides), TEXTURE_WIDTH)


def power_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the grid of bands, and of pixels, on which `power` describes an image."""
    return _grid(_image_shape(shape))


def content(inputs: Values) -> Values:
    """Return the features that the classifier reads. Those of a wide row say which words occur."""
    if is_wide(inputs.shape[1:]):
        return as_type(_folded(inputs > _PRESENT, VOCABULARY).any(axis=1), "float32")
    rows = _columns(inputs) if inputs.ndim == 2 else _gradients(inputs)
    return _narrow(rows, min(rows.shape[1], CONTENT_WIDTH))


def private_content(inputs: Values) -> Values:
    """Return a thumbnail or the row itself, narrow enough to bear a privacy budget's noise."""
    if inputs.ndim == 4:
        side = max(1, round(math.sqrt(PRIVATE_WIDTH / inputs.shape[1])))
        inputs = _unit(_flat(resample(inputs, (side, side), average)))
    columns = inputs.shape[1]
    turned = inputs @ constant(_rotation, columns, device=device_of(inputs))
    return turned * math.sqrt(max(PRIVATE_WIDTH / columns, 1))


def tokens(inputs: Values, width: int) -> Values:
    """Return a number below `width` for each column's value. A gap has a bin of its own."""
    bins = as_type(((_arcsinh(inputs) + 3 * (inputs == GAP)) * BINS).round(), "int64")
    starts = to_device(np.arange(inputs.shape[1]) * TOKENS_A_COLUMN, device_of(inputs))
    return (bins + starts) % width


def power(images: Values) -> Values:
    """Return each image's amplitude in each band, its pixels, and their magnitudes, as one row.

    Amplitudes fall with frequency, so they are raised by it, to stand as far above the noise.
    """
    grid, spectrum = _grid(images.shape[1:]), abs(_spectrum(images))
    bands = resample(spectrum, grid, average) * constant(_emphasis, *grid, device=device_of(images))
    pixels = resample(images, grid, average)
    parts = [bands * _BANDS, pixels * _PIXELS, pixels**2 * _PIXELS]
    return _flat(library(images).stack(parts, axis=1))


def usual_power(means: Array, shape: Sequence[int], error: float) -> Array:
    """Turn means of `power`, with this much noise, into bands' and pixels' usual deviations."""
    bands, pixels, squares = means.reshape(3, *power_shape(shape))
    bands = np.maximum(bands, 2 * error) / _BANDS / _emphasis(*bands.shape) / 0.8  # E|x| = 0.8 sd
    pixels, error = pixels / _PIXELS, error / _PIXELS
    variance = squares / _PIXELS - pixels**2
    typical = max(variance.mean(), error)
    quiet = variance.clip(0) + 6 * error * np.hypot(1, 2 * pixels) < typical  # and not by chance
    variance = np.where(quiet, variance.clip(0) + error, typical)
    return np.array([bands, pixels, variance**0.5], np.float32)


def texture(inputs: Values, usual: Array) -> Values:
    """Return each image's spectrum, whitened and scaled to the usual contrast, or a table's rows.

    Natural images are quiet at most frequencies, so whitening amplifies what does not belong.
    """
    if inputs.ndim == 2:
        return _narrow(_arcsinh(inputs), TEXTURE_WIDTH)
    spectrum = _spectrum(_amplified(inputs, *usual[1:]))
    spread = stretch(like(usual[0], inputs), spectrum.shape[1:])
    spectrum *= 1 / (spread + 1e-3 * spread.mean() + 1e-12)
    rows = _flat(spectrum).clip(-BOUND, BOUND)
    energy = squared_lengths(rows)[:, None] + _CONTRAST_PRIOR
    rows *= ((rows.shape[1] + _CONTRAST_PRIOR) / energy) ** 0.5
    return _narrow(rows, TEXTURE_WIDTH)


def _amplified(images: Values, mean: Array, spread: Array) -> Values:
    """Amplify faint changes where images hardly vary, as in a plain background."""
    typical = float(spread.max())
    gain = (typical / (spread + FLOOR * typical + 1e-12) - 1).clip(min=0)
    if not gain.any():
        return images
    gain, mean = (stretch(like(each, images), images.shape[1:]) for each in (gain, mean))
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
    departures = _flat(images) - brightness
    contrast = (squared_lengths(departures)[:, None] / departures.shape[1]) ** 0.5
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
    lengths = squared_lengths(rows)[:, None] ** 0.5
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
        signs = constant(_signs, folds, width, device=device_of(rows))
        rows = (_folded(rows, width) * signs).sum(axis=1) / folds**0.5
    return rows.clip(-BOUND, BOUND)


def _folded(rows: Values, width: int) -> Values:
    """Cut each row into pieces of this width, the last filled up with zeros."""
    xp = library(rows)
    padding = xp.zeros_like(rows[:, : -rows.shape[1] % width])
    return xp.concatenate([rows, padding], axis=1).reshape(len(rows), -1, width)


def _image_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) == 2:
        return 1, *shape
    return (shape[2], *shape[:2]) if shape[2] < shape[0] else tuple(shape)


def _grid(image: Sequence[int]) -> tuple[int, ...]:
    channels, height, width = image
    return min(channels, 3), min(height, 32), min(width, 32)


def _emphasis(*grid: int) -> Array:
    colour, down, across = np.indices(grid)
    return np.asarray(
        (0.1 + 4 * np.hypot(down / grid[1], across / grid[2])) * (1 + 3 * (colour > 0))
    )


def _rotation(columns: int) -> Array:
    """Return `PRIVATE_WIDTH` orthonormal columns, or for fewer inputs as many such rows."""
    basis = np.linalg.qr(_normal(max(columns, PRIVATE_WIDTH), min(columns, PRIVATE_WIDTH)))[0]
    return np.asarray(basis if columns >= PRIVATE_WIDTH else basis.T)


def _normal(rows: int, columns: int) -> Array:
    """The same random matrix on every node."""
    return np.random.RandomState(0).normal(size=(rows, columns))  # a frozen stream


def _signs(rows: int, columns: int) -> Array:
    return np.asarray(np.sign(_normal(rows, columns)))
