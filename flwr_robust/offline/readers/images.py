"""Reading images: ImageFolder trees, and the size and colours that the clients agree on."""

import io
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, UnidentifiedImageError

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.arrays import Arrays, Origins, file_name
from flwr_robust.offline.readers.options import blaming, require_size
from flwr_robust.schema import Array

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_SIDE = 64
"""Larger images are scaled down to this."""

_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MAX_PIXELS = 80_000_000
_GLANCE = 5  # how many images are opened to find a client's usual size and colours


@dataclass(frozen=True, eq=False)
class Images:
    """`files` holds a path or the bytes of each image."""

    files: Array
    labels: Array
    origins: Origins

    def take(self, indices: Array) -> Self:
        return type(self)(self.files[indices], self.labels[indices], self.origins.take(indices))


@dataclass(frozen=True)
class Canvas:
    """The layout of images: every one is scaled to this size, in grey or in colour."""

    width: int
    height: int
    colour: bool
    notes: tuple[str, ...] = ()

    @classmethod
    def agree(cls, clients: Collection[Images], _: object) -> Self:
        """Return the median client's size and colours."""
        looks = [look for images in clients if (look := _usual_look(images)) is not None]
        width, height, colour = np.quantile(looks or [np.ones(3)], 0.5, axis=0, method="higher")
        shrink = min(1, MAX_SIDE / max(width, height))
        width, height = (max(1, round(side * shrink)) for side in (width, height))
        notes = (f"Images are scaled down to {width}x{height} pixels.",) if shrink < 1 else ()
        return cls(width, height, bool(colour), notes)

    def encode(self, images: Images) -> tuple[Arrays, list[str]]:
        """Return bytes of shape (samples, channels, height, width).

        No model can train on a damaged image, so it is left out, unless most are damaged.
        """
        shape = len(images.files), 3 if self.colour else 1, self.height, self.width
        x = np.empty(shape, dtype=np.uint8)
        faults = {}
        for sample, file in enumerate(images.files):
            try:
                with _opened(file) as image:
                    x[sample] = np.moveaxis(np.atleast_3d(np.asarray(self._fit(image))), -1, 0)
            except DataError as error:
                faults[sample] = error
        arrays = Arrays(x, images.labels, images.origins)
        if not faults:
            return arrays, []
        cause = f"the first because {faults[min(faults)]}"
        unread = f"{images.origins.take(np.array(list(faults)))}, {cause}"
        if len(faults) > len(x) / 2:
            raise DataError(f"most of its images cannot be read: {unread}")
        sound = np.delete(np.arange(len(x)), list(faults))
        return arrays.take(sound), [f"images that cannot be read are left out: {unread}"]

    def _fit(self, image: Image.Image) -> Image.Image:
        image.draft(None, (4 * self.width, 4 * self.height))  # decodes large JPEGs faster
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB" if self.colour else "L").resize((self.width, self.height))


def read_image_folder(folder: Path) -> Images:
    """Read a tree with one folder a class, as torchvision's ImageFolder does."""
    found = [
        (file, unicodedata.normalize("NFC", kind.name))
        for kind in entries(folder)
        for file in image_files(kind)
    ]
    if not found:
        raise DataError("it holds no images in folders; give each class a folder of its own")
    files, labels = zip(*found, strict=True)
    names = np.array([file_name(file.relative_to(folder).as_posix()) for file in files], object)
    origins = Origins(f"{file_name(folder.resolve())}/", names)
    return Images(np.array(files, dtype=object), np.array(labels), origins)


def image_files(folder: Path) -> Iterator[Path]:
    """Yield the images at any depth. Below the top, links to folders are not followed."""
    for entry in entries(folder):
        if entry.suffix.lower() in SUFFIXES and entry.is_file():
            yield entry
        elif not entry.is_symlink():
            yield from image_files(entry)


def entries(folder: Path) -> list[Path]:
    """Return what a folder holds, without what file managers and editors leave behind."""
    held = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in held if not entry.name.startswith((".", "~$", "__MACOSX"))]


def _usual_look(images: Images) -> Array | None:
    """Return the median width, height and colourfulness of a few readable images."""
    looks = []
    for file in images.files[:: max(1, len(images.files) // _GLANCE)]:
        with suppress(DataError), _opened(file) as image:
            looks.append((*image.size, Image.getmodebase(image.mode) != "L"))
    return np.quantile(looks, 0.5, axis=0, method="higher") if looks else None


@contextmanager
def _opened(file: Path | bytes) -> Iterator[Image.Image]:
    with blaming("it is cut short or damaged", "replace or delete it"):
        try:
            image = Image.open(file if isinstance(file, Path) else io.BytesIO(file), "r", _FORMATS)
        except UnidentifiedImageError:
            raise DataError("it is empty or not an image; replace or delete it") from None
        with image:
            require_size(image.width * image.height, _MAX_PIXELS, "pixels")
            yield image
