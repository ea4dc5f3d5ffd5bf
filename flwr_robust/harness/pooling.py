"""The user's data as a data set to simulate on."""

from dataclasses import replace

import numpy as np

from flwr_robust.errors import DataError
from flwr_robust.harness.datasets import MAX_CLASSES, Dataset, Inputs, Labels, hold_out
from flwr_robust.offline.readers.arrays import Arrays
from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.schema import MAX_LABEL_LENGTH, vocabulary

_TEST_EVERY = 6


def pool(clients: ClientFiles) -> Dataset:
    """Leave out the unfit. Without a test set, hold out a sixth of every client's samples."""
    parts, test = list(clients.data.values()), clients.test
    everything = [*parts, test] if test else parts
    samples = sum(len(part.labels) for part in everything)
    classes = vocabulary((set(part.labels.tolist()) for part in everything), samples)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(f"There must be 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
    if len(longest := max(classes, key=len)) > MAX_LABEL_LENGTH:
        raise DataError(
            f"The label that starts {longest[:30]!r} has over {MAX_LABEL_LENGTH} characters. "
            "Shorten it, or choose another --label-column."
        )
    if test and (test.x.shape[1:] != parts[0].x.shape[1:] or not np.isfinite(test.x).all()):
        raise DataError("The test samples must be finite, and shaped like the training samples.")
    number = {label: position for position, label in enumerate(classes)}

    def joined(parts: list[Arrays]) -> tuple[Inputs, Labels]:
        labels = [number[label] for part in parts for label in part.labels.tolist()]
        return _channels_first(np.concatenate([part.x for part in parts])), np.array(labels)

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
        clients=None if clients.central else sizes,
        notes=(*unfit, *clients.notes),
    )


def _split(part: Arrays) -> tuple[Arrays, Arrays]:
    order = np.random.default_rng(0).permutation(len(part.labels))
    held, kept = np.split(order, [len(order) // _TEST_EVERY])
    return part.take(kept), part.take(held)


def _channels_first(x: Inputs) -> Inputs:
    if x.ndim == 4 and x.shape[3] < x.shape[1]:
        return np.ascontiguousarray(np.moveaxis(x, -1, 1))
    return x[:, None] if x.ndim in (1, 3) else x
