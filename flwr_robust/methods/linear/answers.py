"""A node's answers, each from one pass over its data."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.methods.linear import features
from flwr_robust.methods.linear.messages import (
    GROUP,
    GroupMeans,
    Score,
    Summarise,
    Summary,
    Tally,
    halves,
)
from flwr_robust.privacy.noise import Noise
from flwr_robust.schema import Array, Schema

REQUESTS = (Summarise, Score)

_VALUES_AT_ONCE = 2**18


def answer(
    request: Summarise | Score, data: NodeData, options: ClientOptions, noise: Noise | None
) -> Summary | Tally:
    if noise:
        raise ValueError(f"{type(request).__name__} has no form with noise")
    groups = Grouping(request.groups, max(GROUP, data.min_class_count))
    if isinstance(request, Summarise):
        return summarise(_parts(data, request.data, len(request.data.labels)), groups)
    return score(request, _parts(data, request.data, len(request.classifier.bias)), groups)


def summarise(parts: Iterable[tuple[Tensor, Array]], groups: "Grouping") -> Summary:
    power, count = torch.zeros(0), 0
    for inputs, labels in parts:
        groups.add(labels, range(count, count + len(labels)), features.content(inputs))
        if inputs.ndim > 2:
            power = features.power(inputs) + (power if count else 0)
        count += len(labels)
    return Summary(content=groups.means(np.float32), power=power.cpu().numpy() / count)


def score(request: Score, parts: Iterable[tuple[Tensor, Array]], groups: "Grouping") -> Tally:
    classifier, patterns = request.classifier, request.patterns
    classes, width = classifier.weights.shape
    total, support = np.zeros(width), np.zeros((2, classes))
    given, likeliest = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    doubted, loudness = [np.zeros(0)], []
    for inputs, labels in parts:
        content = features.content(inputs).cpu().numpy()
        doubts = classifier.doubt(content)
        total += content.sum(axis=0, dtype=float)
        support += [((1 - doubts) ** power).sum(axis=0, dtype=float) for power in (1, 2)]
        given.append(labels)
        likeliest.append(doubts.argmin(axis=1))
        doubted.append(doubts[np.arange(len(labels)), labels])

        texture = features.texture(inputs, torch.tensor(request.power, device=inputs.device))
        # Repeats of a sample share a group. In different halves they would confirm each other.
        keys = [hash(row.tobytes()) for row in inputs.cpu().numpy()]
        groups.add(labels, keys, None if patterns else texture)
        if patterns:
            loudness.append(patterns.loudness(texture.cpu().numpy(), labels))

    labels, doubt = np.concatenate(given), np.concatenate(doubted)
    carried = np.zeros(len(labels))
    if patterns and len(labels):
        carried = patterns.carried(np.concatenate(loudness), labels, groups.halves(request.half))
    rivals, confusions = _confusions(labels, np.concatenate(likeliest), doubt, classes)
    return Tally(
        counts=np.bincount(labels, minlength=classes),
        doubt=np.array([np.bincount(labels, doubt**power, classes) for power in (1, 2)]),
        support=support,
        rivals=rivals,
        confusions=confusions,
        carriers=np.array([np.bincount(labels, carried**power, classes) for power in (1, 2)]),
        content=(total / max(len(labels), 1)).astype(np.float32),
        texture=None if patterns or not len(labels) else groups.means(np.float16),
    )


class Grouping:
    """Deals each class's samples, `size` at a time, to at most `most` groups.

    Means of groups show the server how samples vary without showing it any sample.
    """

    def __init__(self, most: int, size: int) -> None:
        self._most, self._size = most, size
        self._ranks: dict[int, dict[Hashable, int]] = defaultdict(dict)
        self._dealt: list[Array] = []
        self._sums: dict[int, Array] = {}

    def add(self, labels: Array, keys: Iterable[Hashable], rows: Tensor | None) -> None:
        """Deal these samples, and add up their `rows`. Equal keys count as one sample."""
        ranks = [
            self._ranks[label].setdefault(key, len(self._ranks[label]))
            for label, key in zip(labels.tolist(), keys, strict=True)
        ]
        self._dealt.append(labels * self._most + np.array(ranks) // self._size % self._most)
        if rows is not None:
            groups, index = np.unique(self._dealt[-1], return_inverse=True)
            # A product, since `index_add_` adds in no fixed order on a GPU.
            members = torch.from_numpy(index == np.arange(len(groups))[:, None]).to(rows)
            for group, total in zip(groups.tolist(), (members @ rows).cpu().numpy(), strict=True):
                self._sums[group] = self._sums.get(group, 0) + total.astype(float)

    def means(self, dtype: type) -> GroupMeans:
        groups, counts = np.unique(self._final(np.concatenate(self._dealt)), return_counts=True)
        sums = np.zeros((len(groups), len(next(iter(self._sums.values())))))
        rows = np.searchsorted(groups, self._final(np.array([*self._sums])))
        for row, total in zip(rows, self._sums.values(), strict=True):
            sums[row] += total
        means = (sums / counts[:, None]).astype(dtype)
        return GroupMeans(labels=groups // self._most, counts=counts, means=means)

    def halves(self, half: int) -> Array:
        """Return the half that each sample lies in."""
        groups, index = np.unique(self._final(np.concatenate(self._dealt)), return_inverse=True)
        return np.asarray(halves(groups // self._most, half)[index])

    def _final(self, groups: Array) -> Array:
        """Merge a group that did not fill into the first of its class."""
        labels, turns = np.divmod(groups, self._most)
        sizes = np.zeros(max(self._ranks) + 1, int)
        sizes[[*self._ranks]] = [len(ranks) for ranks in self._ranks.values()]
        return np.where((turns + 1) * self._size > sizes[labels], groups - turns, groups)


def _parts(data: NodeData, schema: Schema, classes: int) -> Iterator[tuple[Tensor, Array]]:
    """Yield the samples of the first so many classes, in parts that fit in a CPU's cache."""
    for inputs, labels in data.batches(schema):
        if classes < len(schema.labels):
            inputs, labels = inputs[labels < classes], labels[labels < classes]
        step = max(1, _VALUES_AT_ONCE // inputs.shape[1:].numel())
        for start in range(0, len(labels), step):
            yield inputs[start : start + step], labels[start : start + step].cpu().numpy()


def _confusions(labels: Array, likeliest: Array, doubt: Array, classes: int) -> tuple[Array, Array]:
    """Return `Tally.rivals` and `Tally.confusions`."""
    rivals, disputed = np.arange(classes), labels != likeliest
    pairs, index = np.unique((labels * classes + likeliest)[disputed], return_inverse=True)
    ranked = pairs[np.argsort(np.bincount(index, doubt[disputed]))]
    rivals[ranked // classes] = ranked % classes  # the last to be written has the most doubt
    confused = disputed & (likeliest == rivals[labels]) & (doubt > 0.5)
    return rivals, np.bincount(labels[confused], minlength=classes)
