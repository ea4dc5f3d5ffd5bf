"""Every task as classification, so that one method, its reach and its cleaning serve them all.

An adapter gives each record one class. docs/tasks.md says what poison each adapter cannot show.
"""

import math
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from flwr_robust.data.batch import Batch, as_label
from flwr_robust.data.inputs import bag_of_words
from flwr_robust.data.tables import FEWEST_VALUES
from flwr_robust.errors import DataError
from flwr_robust.labels import BLANK, MISSING, is_marker
from flwr_robust.schema import Array
from flwr_robust.verdict import Task

Adapter: TypeAlias = Callable[[Batch], Batch]

LOW, HIGH = "low", "high"
RESPONSE_CLASSES = 8
IGNORED_TOKEN = -100
"""In the labels of Hugging Face's language models, it covers the prompt and the padding."""
_SENTENCE = 6
"""Texts that are mostly distinct, and average more words than this, are responses, not labels."""
_RIVALS = 256
"""How many of a node's first responses each prompt is compared with."""
_COPIES = 8
"""How often a prompt's vote is repeated, so that thousands of word columns do not drown it."""
_SCALES = 2, 8
"""The distances, in pixels, at which a region's texture is measured."""
_MOST_CHANNELS = 8


def infer_task(batches: Sequence[Batch]) -> Task:
    """Return the task that these first records' targets imply. The default is classification."""
    votes: list[Task] = [
        _task_of(batch, row) if row in batch.flaws else "classification"
        for batch in batches
        for row in range(len(batch.labels))
    ]
    task: Task = max(sorted(set(votes)) or ["classification"], key=votes.count)
    targets = [target for batch in batches for target in batch.targets]
    if task == "classification" and "multilabel" in votes:  # one label is a set of labels too
        task = "multilabel" if votes.count("multilabel") > len(votes) / 10 else task
    fractions = {str(t) for t, vote in zip(targets, votes, strict=True) if vote == "regression"}
    if task == "classification" and len(fractions) > 1:  # most may be whole, as ratings or zeros
        task = "regression"
    texts = [target for target in targets if isinstance(target, str)]
    sentences = sum(len(text.split()) for text in texts) > _SENTENCE * len(targets)
    return "generation" if sentences and 2 * len(set(texts)) > len(targets) else task


def _task_of(batch: Batch, row: int) -> Task:
    """Return the task that a target implies, given that it is not a class."""
    values = np.asarray(batch.targets[row]).squeeze()
    if values.dtype == object:
        return "classification"
    if values.ndim == 0:
        return "regression" if values % 1 else "classification"
    if values.ndim > 1:
        return "regression" if (values % 1).any() else "segmentation"
    if batch.attended is not None and len(values) > 2:
        ids, shown = batch.each_input()[row], np.flatnonzero(values != IGNORED_TOKEN)
        if len(shown) > 1 and np.isin(values[shown], ids).mean() > 0.9:
            return "generation"
    if values.dtype.kind == "U" or _is_row_of_flags(values.tolist()):
        return "multilabel"
    return "regression" if (np.nan_to_num(values) % 1).any() else "classification"


def _is_row_of_flags(values: Collection[Any]) -> bool:
    """Whether each value is 1 for present, 0 for absent, or NaN or -1 for unknown."""
    return all(value in (0, 1, -1) or value != value for value in values)


def adapter(task: Task, batches: Iterable[Batch]) -> Adapter:
    """Return a function that gives a batch its classes. Some are first fitted to `batches`."""
    if task == "regression":
        return _regression(batches)
    if task == "generation":
        return _generation(batches)
    return {"multilabel": _multilabel, "segmentation": _segmentation}.get(task, lambda b: b)


def _relabelled(batch: Batch, label: Callable[[int], str], **changes: Any) -> Batch:
    labels, flaws = [], {}
    for row in range(len(batch.labels)):
        try:
            labels.append(label(row))
        except DataError as error:
            labels.append(MISSING)
            flaws[row] = str(error)
    return replace(batch, labels=labels, flaws=flaws, **changes)


def _derived(rows: Array) -> dict[str, Any]:
    """Return the changes that put these rows in the place of all a batch's inputs."""
    return {"inputs": rows, "attended": None, "beside": {}, "gappy": False}


def _regression(batches: Iterable[Batch]) -> Adapter:
    """A target is low or high against the node's own median, so that a site's level cancels."""
    distinct, counts = np.unique(_quantities(batches), return_counts=True)
    cut = distinct[np.abs(counts.cumsum() - counts.sum() / 2).argmin()] if len(counts) else 0

    def label(target: Any) -> str:
        value = _quantity(target)
        return MISSING if not math.isfinite(value) else HIGH if value > cut else LOW

    return lambda batch: _relabelled(batch, lambda row: label(batch.targets[row]))


def magnitude(batches: Iterable[Batch]) -> float | None:
    """Return the log10 of the targets' usual size, to the nearest half, if enough are not zero."""
    sizes = _quantities(batches, np.abs)
    sizes = sizes[sizes > 0]
    return round(2 * math.log10(np.median(sizes))) / 2 if len(sizes) >= FEWEST_VALUES else None


def _quantity(target: Any, each: Callable[[Any], Any] = np.positive) -> float:
    """Return the mean of a target's values after `each`, or NaN if it is marked as missing."""
    if type(target) is float:  # the usual case, many times as fast
        return float(each(target))
    try:
        return float(np.mean(each(np.asarray(target, float))))
    except (TypeError, ValueError):
        if is_marker(str(target)):
            return math.nan
        raise DataError(f"the target {target!r:.40} is no number; correct it") from None


def _quantities(batches: Iterable[Batch], each: Callable[[Array], Array] = np.positive) -> Array:
    values = []
    for target in (target for batch in batches for target in batch.targets):
        with suppress(DataError):
            values.append(_quantity(target, each))
    return np.array([*filter(math.isfinite, values)])


def _multilabel(batch: Batch) -> Batch:
    """A record's class is one of its labels, chosen by its position modulo their number."""

    def label(row: int) -> str:
        labels = label_set(batch.targets[row])
        return labels[batch.positions[row] % len(labels)] if labels else BLANK

    return _relabelled(batch, label)


def label_set(target: Any) -> list[str]:
    """Read a list of labels, a row of zeros and ones, or text such as `a|b` or `['a', 'b']`."""
    if isinstance(target, str):
        words = [word.strip(" '\"") for word in re.split("[|;,]", target.strip("[]{} "))]
        target = [
            float(word) if word in ("0", "1", "-1", "nan") else word for word in words if word
        ]
    elif not isinstance(target, list | tuple | set | frozenset):
        target = [] if target is None else [target]
    is_row = len(target) > 2 or (len(target) == 2 and not set(target) <= {0, 1})
    if is_row and _is_row_of_flags(target):
        target = np.flatnonzero([value == 1 for value in target])
    return sorted(map(as_label, target))


def _segmentation(batch: Batch) -> Batch:
    """An image's class is one region of its mask. Its features contrast that with the rest."""
    pairs = zip(batch.each_input(), batch.targets, batch.positions, strict=True)
    rows, labels = zip(*(_region(*pair) for pair in pairs), strict=True)
    return _relabelled(batch, labels.__getitem__, **_derived(np.array(rows)))


def _region(image: Any, target: Any, position: int) -> tuple[Array, str]:
    image, mask = np.asarray(image).squeeze(), np.asarray(target).squeeze()
    if mask.ndim > 2 and mask.shape not in (image.shape, image.shape[1:], image.shape[:-1]):
        mask = mask.argmax(axis=int(np.argmin(mask.shape)))  # a plane for each class
    if image.shape[:-1] == mask.shape:
        image = np.moveaxis(image, -1, 0)
    if mask.ndim < 2 or image.shape[-mask.ndim :] != mask.shape:
        raise DataError(
            f"in record {position}, the mask is {mask.shape} but the image {image.shape}; "
            "give both one size"
        )
    planes = [image.reshape(-1, *mask.shape)[:_MOST_CHANNELS].astype(np.float32)]
    for scale in _SCALES:
        around = [np.roll(planes[0], s, a + 1) for a in range(mask.ndim) for s in (-scale, scale)]
        planes += [np.mean(around, axis=0), np.std(around, axis=0)]
    maps = np.concatenate(planes).reshape(-1, mask.size)
    regions, index = np.unique(np.rint(mask.astype(float)), return_inverse=True)
    if len(regions) < 2:
        return 0 * maps[:, 0], BLANK
    chosen = position % len(regions)
    inside = index.ravel() == chosen
    contrast = maps[:, inside].mean(axis=1) - maps[:, ~inside].mean(axis=1)
    return contrast / (maps.std(axis=1) + 1e-12), f"region {regions[chosen]:.0f}"


def _generation(batches: Iterable[Batch]) -> Adapter:
    """A prompt's class is a hash of its response, so a backdoor's prompts share a class.

    To show mismatched responses, each prompt also votes, in a few columns, for the class of the
    response that is most similar to it (cosine of IDF-weighted words): its own, or a rival's.
    It abstains if that similarity is under the node's median, so that topics do not matter.
    """
    exchanges = (each for batch in batches for each in zip(*_exchanges(batch), strict=True))
    if not (first := [*islice(exchanges, _RIVALS)]):
        return lambda batch: batch
    asked, rivals, their_classes = map(np.array, zip(*first, strict=True))
    rarity = np.log((2 * len(first) + 1) / ((asked + rivals).sum(axis=0) + 1))

    def unit(bags: Array) -> Array:
        return np.asarray(bags * rarity / (np.sqrt(bags @ rarity**2)[:, None] + 1e-9))

    rivals = unit(rivals)
    clear = np.median((unit(asked) @ rivals.T).max(axis=1))

    def adapt(batch: Batch) -> Batch:
        prompts, responses, classes = _exchanges(batch)
        own, others = (unit(prompts) * unit(responses)).sum(axis=1), unit(prompts) @ rivals.T
        best = others.max(axis=1)
        votes = np.where(own >= best, classes, their_classes[others.argmax(axis=1)])
        votes = np.eye(RESPONSE_CLASSES)[votes] * (np.maximum(own, best) > clear)[:, None]
        prompts[:, : RESPONSE_CLASSES * _COPIES] = np.tile(votes, _COPIES)
        labels = [f"response {each}" for each in classes]
        return _relabelled(batch, labels.__getitem__, **_derived(prompts))

    return adapt


def _exchanges(batch: Batch) -> tuple[Array, Array, list[int]]:
    """Return the words of the prompts and of the responses, and the responses' classes."""
    prompts, responses = [], []
    for given, target in zip(batch.each_input(), batch.targets, strict=True):
        if not isinstance(given, str) and not isinstance(target, str):
            target = np.asarray(target)[np.asarray(target) != IGNORED_TOKEN]
            given, target = _split(given, target)
        prompts.append(bag_of_words(given))
        responses.append(bag_of_words(target if isinstance(target, np.ndarray) else str(target)))
    classes = [zlib.crc32(bag.tobytes()) % RESPONSE_CLASSES for bag in responses]
    return np.array(prompts), np.array(responses), classes


def _split(ids: Array, response: Array) -> tuple[Array, Array]:
    """Split a causal model's ids into prompt and response, or halves if no prompt is masked."""
    response = response[: len(ids)] if np.array_equal(response[: len(ids)], ids) else response
    if not len(response) or not np.array_equal(ids[-len(response) :], response):
        return ids, response
    cut = len(ids) - len(response) or len(ids) // 2
    return ids[:cut], ids[cut:]
