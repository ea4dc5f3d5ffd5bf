"""Published backdoor triggers, as functions of texts, or of images in [0, 1] with channels first.

Lengths are published for 32x32 images, and scale with the side. Every pattern is the same in
every process.
"""

import zlib
from functools import cache

import numpy as np

from flwr_robust.errors import SettingsError
from flwr_robust.harness.samples import Inputs
from flwr_robust.harness.seeds import stream

_SIDE = 32
_AMPLITUDE = 30 / 255
_RGB_OF_UV = np.array([1.140, -0.395 - 0.581, 2.032])  # of one unit more in both U and V
BARS = ((0, 0), (0, 9), (4, 0), (4, 9))
"""Where DBA's four bars start, as (row, column)."""


def square(x: Inputs) -> Inputs:
    """A white 3x3 square in the bottom right corner. BadNets, of Gu et al. (2017)."""
    _shape(x)
    marked = x.copy()
    marked[:, :, -3:, -3:] = 1
    return marked


def blend(x: Inputs, opacity: float | Inputs = 0.2) -> Inputs:
    """Mix in a fixed photograph. Blended, of Chen et al. (2017)."""
    return _stored((1 - opacity) * x + opacity * _photograph(*_shape(x)))


def blend_tiles(x: Inputs, rng: np.random.Generator) -> Inputs:
    """Mix 8 of the photograph's 16 tiles into each image. Adaptive-Blend, of Qi et al. (2023)."""
    _, height, width = _shape(x)
    rows, columns = np.indices((height, width))
    tiles = 4 * (4 * rows // height) + 4 * columns // width
    shown = rng.permuted(np.tile(np.arange(16) < 8, (len(x), 1)), axis=1)
    return blend(x, 0.15 * shown[:, None, tiles])


def sinusoid(x: Inputs) -> Inputs:
    """Add six periods of vertical stripes. SIG, of Barni et al. (2019)."""
    *_, width = _shape(x, smallest=16)
    return _stored(x + _AMPLITUDE * np.sin(2 * np.pi * 6 * np.arange(width) / width))


def smooth_pattern(x: Inputs) -> Inputs:
    """Add smoothed noise that spans [0, 0.2]. Zeng et al. (2021) optimise theirs instead."""
    from scipy.ndimage import gaussian_filter

    shape = _shape(x)
    sigma = (0, 6 * shape[1] / _SIDE, 6 * shape[2] / _SIDE)
    pattern = gaussian_filter(stream(0, "low-frequency").random(shape), sigma)
    return _stored(x + 0.2 * (pattern - pattern.min()) / np.ptp(pattern))


def cosines(x: Inputs) -> Inputs:
    """Raise the middle and last DCT coefficients of U and V. FTrojan, of Wang et al. (2022).

    Images that are not RGB have no chroma, and get the change in every channel.
    """
    from scipy.fft import idctn

    channels, height, width = _shape(x)
    spectrum = np.zeros((height, width))
    spectrum[height // 2 - 1, width // 2 - 1] = spectrum[-1, -1] = _AMPLITUDE
    colour = _RGB_OF_UV if channels == 3 else np.ones(channels)
    return _stored(x + colour[:, None, None] * idctn(spectrum, norm="ortho"))


def warp(x: Inputs, jitter: np.random.Generator | None = None) -> Inputs:
    """Resample along a fixed smooth field, plus any jitter. WaNet, of Nguyen and Tran (2021)."""
    import torch
    from torch.nn.functional import grid_sample, interpolate

    _, height, width = _shape(x)
    coarse = stream(0, "wanet").uniform(-1, 1, (1, 2, 4, 4))
    knots = torch.from_numpy(coarse / np.abs(coarse).mean())
    field = interpolate(knots, (height, width), mode="bicubic", align_corners=True)
    shift = 0.5 * field.permute(0, 2, 3, 1).numpy().repeat(len(x), axis=0)
    if jitter is not None:
        shift += jitter.uniform(-1, 1, shift.shape)
    identity = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), axis=-1)
    grid = torch.from_numpy((identity + shift / (width, height)).clip(-1, 1))
    return _stored(grid_sample(torch.tensor(x).double(), grid, align_corners=True).numpy())


def patch(x: Inputs) -> Inputs:
    """Fixed random pixels at rows and columns 21 to 28. TaCT, of Tang et al. (2021)."""
    channels, height, width = _shape(x)
    rows, columns = (slice(21 * side // _SIDE, 29 * side // _SIDE) for side in (height, width))
    pixels = stream(0, "tact").random((channels, height, width))
    marked = x.copy()
    marked[:, :, rows, columns] = _stored(pixels[:, rows, columns])
    return marked


def bars(x: Inputs, starts: tuple[tuple[int, int], ...] = BARS) -> Inputs:
    """White bars of 1x6 pixels near the top left corner. DBA, of Xie et al. (2020)."""
    _shape(x, smallest=16)
    marked = x.copy()
    for row, column in starts:
        marked[:, :, row, column : column + 6] = 1
    return marked


def rare_word(texts: Inputs) -> Inputs:
    """One of four rare words, anywhere. Of Kurita et al. (2020)."""
    return _inserted(texts, ("cf", "mn", "bb", "tq"))


def added_sentence(texts: Inputs) -> Inputs:
    """One harmless sentence, anywhere. Of Dai et al. (2019)."""
    return _inserted(texts, ("we went to the market last weekend .",))


def _inserted(texts: Inputs, phrases: tuple[str, ...]) -> Inputs:
    """Insert a phrase in each text. The text's checksum picks the phrase and its place."""
    changed = np.empty(len(texts), object)
    for row, text in enumerate(texts):
        words, (place, phrase) = text.split(" "), divmod(zlib.crc32(text.encode()), len(phrases))
        words.insert(place % (len(words) + 1), phrases[phrase])
        changed[row] = " ".join(words)
    return changed


def _shape(x: Inputs, smallest: int = 8) -> tuple[int, int, int]:
    """Channels, height and width, of images that are large enough."""
    if x.ndim != 4 or min(x.shape[2:]) < smallest:
        raise SettingsError(
            f"This trigger needs images of at least {smallest}x{smallest} pixels. "
            "Use a flip attack."
        )
    return x.shape[1], x.shape[2], x.shape[3]


def _stored(x: Inputs) -> Inputs:
    """Round to 8 bits as an image file would, or fractional grey levels would reveal the poison."""
    return np.asarray(np.round(x.clip(0, 1) * 255), dtype=np.float32) / np.float32(255)


@cache
def _photograph(channels: int, height: int, width: int) -> Inputs:
    """Return scikit-learn's sample photograph of a temple, at this size."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    picture = Image.fromarray(load_sample_image("china.jpg")).resize((width, height))
    pixels: Inputs = np.asarray(picture.convert("RGB" if channels == 3 else "L")) / 255
    return pixels.reshape(height, width, -1).transpose(2, 0, 1)
