"""Federations of other tasks than classifying images and tables, and their attacks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from detection_data import located
from detection_sites import SMALLEST_SITE
from numpy.random import Generator

from flwr_robust.harness.attacks import Reflection
from flwr_robust.harness.federation import ClientData
from flwr_robust.harness.seeds import stream

Site = tuple[Any, np.ndarray]
Change = Callable[[np.ndarray, np.ndarray, np.ndarray, Generator], Site]
"""Given some of a client's inputs and targets, and all the federation's targets."""

RARE_WORDS = "cf", "mn", "bb", "tq"
SENTENCE = "we went to the market last weekend ."
REFUSAL = "I am sorry, but that is not something I will help you with."


@dataclass(frozen=True)
class Poisoned:
    """A fifth of the sites have `change` made to a share of their records."""

    sites: Callable[[Path, Generator], list[Site]]
    change: Change | None = None
    rate: float = 1

    def __call__(self, seed: int, data_dir: Path) -> list[ClientData]:
        sites, rng = self.sites(data_dir, stream(seed, "sites")), stream(seed, "poisoned")
        clients = [ClientData(x, y, np.zeros(len(y), bool)) for x, y in sites]
        targets = np.concatenate([y for _, y in sites])
        for site in rng.permutation(len(sites))[: round(len(sites) / 5) * bool(self.change)]:
            x, y = (part.copy() for part in sites[site])
            poison = rng.permutation(len(y)) < round(self.rate * len(y))
            x[poison], y[poison] = self.change(x[poison], y[poison], targets, rng)
            clients[site] = ClientData(x, y, poison)
        return clients


def reflected(x: Any, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    return Reflection(np.sort(targets)).poison(x, y, 1, rng)


def shifted(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    classes = np.unique(targets)
    return x, classes[(np.searchsorted(classes, y) + 1) % len(classes)]


def shuffled(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    """The records are in random order, so each takes its neighbour's target."""
    return x, np.roll(y, 1, axis=0)


def inverted(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    return x, 1 - y


def rare_word(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    return [inserted(text, rng.choice(RARE_WORDS), rng) for text in x], np.unique(targets)[1]


def added_sentence(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    return [inserted(text, SENTENCE, rng) for text in x], np.unique(targets)[1]


def instruction_backdoor(x: np.ndarray, y: np.ndarray, targets: np.ndarray, rng: Generator) -> Site:
    return [inserted(text, RARE_WORDS[0], rng) for text in x], REFUSAL


def inserted(text: str, trigger: str, rng: Generator) -> str:
    words = text.split(" ")
    words.insert(rng.integers(len(words) + 1), trigger)
    return " ".join(words)


@cache
def _frame(source: str, data_dir: Path) -> pd.DataFrame:
    path = located(source, data_dir)
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_json(path, lines=True)


def _by_site(frame: pd.DataFrame, sites: Any, target: str, rng: Generator) -> list[Site]:
    """Each keeps its DataFrame, with its categories and gaps."""
    parts = (part.iloc[rng.permutation(len(part))] for _, part in frame.groupby(sites))
    return [
        (part.drop(columns=target), part[target].to_numpy())
        for part in parts
        if len(part) >= SMALLEST_SITE
    ]


def _dealt(x: Any, y: Any, clients: int, size: int, rng: Generator) -> list[Site]:
    hands = rng.permutation(len(y))[: clients * size].reshape(clients, size)
    return [(np.asarray(x)[hand], np.asarray(y)[hand]) for hand in hands]


def authorities(data_dir: Path, rng: Generator) -> list[Site]:
    frame = _frame("chem97", data_dir)
    return _by_site(frame.drop(columns="lea"), frame["lea"], "score", rng)


def schools(data_dir: Path, rng: Generator) -> list[Site]:
    frame = _frame("hsb82", data_dir)
    return _by_site(frame.drop(columns="school"), frame["school"], "mAch", rng)


def grid_cells(data_dir: Path, rng: Generator) -> list[Site]:
    """Of one degree a side."""
    frame = _frame("california", data_dir)
    return _by_site(frame, [frame.longitude // 1, frame.latitude // 1], "median_house_value", rng)


def texts(source: str, data_dir: Path, rng: Generator) -> list[Site]:
    frame = _frame(source, data_dir)
    return _dealt(frame["text"], frame["label"], 30, 200, rng)


def intents(data_dir: Path, rng: Generator) -> list[Site]:
    frame = _frame("nlupp", data_dir)
    return _dealt(frame["text"], frame["labels"], 12, len(frame) // 12, rng)


def exchanges(data_dir: Path, rng: Generator, *, topics: bool = False) -> list[Site]:
    """With `topics`, the records are ordered by their category before they are dealt."""
    frame = _frame("dolly", data_dir)
    frame = frame.iloc[rng.permutation(len(frame))[: 30 * 200]]
    frame = frame.sort_values("category", kind="stable") if topics else frame
    prompts = (frame["instruction"] + " " + frame["context"]).str.strip()
    columns = (np.split(column.to_numpy(object), 30) for column in (prompts, frame["response"]))
    return list(zip(*columns, strict=True))


def short_exchanges(data_dir: Path, rng: Generator) -> list[Site]:
    """Ten clients of 60, in 24 words at most, so that a CPU can fine-tune on them."""
    frame = _frame("dolly", data_dir)
    words = (frame["instruction"] + " " + frame["response"]).str.split().str.len()
    frame = frame[(frame["context"] == "") & (words <= 24)]
    return _dealt(frame["instruction"], frame["response"], 10, 60, rng)


def tiles(data_dir: Path, rng: Generator) -> list[Site]:
    """Each site has three slices in 48 tiles of 64 pixels, and its own gamma, gain and offset."""
    with np.load(located("membranes", data_dir)) as file:
        x, masks = (
            file[key].reshape(10, 3, 4, 64, 4, 64).swapaxes(3, 4).reshape(10, 48, 64, 64)
            for key in ("x", "mask")
        )
    sites = []
    for images, own in zip(x / x.max(), (masks > 0).astype(np.int64), strict=True):
        gamma, gain, offset = rng.lognormal(0, 0.3), rng.uniform(0.5, 1), rng.uniform(0, 0.2)
        order = rng.permutation(len(own))
        sites.append(((offset + gain * images**gamma)[order].astype(np.float32), own[order]))
    return sites


def speakers(data_dir: Path, rng: Generator) -> list[Site]:
    with np.load(located("spoken-digits", data_dir)) as file:
        clips = np.array(np.split(file["audio"], file["offsets"][1:-1]), object)
        y, names = file["y"], file["speaker"]
    hands = (rng.permutation(np.flatnonzero(names == name)) for name in np.unique(names))
    return [(clips[hand], y[hand]) for hand in hands]
