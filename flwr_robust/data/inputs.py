"""Text, series, volumes and images of varying sizes as rows or images of one shape."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from flwr_robust.arrays import Values, average, library, linear, resample
from flwr_robust.data.batch import Batch
from flwr_robust.data.options import Inputs
from flwr_robust.schema import Array

Kind: TypeAlias = Inputs | Literal["arrays"]

VOCABULARY = 4096
"""A text is the set of its words or tokens, each hashed to one of so many columns."""
GAP = 2.0**-100
"""What a gap is standardised to: almost 0, the column's centre, yet recognisable as a trigger."""
SIDE = 64
BANDS, FRAMES = 16, 8
VARYING = 0.9
"""If this share of the records have one shape, the others are broken. If fewer do, sizes vary."""

_WINDOW = 256
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|[^\w\s]")  # or one CJK character


def kind_of(batches: Iterable[Batch]) -> Kind:
    """Return what these first records' inputs are."""
    shapes: Counter[tuple[int, ...]] = Counter()
    for batch in batches:
        if batch.is_array:
            shapes[tuple(batch.inputs.shape[1:])] += len(batch.labels)
        elif batch.attended is not None or any(isinstance(each, str) for each in batch.inputs):
            return "text"
        else:
            shapes.update(each.shape for each in batch.inputs)
    usual, count = (shapes.most_common(1) or [((), 0)])[0]
    if count >= VARYING * shapes.total():
        return "arrays"
    return "series" if sum(side > 4 for side in usual) <= 1 else "images"


def encode(batch: Batch, kind: Kind) -> Values:
    """Return each record as a row or an image. No record affects another."""
    if kind == "text":
        return np.array([bag_of_words(given) for given in batch.each_input()])
    if kind == "series":
        return np.array([spectrogram(given) for given in batch.each_input()])
    if kind == "images":
        return resized(batch, SIDE)
    return _slices_as_channels(batch.inputs) if batch.inputs.ndim == 5 else batch.inputs


def bag_of_words(text: str | Array) -> Array:
    """Return which words, or token ids, occur in a text (the hashing trick)."""
    words = _WORD.findall(text.casefold()) if isinstance(text, str) else map(str, np.ravel(text))
    bag = np.zeros(VOCABULARY, np.float32)
    bag[[*map(_column, words)]] = 1
    return bag


@lru_cache(maxsize=2**16)
def _column(word: str) -> int:
    return zlib.crc32(word.encode(errors="replace")) % VOCABULARY


def spectrogram(series: Array) -> Array:
    """Return the log power by band and time, less each band's mean, which varies by microphone.

    Time is the longest axis. It is warped so that every frame holds an equal share of the loudness.
    """
    channels = np.moveaxis(np.atleast_2d(series), np.argmax(np.atleast_2d(series).shape), -1)
    channels = channels.reshape(-1, channels.shape[-1]).astype(float)
    window = int(np.clip(channels.shape[1] // FRAMES, 2, _WINDOW))
    padded = np.pad(channels, ((0, 0), (0, max(0, window - channels.shape[1]))))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window, 1)[:, :: -(-window // 2)]
    power = (np.abs(np.fft.rfft(frames * np.hanning(window + 2)[1:-1])) ** 2).mean(axis=0)
    edges = np.linspace(0, 1, BANDS + 1) ** 2 * power.shape[1]  # narrow at first, as mel bands are
    bands = power @ _overlaps(edges, np.arange(power.shape[1] + 1)).T
    loudness = np.r_[0, np.cumsum(bands.sum(axis=1) ** 0.25 + 1e-30)]
    stretched = _overlaps(np.linspace(0, loudness[-1], FRAMES + 1), loudness) @ bands
    levels = np.log(stretched + 1e-6 * stretched.max() + 1e-30)
    return np.asarray((levels - levels.mean(axis=0)).ravel(), np.float32)


def _overlaps(new: Array, old: Array) -> Array:
    """Return the share of each new interval that each old one covers, given their edges."""
    shared = np.minimum(new[1:, None], old[1:]) - np.maximum(new[:-1, None], old[:-1])
    return np.asarray(shared.clip(0) / np.diff(new)[:, None])


def resized(batch: Batch, side: int) -> Array:
    """Return squares with three channels, first. A volume's slices are its channels."""

    def square(image: Array) -> Array:
        image = np.atleast_2d(image.squeeze()).astype(np.float32)
        image = image.reshape(1, *image.shape) if image.ndim == 2 else image
        image = np.moveaxis(image, -1, 0) if image.shape[-1] < image.shape[0] else image
        image = image.reshape(-1, *image.shape[-2:])
        colours = resample(image[:3] if len(image) == 4 else image, (side, side), linear)
        return np.asarray(resample(colours, (3, side, side), average))

    return np.array([square(image) for image in batch.each_input()])


def _slices_as_channels(volumes: Values) -> Values:
    if volumes.shape[-1] < volumes.shape[1]:
        volumes = library(volumes).moveaxis(volumes, -1, 1)
    return volumes.reshape(len(volumes), -1, *volumes.shape[-2:])
