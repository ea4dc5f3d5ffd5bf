"""Which of a batch's fields are its inputs, and which is its target."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from flwr_robust.arrays import to_numpy
from flwr_robust.data.options import Columns
from flwr_robust.errors import UnfitDataError
from flwr_robust.layout import is_identifier

LABEL_KEYS = ("label", "labels", "target", "y")
INPUT_KEYS = ("img", "image", "pixel_values", "x", "features", "input", "inputs", "input_ids")
OTHER_TARGET_KEYS = ("targets", "response", "output", "completion", "answer", "mask", "annotation")
OTHER_INPUT_KEYS = ("text", "sentence", "prompt", "instruction", "question", "audio")
"""The `OTHER_` keys count only in a record that has none of the usual ones."""
_NO_INPUTS = "label", "mask", "_ids", "meta", "name", "sample_weight"
"""Beside a main input, fields with one of these in their key are metadata, and not inputs."""


def are_places(columns: Columns | None) -> bool:
    return columns is not None and all(isinstance(column, int) for column in columns)


def field_keys(raw: Any, columns: Columns | None) -> tuple[Any, Any]:
    """Return where a record or a batch holds its main input and its target."""
    main, *_, target = all_keys(raw, columns)
    return main, target


def all_keys(raw: Any, columns: Columns | None) -> Sequence[Any]:
    """Return the keys or places of the main input, of any other inputs, and last of the target."""
    return _keys(raw, columns) if isinstance(raw, Mapping) else _places(raw, columns)


def target_keys(keys: Any) -> list[Any]:
    return named(keys, LABEL_KEYS, OTHER_TARGET_KEYS)


def named(keys: Any, *choices: Sequence[str]) -> list[Any]:
    """Return the keys that are in the first of the `choices` to hold any of them."""
    found = ([key for key in keys if str(key).lower() in names] for names in choices)
    return next(filter(None, found), [])


def input_keys(batch: Mapping[Any, Any], targets: Sequence[Any] = ()) -> list[Any]:
    """Return the keys of a dict's inputs, the main one first."""
    keys = [key for key in batch if key not in targets]
    if len(keys) == 1:
        return keys
    keys = [key for key in keys if key == "input_ids" or not is_identifier(key)]
    if not (main := named(keys, INPUT_KEYS, OTHER_INPUT_KEYS)):
        return keys
    main.sort(key=lambda key: key != "input_ids")
    others = [
        key
        for key in keys
        if key not in main and not any(word in str(key).lower() for word in _NO_INPUTS)
    ]
    if main[0] == "input_ids":  # texts beside tokens are what those were made from
        others = [key for key in others if not _is_text(batch[key])]
    return main + others


def _is_text(field: Any) -> bool:
    first = field[0] if isinstance(field, list | tuple) and field else field
    return isinstance(first, str)


def _keys(batch: Mapping[Any, Any], columns: Columns | None) -> Sequence[Any]:
    if columns is None:
        if len(labels := target_keys(batch)) == 1 and (inputs := input_keys(batch, labels)):
            return inputs + labels
    elif all(key in batch for key in columns):
        return columns
    raise UnfitDataError(
        f"batches have the keys {list(batch)}; pass columns=(input key, label key)", "no-labels"
    )


def _places(batch: Any, columns: Columns | None) -> Sequence[Any]:
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise UnfitDataError(
            "the data have no labels; supply pairs of an input and a label", "no-labels"
        )
    if columns is None or not are_places(columns):
        return (0, 1) if len(batch) == 2 else _around_the_label(batch)
    if not all(-len(batch) <= int(place) < len(batch) for place in columns):
        raise UnfitDataError(
            f"samples have {len(batch)} fields; count `columns` from 0 among those", "no-labels"
        )
    return columns


def _around_the_label(batch: Sequence[Any]) -> list[int]:
    """Return the inputs' places and then the label's. Only one later field may be a label."""
    fields = [*map(_as_array, batch)]
    if fields[0].dtype.kind in "iu" and fields[0].ndim == 2:  # token ids, and perhaps their masks
        others = [p for p, field in enumerate(fields) if p and field.shape != fields[0].shape]
    else:
        others = [*range(1, len(fields))]
    able = [place for place in others if _can_be_label(fields[place])]
    # After another field, single fractions are as likely to be the records' weights.
    if len(able) != 1 or (able[0] != others[0] and _are_fractions(fields[able[0]])):
        raise UnfitDataError(
            f"samples have {len(batch)} fields, and it is unclear which is the label; pass the "
            "places of the inputs and then the label's, such as columns=(0, 1)",
            "no-labels",
        )
    return [0, *(place for place in others if place not in able), *able]


def _as_array(field: Any) -> Any:
    """Return an array with a row for each record. Rows that fit in none count as fractions."""
    with suppress(TypeError, ValueError):
        is_list = isinstance(field, list | tuple)
        return np.array([*map(to_numpy, field)]) if is_list else to_numpy(field)
    return np.full((1, 2), np.pi)


def _can_be_label(field: Any) -> bool:
    """Whether each record has one value, a row of zeros and ones or of shares, or a mask."""
    if field.ndim < 2 or field.size == len(field) or field.dtype.kind not in "biuf":
        return True
    if field.ndim > 2:
        return not _are_fractions(field)
    return bool(np.isin(field, (0, 1)).all() or np.allclose(field.sum(axis=1), 1, atol=0.01))


def _are_fractions(field: Any) -> bool:
    return bool(field.dtype.kind == "f" and (field % 1).any())
