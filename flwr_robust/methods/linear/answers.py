"""A node's answer: sums of frozen features, which need no training or download, only a seed."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.methods.linear.messages import WIDTH, ClassSums, Summarise
from flwr_robust.privacy.noise import Noise
from flwr_robust.schema import Array

REQUESTS = (Summarise,)

Features = Callable[[Tensor], Tensor]

_FILTERS = 24
_KERNEL = 5
_COARSE_SIDE = 48
_HINGES = 128
_VALUES_AT_ONCE = 2**16
_BOUND = 2 * WIDTH**0.5


def answer(
    request: Summarise, data: NodeData, options: ClientOptions, noise: Noise | None
) -> ClassSums:
    if noise:
        raise ValueError("Summarise has no form with noise")
    schema = request.data
    counts, sums = class_sums(data.batches(schema), len(schema.labels), request.seed)
    held = np.flatnonzero(counts)
    return ClassSums(classes=held, counts=counts[held], sums=sums[held].astype(np.float32))


def class_sums(
    batches: Iterable[tuple[Tensor, Tensor]], classes: int, seed: int
) -> tuple[Array, Array]:
    """Return each class's count and sum of features. No sample adds more than 1 to a sum's norm."""
    counts, sums = np.zeros(classes, np.int64), np.zeros((classes, WIDTH))
    for inputs, labels in batches:
        features = _features(tuple(inputs.shape[1:]), seed, inputs.device)
        parts = inputs.split(max(1, _VALUES_AT_ONCE // inputs[0].numel()))
        rows = torch.cat([features(part) for part in parts])
        rows /= rows.norm(dim=1, keepdim=True).clamp(min=_BOUND)
        # A product, since `index_add_` adds in no fixed order on a GPU.
        held, index, count = labels.unique(return_inverse=True, return_counts=True)
        totals = functional.one_hot(index).T.to(rows) @ rows
        counts[held.cpu().numpy()] += count.cpu().numpy()
        sums[held.cpu().numpy()] += totals.cpu().numpy()
    return counts, sums


@lru_cache(maxsize=2)
def _features(shape: tuple[int, ...], seed: int, device: torch.device) -> Features:
    build = _table_features if len(shape) == 1 else _image_features
    return build(shape[0], np.random.default_rng(seed), device)


def _table_features(columns: int, rng: np.random.Generator, device: torch.device) -> Features:
    """Random mixes of the columns. Some are folded, to tell apart classes with equal means."""
    mix = _tensor(rng.normal(size=(columns, WIDTH)) / columns**0.5, device)
    folds = _tensor(rng.normal(scale=0.5, size=_HINGES), device)

    def features(rows: Tensor) -> Tensor:
        mixed = rows.asinh() @ mix  # tames long-tailed and rarely set columns
        return torch.cat([mixed[:, _HINGES:], (mixed[:, :_HINGES] - folds).abs()], dim=1)

    return features


def _image_features(channels: int, rng: np.random.Generator, device: torch.device) -> Features:
    """Edge and texture energy on a 4x4 grid, its peak in each quarter, and a thumbnail.

    Energies tell classes apart. Peaks catch a small patch, which averaging would dilute.
    """
    filters = _tensor(_gabor_filters(channels, rng), device)
    mix = _tensor(rng.normal(size=(16 * channels, 32)) / (16 * channels) ** 0.5, device)

    def respond(images: Tensor) -> Tensor:
        kernels = filters.to(memory_format=torch.channels_last)  # which pools far faster
        return functional.conv2d(images, kernels, padding=_KERNEL // 2).relu_()

    def features(images: Tensor) -> Tensor:
        fine = coarse = respond(images)
        height, width = images.shape[2:]
        if max(height, width) > _COARSE_SIDE:
            coarse = respond(
                functional.adaptive_avg_pool2d(images, (min(height, 32), min(width, 32)))
            )
        energies = functional.adaptive_avg_pool2d(coarse, 4).flatten(1).sqrt()
        peaks = functional.adaptive_max_pool2d(fine, 2).flatten(1).sqrt()
        thumbnail = functional.adaptive_avg_pool2d(images, 4).flatten(1) @ mix
        return torch.cat([energies, 0.5 * peaks, 0.3 * thumbnail], dim=1)

    return features


def _gabor_filters(channels: int, rng: np.random.Generator) -> Array:
    """Windowed waves, spread evenly over directions and up to the finest that pixels can show.

    Natural images have little energy at the fine end, so most triggers are conspicuous there.
    """
    turn = np.arange(_FILTERS)
    frequency = 0.5 + 3.8 * (turn + rng.random()) / _FILTERS
    angle = np.pi * (0.618 * turn + rng.random())
    phase = rng.uniform(0, 2 * np.pi, _FILTERS)
    row, column = np.indices((_KERNEL, _KERNEL))[..., None] - _KERNEL // 2
    waves = np.cos(frequency * (np.cos(angle) * row + np.sin(angle) * column) + phase)
    waves *= np.exp(-(row**2 + column**2) / 3)
    waves -= waves.mean(axis=(0, 1))
    colours = np.where(turn % 3, 1.0, rng.normal(size=(channels, _FILTERS)))  # two in three grey
    filters = np.einsum("hwf,cf->fchw", waves, colours)
    return np.asarray(filters / np.sqrt(np.sum(filters**2, axis=(1, 2, 3), keepdims=True)))


def _tensor(values: Array, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)
