"""Finding the inputs and labels in whatever a user's batch holds."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flwr_robust.data.options import Columns
from flwr_robust.errors import DataError
from flwr_robust.labels import MISSING
from flwr_robust.schema import Array

LABEL_KEYS = ("label", "labels", "target", "y")
INPUT_KEYS = ("img", "image", "pixel_values", "x", "features", "input", "inputs", "input_ids")


@dataclass(frozen=True, eq=False)
class Batch:
    """Records in the order of the user's data."""

    positions: Array
    """Each record's index in the user's arrays or dataset."""
    inputs: torch.Tensor
    labels: list[str]
    flaws: Mapping[int, str]
    """What is wrong with some rows' labels, which then read as missing."""
    ambiguous: bool = False
    """Whether the label was taken from the second of more than two fields."""

    def only(self, kept: Sequence[bool]) -> "Batch":
        """Return the chosen rows."""
        if all(kept):
            return self
        rows = np.flatnonzero(kept).tolist()
        labels = [self.labels[row] for row in rows]
        flaws = {new: self.flaws[old] for new, old in enumerate(rows) if old in self.flaws}
        return Batch(self.positions[rows], self.inputs[rows], labels, flaws, self.ambiguous)


def parse(raw: Any, columns: Columns | None) -> Batch:
    """Return a pair, a longer tuple or a dict as a batch whose positions count from zero."""
    keys = _keys(raw, columns) if isinstance(raw, Mapping) else _places(raw, columns)
    inputs, (labels, flaws) = _as_inputs(raw[keys[0]]), _as_labels(raw[keys[1]])
    if len(inputs) != len(labels):
        raise DataError(f"a batch has {len(inputs)} inputs but {len(labels)} labels")
    ambiguous = not isinstance(raw, Mapping) and len(raw) > 2 and not are_places(columns)
    return Batch(np.arange(len(labels)), inputs, labels, flaws, ambiguous)


def are_places(columns: Columns | None) -> bool:
    return columns is not None and all(isinstance(column, int) for column in columns)


def _places(batch: Any, columns: Columns | None) -> Sequence[Any]:
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise DataError("the data have no labels; supply pairs of an input and a label")
    if columns is None or not are_places(columns):
        return 0, 1
    if not all(-len(batch) <= int(place) < len(batch) for place in columns):
        raise DataError(f"samples have {len(batch)} fields; count `columns` from 0 among those")
    return columns


def _keys(batch: Mapping[Any, Any], columns: Columns | None) -> Sequence[Any]:
    if columns is None:
        labels = [key for key in batch if str(key).lower() in LABEL_KEYS]
        others = [key for key in batch if key not in labels]
        named = [key for key in others if str(key).lower() in INPUT_KEYS]
        inputs = others if len(others) == 1 else named
        if len(inputs) == len(labels) == 1:
            return inputs + labels
    elif all(key in batch for key in columns):
        return columns
    raise DataError(f"batches have the keys {list(batch)}; pass columns=(input key, label key)")


def _as_inputs(values: Any) -> torch.Tensor:
    if not torch.is_tensor(values):
        array = np.asarray(values)
        if array.dtype == object:  # as from a DataFrame with both bool and float columns
            with suppress(TypeError, ValueError):
                array = array.astype(float)
        if array.dtype.kind not in "biuf":
            raise DataError(f"inputs must be numbers, not {array.dtype}; encode them first")
        values = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    inputs: torch.Tensor = values.detach()
    return inputs[:, None] if inputs.ndim == 1 else inputs


def _as_labels(values: Any) -> tuple[list[str], dict[int, str]]:
    """Return the labels as text, and the flaws of some. No label affects how another reads."""
    rows = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(rows, list | tuple):
        raise DataError("the labels are misshapen; give one class a sample")
    labels, flaws = [], {}
    for row, value in enumerate(rows):
        try:
            labels.append(_as_label(value))
        except DataError as error:
            labels.append(MISSING)
            flaws[row] = str(error)
    return labels, flaws


def _as_label(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return _as_label(value[0] if len(value) == 1 else _hot_index(value))
    if not isinstance(value, int | float | np.floating):
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if not isinstance(value, int) and not math.isfinite(value):
        return MISSING
    if value != int(value):
        raise DataError("the labels are fractional, like regression targets; bin them into classes")
    if abs(int(value)) > 2**53:
        raise DataError("the labels are absurd; number the classes from zero")
    return str(int(value))


def _hot_index(row: Sequence[Any]) -> float:
    if row.count(1) == 1 and row.count(0) == len(row) - 1:
        return row.index(1)
    if all(value != value for value in row):
        return math.nan
    raise DataError(f"the labels are misshapen, with {len(row)} values; give one class a sample")
