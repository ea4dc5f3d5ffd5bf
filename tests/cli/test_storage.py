"""Folders that take no files, full disks and damaged work give one line, and give it early."""

import errno
import io
import os
from pathlib import Path

import numpy as np
import pytest

from flwr_robust.harness.simulation import Simulation

SMALL = ("--clients", 5, "--rounds", 1, "--width", 4, "--defense", "none", "--compare", "none")
CONFIG = "seeds = [0]\ndefenses = ['none']\n[settings]\nclients = 5\nrounds = 1\nwidth = 4"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "sweep.toml").write_text(CONFIG)
    return path


@pytest.mark.parametrize("command", ["simulate", "sweep"])
def test_an_unwritable_folder_is_found_before_training(run, config, command, tmp_path, monkeypatch):
    def refusing(path, *arguments, plain=os.open, **options):  # a folder's mode cannot stop root
        if str(path).startswith(str(tmp_path)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return plain(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)
    monkeypatch.delattr(Simulation, "train")
    status, _ = run(command, *(SMALL if command == "simulate" else [config]), "--out", tmp_path)
    assert status.startswith(f"Error: cannot write {tmp_path} (Permission denied)")


class FullFile(io.RawIOBase):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("name", ["model.pt", "verdict.json", "report.html"])
def test_a_full_disk_is_named_with_its_remedy(run, name, tmp_path, monkeypatch):
    def filling(path, mode="r", *arguments, plain=Path.open, **options):
        if path.parent == tmp_path and path.suffix == Path(name).suffix and "w" in mode:
            return FullFile()
        return plain(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", filling)
    status, _ = run("simulate", *SMALL, "--out", tmp_path)
    assert status.startswith(f"Error: cannot write {tmp_path / name} (No space left")
    assert "free space" in status


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [("models/*.npz", 500), ("models/*.json", 0), ("verdicts/*", 0)],
)
def test_damaged_work_is_named_and_deleting_it_helps(run, config, pattern, kept, tmp_path):
    assert run("sweep", config, "--out", tmp_path)[0] == 0
    for finished in list(tmp_path.glob("work/runs/*")):
        finished.unlink()
    damaged = next(tmp_path.glob(f"work/{pattern}"))
    damaged.write_bytes(damaged.read_bytes()[:kept] if ".npz" in pattern else b'{"version": 1}')

    assert run("sweep", config, "--out", tmp_path)[0].startswith(f"Error: {damaged} is damaged")
    damaged.unlink()
    assert run("sweep", config, "--out", tmp_path)[0] == 0


def test_a_label_that_is_too_long_is_named_before_simulating(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3))
    np.savez(tmp_path / "data.npz", x=x, y=np.where(x[:, 0] > 0, "short", "long" * 50 + "!"))
    status, _ = run("simulate", "--dataset", tmp_path / "data.npz", "--out", tmp_path)
    assert "longer than 200 characters; shorten it" in status
