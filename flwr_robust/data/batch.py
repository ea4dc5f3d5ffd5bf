"""A user's batch, whatever holds it, as arrays of inputs and a label for each record."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from flwr_robust.arrays import Values, is_tensor, library, to_numpy
from flwr_robust.data.fields import INPUT_KEYS, all_keys, input_keys, named, target_keys
from flwr_robust.data.options import Columns
from flwr_robust.data.prompts import joined
from flwr_robust.data.tables import Table
from flwr_robust.errors import DataError
from flwr_robust.labels import MISSING
from flwr_robust.layout import Layout, column_key, spread_over
from flwr_robust.schema import Array

SPARSE_WIDTH = 4096
"""A wider sparse matrix is folded to this width: column j is added to column j mod width."""
_LARGEST_LABEL = 2**53
_UNNAMED = Layout()


@dataclass(frozen=True, eq=False)
class Batch:
    """Records in the order of the user's data."""

    positions: Array
    """Each record's index in the user's arrays or dataset."""
    inputs: Values
    """Numbers, or else an array of objects: texts, or arrays that differ in shape."""
    targets: Sequence[Any]
    labels: list[str]
    """The targets as classes."""
    flaws: Mapping[int, str]
    """Why some rows' targets are no classes. Their labels read as missing."""
    attended: Array | None = None
    """If the inputs are token ids, which of them are not padding."""
    layout: Layout = _UNNAMED
    gappy: bool = False
    """Whether the inputs are the rows of a table, in which NaN is a gap and no fault."""
    beside: Mapping[str, Values] = field(default_factory=dict)
    """Any other inputs, by name."""

    def only(self, kept: Sequence[bool]) -> "Batch":
        """Return the chosen rows."""
        if all(kept):
            return self
        rows = np.flatnonzero(kept).tolist()
        return replace(
            self,
            positions=self.positions[rows],
            inputs=self.inputs[rows],
            targets=[*compress(self.targets, kept)],
            labels=[*compress(self.labels, kept)],
            flaws={new: self.flaws[old] for new, old in enumerate(rows) if old in self.flaws},
            attended=None if self.attended is None else self.attended[rows],
            beside={name: values[rows] for name, values in self.beside.items()},
        )

    @property
    def is_numeric(self) -> bool:
        return is_tensor(self.inputs) or self.inputs.dtype != object

    @property
    def is_array(self) -> bool:
        """Whether the inputs are one array of numbers, with no padding to remove."""
        return self.is_numeric and self.attended is None

    def others(self) -> dict[str, "Batch"]:
        """Return a batch for each input `beside` the main one, with that as its only input."""
        return {
            name: replace(self, inputs=values, attended=None, layout=_UNNAMED, beside={})
            for name, values in self.beside.items()
        }

    def each_input(self) -> list[Any]:
        """Return each record's text or array, without any padding."""
        inputs = to_numpy(self.inputs)
        if self.attended is None:
            return [*inputs]
        return [ids[attended] for ids, attended in zip(inputs, self.attended, strict=True)]


def parse(raw: Any, columns: Columns | None) -> Batch:
    """Return a pair, a longer tuple or a dict as a batch whose positions count from zero."""
    if columns is None and isinstance(raw, Mapping):
        raw = as_texts(raw) or raw
    *keys, target = all_keys(raw, columns)
    targets = _as_targets(raw[target])
    labels, flaws = _as_labels(targets)
    batch = partial(Batch, np.arange(len(labels)), targets=targets, labels=labels, flaws=flaws)
    fields: Any = {key: raw[key] for key in keys}
    gappy = False
    if keys[0] == "input_ids":
        fields["attention_mask"] = raw.get("attention_mask")
    elif isinstance(given := raw[keys[0]], Table):
        fields = given
    elif (nested := _as_fields(given, len(labels))) is not None:
        mask = ["attention_mask"] * ("attention_mask" in nested)
        inner = {key: nested[key] for key in input_keys(nested) + mask}
        fields = inner | {f"field {key}": raw[key] for key in keys[1:]}
    else:
        gappy = isinstance(given, np.ndarray) and given.ndim < 3
    parsed = _with_inputs(partial(batch, gappy=gappy), fields)
    if len(parsed.inputs) != len(targets):
        raise DataError(f"a batch has {len(parsed.inputs)} inputs but {len(targets)} labels")
    return parsed


def as_texts(batch: Mapping[Any, Any]) -> dict[str, Any] | None:
    """Return a batch's prompts or chats as one text a record, unless it has other inputs."""
    has_others = any(str(key).lower() != "input" for key in named(batch, INPUT_KEYS))
    return None if has_others else joined(batch, target_keys(batch))


def collate(records: Sequence[Any]) -> Any:
    """Turn a list of records into a record of lists."""
    if isinstance(first := records[0], Mapping):
        return {key: _column([record[key] for record in records]) for key in first}
    if isinstance(first, list | tuple):
        return [_column(list(part)) for part in zip(*records, strict=True)]
    return None


def _column(values: list[Any]) -> Any:
    """Collate a tokenizer's outputs in turn. Other values stay a list."""
    are_tokenized = isinstance(values[0], Mapping) and "input_ids" in values[0]
    return collate(values) if are_tokenized else values


def _as_fields(given: Any, count: int) -> Mapping[Any, Any] | None:
    """Unpack several inputs from a dict, tuples or Keras's lists. Return None for one input."""
    if isinstance(given, list | tuple) and len(given) > 0:
        ranks = {len(getattr(each, "shape", ())) for each in given}
        if isinstance(given[0], Mapping):
            given = collate(given) if "array" not in given[0] else given
        elif isinstance(given[0], list | tuple) and len({*map(_form, given[0])}) > 1:
            given = dict(enumerate(zip(*given, strict=True)))
        elif 0 not in ranks and (len(given) != count or len(ranks) > 1):
            is_batches = all(each.shape[0] == count for each in given)
            given = dict(enumerate(given)) if is_batches else given
    return given if isinstance(given, Mapping) and "array" not in given else None


def _form(value: Any) -> object:
    """Return a key that is equal for values of one kind and shape."""
    is_image = hasattr(value, "getbands")
    return "image" if is_image else isinstance(value, str) or tuple(getattr(value, "shape", ()))


def _with_inputs(batch: Callable[..., Batch], fields: Mapping[Any, Any]) -> Batch:
    """Build the batch. Its main input is the first field, or else all numeric fields joined."""
    (first, given), *others = fields.items()
    if first == "input_ids":
        inputs, attended = _as_tokens(given, fields.get("attention_mask"))
    else:
        inputs, attended = as_inputs(given), None
    beside = {}
    for key, values in others:
        with suppress(DataError, TypeError, ValueError, KeyError):  # no model can read it either
            rows = as_inputs(_without_gaps(values))
            if key != "attention_mask" and len(rows) == len(inputs):
                beside[column_key(str(key))] = rows
    is_main = not beside or attended is not None or first in INPUT_KEYS or not _is_rows(inputs)
    if is_main and not isinstance(fields, Table):
        return batch(inputs, attended=attended, beside=beside)
    beside = {column_key(str(first)): inputs, **beside}
    columns = {key: to_numpy(beside.pop(key)) for key in [*beside] if _is_rows(beside[key])}
    names = (spread_over(k, n) if (n := v.shape[1]) > 1 else [k] for k, v in columns.items())
    layout, rows = Layout(tuple(chain.from_iterable(names))), np.hstack([*columns.values()])
    return batch(rows, layout=layout, gappy=True, beside=beside)


def _without_gaps(values: Any) -> Any:
    """Replace the missing texts in a list of texts with empty ones."""
    is_text = isinstance(values, list | tuple) and any(isinstance(each, str) for each in values)
    return [each if isinstance(each, str) else "" for each in values] if is_text else values


def _is_rows(values: Values) -> bool:
    return values.ndim == 2 and (is_tensor(values) or values.dtype != object)


def as_inputs(values: Any) -> Values:
    """Return numbers where they are of one shape, and otherwise an array of objects."""
    if hasattr(values, "tocoo"):
        values = _densely(values.tocoo())
    elif isinstance(values, Mapping) and "array" in values:  # Hugging Face's audio, collated
        values = values["array"]
    if not is_tensor(values) and not isinstance(values, list | tuple):
        values = np.asarray(values)
        if values.dtype.kind in "OU" and values.ndim == 1:
            values = values.tolist()
    if isinstance(values, list | tuple):
        values = _stacked([_as_input(value) for value in values])
        if not is_tensor(values) and values.dtype == object:
            return values
    values = values.detach() if is_tensor(values) else _as_numbers(values)
    return values[:, None] if values.ndim == 1 else values


def _as_input(value: Any) -> Any:
    if isinstance(value, str) or is_tensor(value):
        return value
    if hasattr(value, "getbands"):  # an image of Pillow's
        return np.asarray(value if value.mode in ("L", "I", "I;16", "F") else value.convert("RGB"))
    if hasattr(value, "tocoo"):
        return _densely(value.tocoo())[0]
    is_audio = isinstance(value, Mapping) or hasattr(value, "get_all_samples")
    return _as_numbers(np.asarray(value["array"] if is_audio else value))


def _as_numbers(array: Array) -> Array:
    if array.dtype == object:  # as from a DataFrame with both bool and float columns
        with suppress(TypeError, ValueError):
            array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise DataError(f"inputs must be numbers, not {array.dtype}; encode them first")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _stacked(items: list[Any]) -> Values:
    texts = sum(isinstance(item, str) for item in items)
    if 0 < texts < len(items):
        raise DataError("inputs must be all text or all numbers; fill or drop the others")
    if not texts and len({(tuple(item.shape), is_tensor(item)) for item in items}) == 1:
        return library(items[0]).stack(items)
    objects = np.empty(len(items), object)
    for row, item in enumerate(items):
        objects[row] = item if texts else to_numpy(item)
    return objects


def _densely(matrix: Any) -> Array:
    dense = np.zeros((matrix.shape[0], min(matrix.shape[1], SPARSE_WIDTH)), np.float32)
    np.add.at(dense, (matrix.row, matrix.col % SPARSE_WIDTH), matrix.data)
    return dense


def _as_tokens(ids: Any, mask: Any) -> tuple[Values, Array]:
    def padded(rows: Values) -> Values:
        if is_tensor(rows) or rows.dtype != object:
            return rows
        longest = max(map(len, rows))
        return np.array([np.pad(row, (0, longest - len(row))) for row in rows], np.int64)

    ids = as_inputs(ids)
    mask = [np.ones(len(row)) for row in ids] if mask is None else mask
    return padded(ids), to_numpy(padded(as_inputs(mask))) > 0


def _as_targets(values: Any) -> Sequence[Any]:
    """Return a list of Python's own values, or of arrays where they are masks."""
    if isinstance(values, Mapping):
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    if not isinstance(values, list | tuple):
        values = values.toarray() if hasattr(values, "tocoo") else to_numpy(values)
        if values.ndim == 0:
            raise DataError("the labels are misshapen; give one class a sample")
        return [*values] if values.ndim > 2 else values.tolist()
    arrays = (to_numpy(v) if hasattr(v, "shape") or hasattr(v, "getbands") else v for v in values)
    return [v.tolist() if isinstance(v, np.ndarray) and v.ndim < 2 else v for v in arrays]


def _as_labels(targets: Sequence[Any]) -> tuple[list[str], dict[int, str]]:
    """Return the labels as text, and the flaws of some. No label affects how another reads."""
    kinds = {*map(type, targets)}
    if kinds == {str}:
        return [*targets], {}
    are_whole = kinds == {int} or (kinds == {float} and all(map(float.is_integer, targets)))
    if are_whole and max(map(abs, targets)) <= _LARGEST_LABEL:
        names = {target: str(int(target)) for target in set(targets)}
        return [*map(names.__getitem__, targets)], {}
    labels, flaws = [], {}
    for row, value in enumerate(targets):
        try:
            labels.append(as_label(value))
        except DataError as error:
            labels.append(MISSING)
            flaws[row] = str(error)
    return labels, flaws


def as_label(value: Any) -> str:
    """Return a target as the name of its class, or raise a DataError if it is no class."""
    if isinstance(value, np.ndarray) and value.squeeze().ndim > 1:
        raise DataError(f"the labels are misshapen, as {value.shape}; {_one_class('segmentation')}")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        raise DataError("the labels are dicts; give one class a sample")
    if isinstance(value, list | tuple):
        return as_label(value[0] if len(value) == 1 else _hot_index(value))
    if not isinstance(value, int | float | np.floating):
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if not isinstance(value, int) and not math.isfinite(value):
        return MISSING
    if value != int(value):
        raise DataError(f"the labels are fractional; {_one_class('regression')}")
    if abs(int(value)) > _LARGEST_LABEL:
        raise DataError("the labels are absurd; number the classes from zero")
    return str(int(value))


def _hot_index(row: Sequence[Any]) -> float:
    """Return the class of a one-hot or soft label, or NaN if it is all NaN."""
    if row.count(1) == 1 and row.count(0) == len(row) - 1:
        return row.index(1)
    if row and all(value != value for value in row):
        return math.nan
    are_shares = all(isinstance(value, int | float) and value >= 0 for value in row)
    if are_shares and abs(sum(row) - 1) < 0.01:  # smoothed, soft or mixed up
        return row.index(max(row))
    raise DataError(f"the labels are misshapen, with {len(row)} values; {_one_class('multilabel')}")


def _one_class(task: str) -> str:
    return f"give one class a sample, or name the task, such as {task}"
