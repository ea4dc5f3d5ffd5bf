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
        dealt = []
        for label, sample in zip(labels.tolist(), to_numpy(inputs), strict=True):
            ranks = self._ranks[label]
            rank = ranks.setdefault(hash(sample.tobytes()) if wide else len(ranks), len(ranks))
            dealt.append((label, rank // self._size))
        self._dealt.append(np.array(dealt))
        if rows is not None:
            blocks, index = np.unique(self._dealt[-1], axis=0, return_inverse=True)
            # A product, since `index_add_` adds in no fixed order on a GPU.
            members = to_device(index.ravel() == np.arange(len(blocks))[:, None], device_of(rows))
            totals = to_numpy(as_type(members, "float32") @ as_type(rows, "float32")).astype(float)
            sums, self._sums = [*self._sums.items(), *zip(blocks.tolist(), totals, strict=True)], {}
            for (label, block), total in sums:
                full = (block + 1) * self._size <= len(self._ranks[label])
                key = label, block % self._most if full else block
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
        sizes = np.zeros(max(self._ranks) + 1, int)
        sizes[[*self._ranks]] = [len(ranks) for ranks in self._ranks.values()]
        full = (blocks + 1) * self._size <= sizes[labels]
        return np.asarray(labels * self._most + full * (blocks % self._most))
