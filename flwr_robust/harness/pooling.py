"""The user's data as a data set to simulate on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from flwr_robust.data.tables import without_codes
from flwr_robust.errors import DataError
from flwr_robust.harness.samples import MAX_CLASSES, Dataset, Inputs, Labels, hold_out
from flwr_robust.labels import ordered
from flwr_robust.offline.readers.arrays import Arrays
from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.schema import MAX_LABEL_LENGTH, check_classes

_TEST_EVERY = 6


def pool(clients: ClientFiles) -> Dataset:
    """Join the usable clients' data. Without a test set, hold out a sixth of each client's."""
    parts, test = list(clients.data.values()), clients.test
    if not parts[0].is_text and parts[0].x.ndim == 2:
        fill = _gap_filler(parts)
        parts, test = [*map(fill, parts)], test and fill(test)
    everything = [*parts, test] if test else parts
    if clients.task not in (None, "classification", "regression"):
        raise DataError(f"Simulations train no model for {clients.task}. Use `screen`.")
    units = _units(parts) if clients.task == "regression" else None
    classes = None if units else _classes(everything)
    if test and (
        test.x.shape[1:] != parts[0].x.shape[1:] or not (test.is_text or np.isfinite(test.x).all())
    ):
        raise DataError("The test samples must be finite, and shaped like the training samples.")
    number = {label: position for position, label in enumerate(classes or ())}

    def joined(parts: list[Arrays]) -> tuple[Inputs, Labels]:
        x, targets = (np.concatenate([getattr(p, key) for p in parts]) for key in ("x", "labels"))
        x = x.astype(object) if parts[0].is_text else _channels_first(x)
        if units:
            return x, ((targets.astype(float).ravel() - units[0]) / units[1]).astype(np.float32)
        return x, np.array([number[label] for label in targets.tolist()])

    if test:
        dataset = Dataset(*joined(parts), *joined([test]))
    elif clients.central:
        dataset = hold_out(*joined(parts))
    else:
        parts, held = (list(side) for side in zip(*map(_split, parts), strict=True))
        if not any(len(part.labels) for part in held):
            raise DataError(f"No client has {_TEST_EVERY} samples, so none can be tested on.")
        dataset = Dataset(*joined(parts), *joined(held))

    sizes = dict(zip(clients.data, (len(part.labels) for part in parts), strict=True))
    unfit = [f"{name} is left out: {why}." for name, why in clients.unfit.items()]
    return replace(
        dataset,
        class_names=classes,
        target_units=units,
        clients=None if clients.central else sizes,
        notes=(*unfit, *clients.notes),
    )


def _gap_filler(parts: list[Arrays]) -> Callable[[Arrays], Arrays]:
    """Return a function that fills a table's gaps with the median of the clients' medians."""

    @cache
    def medians() -> Inputs:
        own = pd.DataFrame([pd.DataFrame(without_codes(part.x)).median() for part in parts])
        return np.asarray(own.median().fillna(0))

    def fill(part: Arrays) -> Arrays:
        if part.x.shape[1:] != parts[0].x.shape[1:] or part.is_text:
            return part
        gaps = np.isnan(without_codes(part.x))
        return replace(part, x=np.where(gaps, medians(), part.x)) if gaps.any() else part

    return fill


def _classes(parts: list[Arrays]) -> tuple[str, ...]:
    classes = ordered({label for part in parts for label in part.labels.tolist()})
    check_classes(len(classes), sum(len(part.labels) for part in parts))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(f"There must be 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
    if len(longest := max(classes, key=len)) > MAX_LABEL_LENGTH:
        raise DataError(
            f"The label that starts {longest[:30]!r} has over {MAX_LABEL_LENGTH} characters. "
            "Shorten it, or choose another --label-column."
        )
    return classes


def _units(parts: list[Arrays]) -> tuple[float, float]:
    """Return the median and the standard deviation of a regression's targets."""
    targets = np.concatenate([part.labels.astype(float) for part in parts])
    if targets.size > len(targets):
        raise DataError("Simulations train on one target a sample. Keep only one.")
    return float(np.median(targets)), float(targets.std()) or 1.0


def _split(part: Arrays) -> tuple[Arrays, Arrays]:
    order = np.random.default_rng(0).permutation(len(part.labels))
    held, kept = np.split(order, [len(order) // _TEST_EVERY])
    return part.take(kept), part.take(held)


def _channels_first(x: Inputs) -> Inputs:
    if x.ndim == 4 and x.shape[3] < x.shape[1]:
        return np.ascontiguousarray(np.moveaxis(x, -1, 1))
    return x[:, None] if x.ndim in (1, 3) else x
