"""Splitting the tables of pandas, Polars, Arrow, Hugging Face and XGBoost into x and y."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flwr_robust.arrays import is_tensor
from flwr_robust.data.batch import SPARSE_WIDTH, as_texts
from flwr_robust.data.fields import INPUT_KEYS, OTHER_INPUT_KEYS, all_keys, named, target_keys
from flwr_robust.data.options import Columns
from flwr_robust.data.prompts import PART_KEYS
from flwr_robust.data.tables import Table, encode_table
from flwr_robust.errors import UnfitDataError

_WIDEST_TABLE = 256


def is_table(data: Any, columns: Columns | None) -> bool:
    """Whether the data come as whole columns, and not record by record."""
    if isinstance(data, Mapping):
        return bool(target_keys(data)) or all(key in data for key in columns or [None])
    if type(data) is list:
        return not columns and len(data) > 0 and _is_row(data[0])
    if hasattr(data, "with_format"):
        return _is_hugging_face_table(data, columns)
    return hasattr(data, "iloc") or hasattr(data, "to_pandas") or is_dmatrix(data)


def _is_row(record: Any) -> bool:
    """Whether a dict has a label beside plain cells, none of which is named as the input."""
    if not isinstance(record, Mapping) or len(record) < 3 or len(target_keys(record)) != 1:
        return False
    cells = (isinstance(cell, str) or not hasattr(cell, "__len__") for cell in record.values())
    return all(cells) and not named(record, INPUT_KEYS, OTHER_INPUT_KEYS, PART_KEYS)


def is_dmatrix(data: Any) -> bool:
    return all(hasattr(data, name) for name in ("get_data", "get_label", "slice"))


def _is_hugging_face_table(data: Any, columns: Columns | None) -> bool:
    """Whether a Dataset has a label beside plain columns, none of which is named as the input."""
    if columns or not hasattr(data, "__len__") or data.format["type"] == "custom":
        return False
    names = data.format["columns"]
    if any(data.data.field(name).type.num_fields for name in names):
        return False
    inputs = named(names, INPUT_KEYS, OTHER_INPUT_KEYS, PART_KEYS)
    return len(names) > 2 and len(target_keys(names)) == 1 and not inputs


def split_table(table: Any, columns: Columns | None) -> tuple[Any, Any]:
    """Return the inputs, and the column of targets."""
    if is_dmatrix(table):
        return _with_gaps(table.get_data()), table.get_label()
    if isinstance(table, list):
        table = {key: [row.get(key) for row in table] for key in table[0]}
    if isinstance(table, Mapping):
        table = (not columns and as_texts(table)) or table
        *keys, target = all_keys({k: v for k, v in table.items() if not np.isscalar(v)}, columns)
        keys += ["attention_mask"] * (keys[0] == "input_ids" and "attention_mask" in table)
        is_plain = len(keys) == 1 and keys != ["input_ids"]
        return table[keys[0]] if is_plain else {key: table[key] for key in keys}, table[target]
    if hasattr(table, "with_format"):
        table = table.with_format("arrow", table.format["columns"])[:]
    frame = as_pandas(table)
    if columns and all(name in frame for name in columns):
        *keys, target = columns
        return frame[keys] if len(keys) > 1 else frame[keys[0]].tolist(), frame[target]
    if len(targets := target_keys(frame)) != 1:
        raise UnfitDataError(
            "a DataFrame needs one column named `label`; rename it, or supply (x, y)", "no-labels"
        )
    inputs = frame.drop(columns=targets)
    if named(inputs, PART_KEYS) and all(dtype.kind == "O" for dtype in inputs.dtypes):
        batch = inputs.astype(object).fillna("").astype(str).to_dict("list")
        if texts := as_texts(batch | {"label": frame[targets[0]]}):
            return texts["text"], texts["label"]
    return inputs, frame[targets[0]]


def _with_gaps(stored: Any) -> Any:
    """Return a DMatrix's cells, with NaN in those that it does not store, as XGBoost reads them.

    A matrix made from a sparse one stores no zeros either. So unstored cells are zeros in a wide
    matrix of positive values, such as word counts, and in a column that stores only ones. How
    full the matrix is plays no part, since that differs from node to node.
    """
    width = stored.shape[1]
    if width >= SPARSE_WIDTH or (width > _WIDEST_TABLE and (stored.data > 0).all()):
        return stored
    dense, entries = np.full(stored.shape, np.nan, np.float32), stored.tocoo()
    dense[entries.row, entries.col] = entries.data
    gaps = np.isnan(dense)
    flags = (gaps | (dense == 1)).all(axis=0) & ~gaps.all(axis=0)
    dense[gaps & flags] = 0
    return dense


def as_pandas(values: Any) -> Any:
    """Return a table or a column of Polars or Arrow as that of pandas, and all else as it is."""
    return values.to_pandas() if hasattr(values, "to_pandas") else values


def as_table(inputs: Any) -> Any:
    """Encode a DataFrame, a dict of columns or an array of cells. Return all else as it is."""
    if isinstance(inputs, Table):
        return inputs
    if has_columns(inputs):
        return encode_table(inputs.items()) if len(inputs) else []
    if isinstance(inputs, np.ndarray) and inputs.size:
        if inputs.dtype.names:
            return encode_table((name, inputs[name]) for name in inputs.dtype.names)
        if inputs.dtype.kind in "OU" and inputs.ndim == 2:
            return encode_table(enumerate(inputs.T))
    return inputs


def has_columns(inputs: Any) -> bool:
    """Whether it is a DataFrame, or a dict of columns of which none is named as the input."""
    if isinstance(inputs, Mapping) and not named(inputs, INPUT_KEYS, OTHER_INPUT_KEYS):
        return all(map(_is_column, inputs.values()))
    return hasattr(inputs, "iloc") and inputs.ndim == 2


def _is_column(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return len(values) > 0 and not np.ndim(values[0]) and not hasattr(values[0], "getbands")
    return not is_tensor(values) and np.ndim(values) == 1
