"""Clean federations whose sites differ as real ones do. Sites that are set apart come first."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detection_data import dataset, real_table
from PIL import Image
from scipy.ndimage import gaussian_filter

from flwr_robust.harness.datasets import Inputs, Labels, to_float
from flwr_robust.harness.federation import ClientData
from flwr_robust.harness.seeds import stream

SMALLEST_SITE = 50
SITES, IMAGES = 12, 500
DIFFERING = 3


def honest(x: Inputs, y: Labels) -> ClientData:
    return ClientData(to_float(x), y, np.zeros(len(y), dtype=bool))


def real_sites(
    table: str, seed: int, data_dir: Path, smallest: int = SMALLEST_SITE
) -> list[ClientData]:
    """A table's own sites. The seed only orders their rows."""
    (x, y, sites), rng = real_table(table, data_dir), stream(seed, "rows")
    hands = [rng.permutation(np.flatnonzero(sites == site)) for site in np.unique(sites)]
    return [honest(x[hand], y[hand]) for hand in hands if len(hand) >= smallest]


def synthetic_tables(
    labels: Sequence[Labels], columns: int, separation: float, rng: np.random.Generator
) -> list[ClientData]:
    """Correlated columns in their own units, which each site shifts and scales.

    Class means lie about `separation` deviations apart. A quarter of the columns are skewed, as
    amounts are, and a quarter are flags.
    """
    means = _class_means(labels, columns, separation, rng)
    mixing = np.eye(columns) + rng.normal(0, 0.5 / np.sqrt(columns), (columns, columns))
    units, quarter = 10 ** rng.uniform(-1, 3, columns), columns // 4
    clients = []
    for y in labels:
        x = (means[y] + rng.normal(size=(len(y), columns))) @ mixing
        x = x * rng.lognormal(0, 0.1, columns) + rng.normal(0, 0.3, columns)
        x[:, :quarter] = np.exp(0.7 * x[:, :quarter])
        x *= units
        x[:, -quarter:] = x[:, -quarter:] > 0
        clients.append(honest(x, y))
    return clients


def gaussian_embeddings(
    labels: Sequence[Labels], width: int, separation: float, rng: np.random.Generator
) -> list[ClientData]:
    """Unit Gaussians around class means that lie about `separation` apart."""
    means = _class_means(labels, width, separation, rng)
    return [honest(means[y] + rng.normal(size=(len(y), width)), y) for y in labels]


def _class_means(
    labels: Sequence[Labels], width: int, separation: float, rng: np.random.Generator
) -> Inputs:
    directions = rng.normal(size=(np.concatenate(labels).max() + 1, width))
    return separation / np.sqrt(2) * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def banks(
    seed: int, _: Path, rows: int = 2000, fraud: tuple[float, float] = (0.01, 0.03)
) -> list[ClientData]:
    """Ten banks, each with a share of fraud from the given range."""
    rng = stream(seed, "banks")
    labels = [(rng.random(rows) < share).astype(np.int64) for share in rng.uniform(*fraud, 10)]
    return synthetic_tables(labels, columns=20, separation=2.5, rng=rng)


def embeddings(seed: int, _: Path) -> list[ClientData]:
    """250 clients of 100 samples in 100 classes."""
    rng = stream(seed, "embeddings")
    return gaussian_embeddings(list(rng.integers(100, size=(250, 100))), 64, 6, rng)


def image_sites(name: str, count: int, seed: int, data_dir: Path) -> list[ClientData]:
    """IID sites of 500 images."""
    data = dataset(name, data_dir)
    hands = stream(seed, name).choice(len(data.train_y), (count, IMAGES), replace=False)
    return [honest(data.train_x[hand], data.train_y[hand]) for hand in hands]


def with_usps(seed: int, data_dir: Path) -> list[ClientData]:
    usps = image_sites("usps", DIFFERING, seed, data_dir)
    return usps + image_sites("mnist", SITES - DIFFERING, seed, data_dir)


def with_vendor(seed: int, data_dir: Path) -> list[ClientData]:
    """One vendor's images are 10% darker and slightly blurred."""
    sites = image_sites("fashion-mnist", SITES, seed, data_dir)
    vendor = [honest(_bytes(0.9 * _blurred(x, 0.6)), y) for x, y, _ in sites[:DIFFERING]]
    return vendor + sites[DIFFERING:]


def with_augmenter(seed: int, data_dir: Path) -> list[ClientData]:
    first, *others = image_sites("fashion-mnist", SITES, seed, data_dir)
    return [honest(augmented(first.x, stream(seed, "augment")), first.y), *others]


def with_cameras(seed: int, data_dir: Path) -> list[ClientData]:
    rng = stream(seed, "cameras")
    sites = image_sites("cifar10", SITES, seed, data_dir)
    return [honest(_photographed(x, rng), y) for x, y, _ in sites]


def augmented(x: Inputs, rng: np.random.Generator) -> Inputs:
    """Each image shifted by up to two pixels, and mirrored half of the time."""
    height, width = x.shape[2:]
    padded = np.pad(x, ((0, 0), (0, 0), (2, 2), (2, 2)), mode="edge")
    crops = []
    for image in padded:
        top, left = rng.integers(5, size=2)
        crop = image[:, top : top + height, left : left + width]
        crops.append(crop[..., ::-1] if rng.random() < 0.5 else crop)
    return np.stack(crops)


def _photographed(x: Inputs, rng: np.random.Generator) -> Inputs:
    """All images through one random exposure, tint, blur and JPEG quality."""
    gain = rng.uniform(0.75, 1.25) * rng.uniform(0.9, 1.1, (3, 1, 1))
    exposed, quality = _bytes(gain * _blurred(x, rng.uniform(0, 0.8))), int(rng.integers(50, 96))
    images = []
    for image in exposed:
        file = io.BytesIO()
        Image.fromarray(np.moveaxis(image, 0, -1)).save(file, "JPEG", quality=quality)
        images.append(np.moveaxis(np.asarray(Image.open(file)), -1, 0))
    return np.ascontiguousarray(images)


def _blurred(x: Inputs, sigma: float) -> Inputs:
    return gaussian_filter(x, (0, 0, sigma, sigma))


def _bytes(x: Inputs) -> Inputs:
    return np.round(x.clip(0, 1) * 255).astype(np.uint8)
