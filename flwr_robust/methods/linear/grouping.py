"""Dealing a node's samples to groups, whose means show how samples vary but show no sample."""

import math
from collections import defaultdict

import numpy as np

from flwr_robust.data.arrays import Values, as_type, device_of, to_device, to_numpy
from flwr_robust.methods.linear.discriminator import LOUD
from flwr_robust.methods.linear.messages import GroupMeans, halves
from flwr_robust.schema import Array


class Grouping:
    """Deals each class's samples, in blocks of `size`, to at most `most` groups.

    A last block that does not fill joins the first. Blocks are then the same whatever `most` is,
    so the means of several groupings can be solved for nothing smaller than a block.
    """

    def __init__(self, most: int, size: int) -> None:
        self._most, self._size = most, size
        self._ranks: dict[int, dict[int, int]] = defaultdict(dict)
        self._dealt: list[Array] = []
        self._sums: dict[tuple[int, int], Array] = {}
        """By label and block. Full blocks are added to the first that shares their group."""

    def add(self, inputs: Values, labels: Array, rows: Values | None) -> None:
        """Deal these samples, and add up their `rows` of features."""
        # Repeats share a block, as in different halves they would confirm each other as a pattern.
        # A narrow row is too quiet for that, and may well be repeated by chance.
        wide = math.prod(inputs.shape[1:]) > LOUD**2
        keys = [hash(sample.tobytes()) for sample in to_numpy(inputs)] if wide else None
        blocks = np.empty(len(labels), np.int64)
        for label in np.unique(labels).tolist():
            known, places = self._ranks[label], np.flatnonzero(labels == label)
            own = [keys[i] for i in places] if keys else range(len(known), len(known) + len(places))
            blocks[places] = [known.setdefault(key, len(known)) // self._size for key in own]
        self._dealt.append(np.column_stack([labels, blocks]))
        if rows is None:
            return
        kinds = labels.max() + 1
        codes, index = np.unique(self._folded(labels, blocks) * kinds + labels, return_inverse=True)
        # A product, since `index_add_` adds in no fixed order on a GPU.
        members = to_device(index == np.arange(len(codes))[:, None], device_of(rows))
        totals = to_numpy(as_type(members, "float32") @ as_type(rows, "float32")).astype(float)
        earlier = np.array([*self._sums], np.int64).reshape(-1, 2).T
        labels = np.concatenate([earlier[0], codes % kinds])
        blocks = np.concatenate([self._folded(*earlier), codes // kinds])
        sums, self._sums = [*self._sums.values(), *totals], {}
        for label, block, total in zip(labels.tolist(), blocks.tolist(), sums, strict=True):
            key = label, block
            self._sums[key] = self._sums[key] + total if key in self._sums else total

    def means(self, dtype: type) -> GroupMeans:
        groups, counts = np.unique(self._groups(np.concatenate(self._dealt)), return_counts=True)
        sums = np.zeros((len(groups), len(next(iter(self._sums.values())))))
        rows = np.searchsorted(groups, self._groups(np.array([*self._sums])))
        for row, total in zip(rows, self._sums.values(), strict=True):
            sums[row] += total
        means: Array = (sums / counts[:, None]).astype(dtype)
        return GroupMeans(labels=groups // self._most, counts=counts, means=means)

    def halves(self, half: int) -> Array:
        """Return the half that each sample lies in."""
        groups, index = np.unique(self._groups(np.concatenate(self._dealt)), return_inverse=True)
        return np.asarray(halves(groups // self._most, half)[index])

    def _groups(self, dealt: Array) -> Array:
        """Return the number of the group for each label and block."""
        labels, blocks = dealt.T
        return np.asarray(
            labels * self._most + self._is_full(labels, blocks) * (blocks % self._most)
        )

    def _folded(self, labels: Array, blocks: Array) -> Array:
        """Return for each full block the first that shares its group, and any other as it is."""
        return np.where(self._is_full(labels, blocks), blocks % self._most, blocks)

    def _is_full(self, labels: Array, blocks: Array) -> Array:
        sizes = np.zeros(max(self._ranks) + 1, int)
        sizes[[*self._ranks]] = [len(ranks) for ranks in self._ranks.values()]
        return np.asarray((blocks + 1) * self._size <= sizes[labels])
