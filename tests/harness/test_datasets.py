"""Loading data sets, with no download."""

import os
from struct import pack
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import MNIST

from flwr_robust.errors import DataError
from flwr_robust.harness.datasets import load_dataset


def test_the_digits_table_is_digits_in_wildly_different_units():
    images, table = load_dataset("digits"), load_dataset("digits-table")
    spreads = table.train_x.std(axis=0)[images.train_x.std(axis=0).ravel() > 0]
    assert spreads.max() / spreads.min() > 1e6
    assert np.corrcoef(table.train_x[:, 20], images.train_x[:, 0, 2, 4])[0, 1] > 0.999


def test_cifar10_is_read_from_image_folders(tmp_path):
    for split in ("train", "test"):
        for name, colour in (("cat", "red"), ("dog", "blue")):
            (folder := tmp_path / "cifar10-jpeg" / split / name).mkdir(parents=True)
            Image.new("RGB", (32, 32), colour).save(folder / "0.png")
    dataset = load_dataset("cifar10", tmp_path)
    assert dataset.train_x[:, :, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]
    assert dataset.test_y.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10"])
def test_a_failed_download_says_how_to_supply_the_files(name, tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise URLError("no network")

    monkeypatch.setattr("torchvision.datasets.utils.download_url", offline)
    with pytest.raises(DataError, match="--data-dir"):
        load_dataset(name, tmp_path)


def test_idx_files_are_read_as_torchvision_reads_them(tmp_path):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    pixels = np.random.default_rng(0).bytes(3 * 28 * 28)
    for prefix in ("train", "t10k"):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(pack(">4i", 2051, 3, 28, 28) + pixels)
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(pack(">2i3b", 2049, 3, 5, 0, 4))
    ours, theirs = load_dataset("mnist", tmp_path), MNIST(tmp_path)
    assert np.array_equal(ours.train_x[:, 0], theirs.data)
    assert ours.train_y.tolist() == theirs.targets.tolist()


def test_fractional_targets_are_for_regression(tmp_path):
    np.savez(tmp_path / "prices.npz", x=np.ones((200, 3)), y=np.linspace(0, 1, 200))
    assert load_dataset(str(tmp_path / "prices.npz")).target_units[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.skipif("FLWR_ROBUST_DATA" not in os.environ, reason="needs the real data sets")
def test_mnist_has_539_writers():
    dataset = load_dataset("writers", os.environ["FLWR_ROBUST_DATA"])
    _, sizes = np.unique(dataset.writers, return_counts=True)
    assert (len(sizes), sizes.min(), sizes.max()) == (539, 19, 131)
