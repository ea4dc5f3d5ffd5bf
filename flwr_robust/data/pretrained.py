"""A pretrained image model as `features`, by its name or its folder."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flwr_robust.arrays import mean_state
from flwr_robust.data.embedding_cache import EmbeddingCache
from flwr_robust.data.model_files import (
    EXAMPLE,
    FILES,
    PREPROCESSOR,
    WEIGHTS,
    digest_of,
    find_model,
    from_transformers,
    is_text_model,
    library_of,
    read_json,
)
from flwr_robust.data.text_encoder import TextEncoder
from flwr_robust.errors import SettingsError, SetupError, explain

RECIPE = 1
"""The version of the preprocessing, which is part of the digest. Raise it with any change."""
SMALLEST_SIDE = 96
"""Small images are enlarged only to this, at a fifth of the cost of the usual 224 pixels."""
_USUAL_SIDE = 224
_USUAL_STRIDE = 32
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_AT_ONCE = 32  # images in one forward pass, to bound the memory


def load_pretrained(name: str) -> nn.Module:
    """Return the model of images or of text that has this name, or is in this folder."""
    folder = find_model(name)
    files = [path.stat() for name in FILES if (path := folder / name).exists()]
    return _loaded(folder, tuple((file.st_size, file.st_mtime_ns) for file in files))


@lru_cache(maxsize=4)
def _loaded(folder: Path, stamps: object) -> nn.Module:
    """Load a model once in each process. `stamps` is in the cache's key, so new files reload it."""
    return TextEncoder(folder) if is_text_model(folder) else Pretrained(folder)


def check_features(name: str, shape: Sequence[int] | None) -> None:
    """Fail early if the model cannot embed samples of this shape. None stands for text."""
    if shape is None:
        if not isinstance(encoder := load_pretrained(name), TextEncoder):
            raise SettingsError("These features take images. Drop them, or name a text model.")
        encoder(encoder.tokenize_texts(["text"]))
        return
    blank = torch.zeros(1, *shape)
    _channels_first(blank)
    load_pretrained(name)(blank)


@dataclass(frozen=True)
class _Backbone:
    """What differs between libraries. `run` takes normalised images, and returns a row each."""

    model: nn.Module
    run: Callable[[Tensor], Tensor]
    mean: Sequence[float]
    deviation: Sequence[float]
    side: int
    """The side, in pixels, of the images that it was trained on."""
    stride: int
    """A side must be a multiple of this, or the model would miss an image's edge."""


class Pretrained(nn.Module):
    """Embeds each image on its own. The model is built only once the cache lacks a batch."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self.digest = digest_of(folder, RECIPE)
        self._cache = EmbeddingCache(self.digest)
        self._sides: dict[int, int] = {}

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self._cache.get(_channels_first(images), self._embed)

    def _embed(self, images: Tensor) -> Tensor:
        backbone = self._backbone
        backbone.model.to(images.device)
        side = self._side(max(images.shape[2:]), images.device)
        parts = (_normalised(part, side, backbone) for part in images.split(_AT_ONCE))
        return torch.cat([backbone.run(part) for part in parts])

    def _side(self, longest: int, device: torch.device) -> int:
        """Return the side nearest the images' own that the model takes."""
        backbone = self._backbone
        side = round(max(longest, SMALLEST_SIDE) / backbone.stride) * backbone.stride
        if side >= backbone.side:
            return backbone.side
        if side not in self._sides:
            try:
                backbone.run(torch.zeros(1, len(backbone.mean), side, side, device=device))
                self._sides[side] = side
            except torch.cuda.OutOfMemoryError:
                raise
            except (AssertionError, RuntimeError, ValueError):  # it takes only its own size
                self._sides[side] = backbone.side
        return self._sides[side]

    @cached_property
    def _backbone(self) -> _Backbone:
        build = _from_timm if library_of(self._folder) == "timm" else _from_transformers
        try:
            with torch.random.fork_rng(devices=[]):  # building draws initial weights
                backbone = build(self._folder)
        except Exception as error:  # the libraries raise many types
            raise SettingsError(
                f"Cannot load the features ({explain(error)[:120]}). Name an image model that "
                f"needs no code of its own, such as {EXAMPLE}."
            ) from error
        backbone.model.float().eval()
        return backbone


def _channels_first(images: Tensor) -> Tensor:
    """Return (samples, 1 or 3, height, width), without an alpha channel."""
    shape = tuple(images.shape[1:])
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and (shape[0] not in (1, 3, 4) or shape[2] < shape[0]):
        images = images.permute(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3, 4):
        kind = "a table's rows" if len(shape) == 1 else f"of shape {shape}"
        raise SetupError(
            f"Pretrained features take grey or colour images, but these samples are {kind}. "
            "Drop the features, or give each sample the shape of an image."
        )
    return images[:, :3]


def _normalised(images: Tensor, side: int, backbone: _Backbone) -> Tensor:
    """Stretch each image over [0, 1], so that units do not matter, and fit it to the model."""
    images = images.float().contiguous()
    images = images - images.amin(dim=(1, 2, 3), keepdim=True)
    images = images / images.amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)
    if len(backbone.mean) == 1:
        images = images.mean(dim=1, keepdim=True)
    shrinks = max(images.shape[2:]) > side
    images = interpolate(images, (side, side), mode="bilinear", antialias=shrinks)
    mean, deviation = (
        images.new_tensor(values)[:, None, None] for values in (backbone.mean, backbone.deviation)
    )
    return (images - mean) / deviation  # which also repeats a grey channel


def _from_timm(folder: Path) -> _Backbone:
    import timm
    from safetensors.torch import load_file

    # Left to find the weights itself, timm 1.0.16 would unpickle any checkpoint in the folder.
    weights = {"source": "", "state_dict": load_file(folder / WEIGHTS)}
    create: Callable[..., Any] = partial(
        timm.create_model,
        f"local-dir:{folder}",
        pretrained=True,
        pretrained_cfg_overlay=weights,
        num_classes=0,
    )
    try:
        model = create(dynamic_img_size=True)
    except TypeError:  # only vision transformers have that option
        model = create()
    config = model.pretrained_cfg
    stride = _USUAL_STRIDE
    if getattr(model, "dynamic_img_size", False):
        stride = model.patch_embed.patch_size[0]
    return _Backbone(model, model, config["mean"], config["std"], config["input_size"][-1], stride)


def _from_transformers(folder: Path) -> _Backbone:
    model = from_transformers(folder)
    model = getattr(model, "vision_model", model)  # the image half of a model such as CLIP
    accepted = inspect.signature(model.forward).parameters
    if "pixel_values" not in accepted:
        raise ValueError("it does not take images")
    options = dict.fromkeys(accepted.keys() & {"interpolate_pos_encoding"}, True)
    config = model.config
    with suppress(AttributeError):
        config.mask_ratio *= 0  # a masked autoencoder would hide random patches

    def run(images: Tensor) -> Tensor:
        rows: Tensor = mean_state(model(pixel_values=images, **options).last_hidden_state, None)
        return rows

    def number(name: str, default: int) -> int:
        return value if isinstance(value := getattr(config, name, None), int) else default

    given = read_json(folder / PREPROCESSOR) if (folder / PREPROCESSOR).exists() else {}
    channels = number("num_channels", 3)
    mean, deviation = (
        torch.tensor(given.get(key) or usual).flatten()[:channels].expand(channels).tolist()
        for key, usual in zip(("image_mean", "image_std"), _IMAGENET, strict=True)
    )
    side, stride = number("image_size", _USUAL_SIDE), number("patch_size", _USUAL_STRIDE)
    return _Backbone(model, run, mean, deviation, side, stride)
