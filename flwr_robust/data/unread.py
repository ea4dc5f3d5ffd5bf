"""Targets that screening cannot read, recognised so that the refusal can name them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flwr_robust.data.batch import Batch
from flwr_robust.errors import UnfitDataError

_REMEDY = "which screening cannot read; have `data` return one class for each record, such as"
_BOX_KEYS = {"boxes", "box", "bbox", "bboxes"}


def refuse_unread(batches: Sequence[Batch]) -> None:
    """Raise if the targets of these first records are boxes, token tags or survival pairs."""
    if {type(target) for batch in batches for target in batch.targets} <= {int, float, str}:
        return
    records = [pair for b in batches for pair in zip(b.each_input(), b.targets, strict=True)]
    for fault, name, example, test in (
        ("boxes", "boxes", "that of its largest box", _are_boxes),
        ("token-tags", "token tags", "its commonest tag", _are_tags),
        ("survival", "survival pairs", "whether the event came within a year", _are_survival),
    ):
        if test(records):
            raise UnfitDataError(f"the targets are {name}, {_REMEDY} {example}", fault)


def _are_boxes(records: list[tuple[Any, Any]]) -> bool:
    """Beside an image, a box is four corners, perhaps with its class, in a dict or in rows."""

    def is_box(given: Any, target: Any) -> bool:
        if isinstance(target, list) and target and isinstance(target[0], Mapping):
            target = target[0]
        if isinstance(target, Mapping):
            return not _BOX_KEYS.isdisjoint(target)
        if np.ndim(given) < 2 or (values := _numbers(target)) is None or values.ndim not in (1, 2):
            return False
        is_mask = values.shape in (np.shape(given)[-2:], np.shape(given)[:2])
        widths = (4,) if values.ndim == 1 else (4, 5)
        if values.shape[-1] not in widths or is_mask or min(np.shape(given)[-2:]) < 3:
            return False
        corners = values.reshape(-1, values.shape[-1])[:, -4:]
        is_soft = values.ndim == 1 and (
            abs(values.sum() - 1) < 0.01 or np.isin(values, (0, 1)).all()
        )
        is_ordered = (corners[:, 2:] > corners[:, :2]).all() or corners.max(initial=0) <= 1
        return bool(not is_soft and corners.min(initial=0) >= 0 and is_ordered)

    return sum(is_box(*record) for record in records) > 0.9 * len(records)


def _are_tags(records: list[tuple[Any, Any]]) -> bool:
    """There is a tag for each word or token. Unlike a language model's targets, tags are few."""
    lengths, tags = set(), set()
    for given, target in records:
        if not isinstance(target, list) or not all(isinstance(t, int | str) for t in target):
            return False
        is_tokens = isinstance(given, str) or (given.ndim == 1 and given.dtype.kind in "iu")
        length = len(given.split() if isinstance(given, str) else given) if is_tokens else 0
        if not 0 < length <= len(target) or set(target[length:]) - {0, -100}:
            return False
        lengths.add(length)
        tags.update(target)
    # Rows of zeros and ones may be as long as the inputs by chance, but not where lengths vary.
    return len(tags) < sum(len(t) for _, t in records) / 8 and (len(lengths) > 1 or len(tags) > 3)


def _are_survival(records: list[tuple[Any, Any]]) -> bool:
    """One of two values says whether the event was seen, and the other when."""
    pairs = _numbers([target for _, target in records])
    if pairs is None or pairs.shape[1:] != (2,):
        return False
    is_flag = np.isin(pairs, (0, 1)).all(axis=0)
    return bool(is_flag.sum() == 1 and pairs.min() >= 0 and len(set(pairs[:, ~is_flag].flat)) > 4)


def _numbers(target: Any) -> Any:
    try:
        return np.asarray(target, float)
    except (TypeError, ValueError):
        return None
