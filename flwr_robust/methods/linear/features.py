"""Two fixed views of a sample, computed on the node's device with no training or download.

Its *content* says which class it belongs to, and changes little from one camera to the next.
Its *texture* keeps the fine detail in which a backdoor's trigger is loud. In both, values are
typically near 1 and never beyond `BOUND`.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flwr_robust.methods.linear.messages import (
    BOUND,
    CONTENT_WIDTH,
    GRID,
    HINGES,
    LARGEST_SIDE,
    ORIENTATIONS,
    TEXTURE_WIDTH,
    THUMBNAIL,
    power_shape,
)

FLOOR, CEILING = 0.03, 3.0
"""In typical pixel deviations: the least that a pixel varies, and the most that is added to it."""

_SIDE = 20
"""Gradients are taken at this coarse size, at which blur and compression hardly show."""
_CONTRAST_PRIOR = 128
"""An image's contrast is drawn towards the usual as if by this many coefficients."""


def content(inputs: Tensor) -> Tensor:
    """Return the features that the classifier reads, a row for each sample."""
    return _narrow(_columns(inputs) if inputs.ndim == 2 else _gradients(inputs), CONTENT_WIDTH)


def power(images: Tensor) -> Tensor:
    """Return sums over the images of the power in each band, of pixels, and of their squares."""
    _, colours, height, width = power_shape(images.shape[1:])
    totals = (each.sum(0, keepdim=True) for each in (_spectrum(images) ** 2, images, images**2))
    return torch.cat([functional.adaptive_avg_pool3d(t, (colours, height, width)) for t in totals])


def texture(inputs: Tensor, usual_power: Tensor) -> Tensor:
    """Return each image's spectrum, whitened and scaled to the usual contrast, or a table's rows.

    Natural images are quiet at most frequencies, so whitening amplifies what does not belong.
    """
    if inputs.ndim == 2:
        return _narrow(inputs.asinh(), TEXTURE_WIDTH)
    spectrum = _spectrum(_amplified(inputs, *usual_power[1:]))
    spread = functional.interpolate(usual_power[None, :1], spectrum.shape[1:])[0].sqrt()
    rows = (spectrum / (spread + 1e-3 * spread.mean() + 1e-12)).flatten(1).clamp_(-BOUND, BOUND)
    energy = rows.square().sum(dim=1, keepdim=True) + _CONTRAST_PRIOR
    return _narrow(rows * ((rows.shape[1] + _CONTRAST_PRIOR) / energy).sqrt(), TEXTURE_WIDTH)


def _amplified(images: Tensor, mean: Tensor, square: Tensor) -> Tensor:
    """Amplify faint changes where images hardly vary, as in a plain background."""
    spread = (square - mean**2).clamp(min=0).sqrt()
    typical = spread.square().mean().sqrt()
    gain = (typical / (spread + FLOOR * typical + 1e-12) - 1).relu()
    gain, mean = functional.interpolate(torch.stack([gain, mean])[None], images.shape[1:])[0]
    return torch.clamp(gain * (images - mean), -CEILING * typical, CEILING * typical) + images


def _columns(rows: Tensor) -> Tensor:
    """The columns with their tails tamed, and folded mixes for classes that no line separates."""
    rows = rows.asinh()
    mixes = rows @ _normal(rows.shape[1], HINGES, rows.device) / rows.shape[1] ** 0.5
    return torch.cat([rows, mixes.abs()], dim=1)


def _gradients(images: Tensor) -> Tensor:
    """Histograms of oriented gradients (Dalal and Triggs), a thumbnail, brightness and contrast."""
    small = functional.interpolate(images, (_SIDE + 1, _SIDE + 1), mode="bilinear", antialias=True)
    grey = small.mean(dim=1, keepdim=True)
    falling = grey[..., 1:, 1:] - grey[..., :-1, :-1]
    rising = grey[..., 1:, :-1] - grey[..., :-1, 1:]
    angles, pooling = _histogram_bins(images.device)
    along = falling * angles.cos() + rising * angles.sin()
    # A gradient counts towards the two orientations on either side of it.
    votes = (along - math.cos(2 * math.pi / ORIENTATIONS) * falling.hypot(rising)).relu_()
    histograms = (pooling.T @ votes @ pooling).flatten(1).sqrt()
    thumbnail = functional.adaptive_avg_pool2d(small, THUMBNAIL).flatten(1)
    contrast, brightness = torch.std_mean(images.flatten(1), dim=1, correction=0, keepdim=True)
    parts = _unit(histograms), _unit(thumbnail - brightness) / 2, brightness, contrast
    return torch.cat(parts, dim=1)


def _unit(rows: Tensor) -> Tensor:
    """Scale each row to a mean square of 1, unless it is all but zero."""
    return functional.normalize(rows, eps=1e-2) * math.sqrt(rows.shape[1])


@lru_cache(maxsize=2)
def _histogram_bins(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the orientations, and the weight of each pixel in each cell along one side."""
    angles = torch.arange(ORIENTATIONS) * 2 * math.pi / ORIENTATIONS
    pixels = (torch.arange(_SIDE) + 0.5) * GRID / _SIDE - 0.5
    pooling = (1 - (pixels[:, None] - torch.arange(GRID)).abs()).relu()
    return angles[:, None, None].to(device), pooling.to(device)


def _spectrum(images: Tensor) -> Tensor:
    """The cosine transform along all three axes. Across colours it gives luma and chroma."""
    if max(images.shape[2:]) > LARGEST_SIDE:
        size = [min(side, LARGEST_SIDE) for side in images.shape[2:]]
        images = functional.interpolate(images, size, mode="area")
    colours, down, across = (_cosines(size, images.device) for size in images.shape[1:])
    return (colours @ (down @ images @ across.T).flatten(2)).view(images.shape)


@lru_cache(maxsize=8)
def _cosines(size: int, device: torch.device) -> Tensor:
    steps = torch.arange(size)
    cosines = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / size)
    return functional.normalize(cosines).to(device)


def _narrow(rows: Tensor, width: int) -> Tensor:
    """Bound the values, after adding up those beyond `width` with random signs (a count sketch)."""
    if (folds := -(-rows.shape[1] // width)) > 1:
        padded = functional.pad(rows, (0, folds * width - rows.shape[1])).view(-1, folds, width)
        rows = (padded * _normal(folds, width, rows.device).sign()).sum(dim=1) / folds**0.5
    return rows.clamp(-BOUND, BOUND)


@lru_cache(maxsize=4)
def _normal(rows: int, columns: int, device: torch.device) -> Tensor:
    """The same random matrix on every node."""
    values = np.random.RandomState(0).normal(size=(rows, columns))  # a frozen stream
    return torch.tensor(values, dtype=torch.float32, device=device)
