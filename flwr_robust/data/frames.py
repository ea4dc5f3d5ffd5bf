"""A DataFrame as inputs and targets, laid out alike on every node without their conferring."""

import zlib
from typing import Any

import numpy as np

from flwr_robust.data.batch import LABEL_KEYS, OTHER_TARGET_KEYS, named
from flwr_robust.data.options import Columns
from flwr_robust.errors import DataError
from flwr_robust.schema import Array

CATEGORY_WIDTH = 16
"""A column of categories becomes this many, among which each category's text picks two."""


def split_frame(frame: Any, columns: Columns | None) -> tuple[Any, Any]:
    """Return the inputs, and the column of targets."""
    if columns and all(name in frame for name in columns):
        return frame[columns[0]].tolist(), frame[columns[1]]
    targets = named(frame, LABEL_KEYS, OTHER_TARGET_KEYS)
    if len(targets) != 1:
        raise DataError("a DataFrame needs one column named `label`; rename it, or supply (x, y)")
    return frame.drop(columns=targets), frame[targets[0]]


def frame_inputs(frame: Any) -> Array:
    """Return numbers, whose gaps take the node's own median. A lone column of words is text."""
    parts = [_as_numbers(column) for _, column in frame.items()]
    if len(parts) == 1 and parts[0].shape[1] > 1:
        return np.array(frame.iloc[:, 0].astype(object).fillna("").map(str), object)
    return np.hstack(parts) if parts else np.zeros((len(frame), 0))


def _as_numbers(column: Any) -> Array:
    if column.dtype.name == "category" or (column := column.infer_objects()).dtype.kind in "OSU":
        return _categories(column.astype(object))
    if column.dtype.kind in "mM":
        column = column.astype("int64").where(column.notna())
    values = np.array(column.to_numpy(float, na_value=np.nan))
    if (gaps := np.isnan(values)).any():
        values[gaps] = 0 if gaps.all() else np.median(values[~gaps])
    return values[:, None]


def _categories(column: Any) -> Array:
    codes, words = column.factorize()  # a gap's code is -1
    table = np.zeros((len(words) + 1, CATEGORY_WIDTH))
    for row, word in enumerate(words):
        digest = zlib.crc32(str(word).encode(errors="replace"))
        table[row, [digest % CATEGORY_WIDTH, (digest >> 16) % CATEGORY_WIDTH]] = 1
    return np.asarray(table[codes])
