"""The named columns, words and images in a row, and matching nodes' columns by name."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from flwr_robust.errors import DataError

MAX_COLUMNS = 65_536
MAX_IMAGES = 8
MAX_NAME_LENGTH = 200
FEWEST_HOLDERS = 3
"""The fewest nodes that a total is over. A column needs that many, and a third of all nodes."""

_IDENTIFIER = re.compile(
    r"(.+ )?(id|idx|uuid|path|filename|filepath|url)|file( name)?"
    r"|index|index level \d+|unnamed: \d+"
)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return what a column is matched by: `Mean radius` and `mean_radius` are one column."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\u200b\ufeff]+", " ", name).strip()


def is_identifier(name: object) -> bool:
    """Whether a column is named like a row number or a path, which only tells clients apart."""
    return bool(_IDENTIFIER.fullmatch(column_key(str(name))))


def spread_over(name: str, width: int) -> list[str]:
    """Return names for the several columns of one field, such as a category's buckets."""
    return [f"{name}\t{place}" for place in range(width)]


def fields_of(columns: Iterable[str]) -> list[str]:
    """Return the fields that these columns come from."""
    return [*dict.fromkeys(column.partition("\t")[0] for column in columns)]


@dataclass(frozen=True)
class Layout:
    """A row holds named `columns`, then a bag of `words` of that width, then flattened `images`.

    Only the columns have agreed scales. Plain arrays have an empty layout, which is false.
    """

    columns: tuple[str, ...] = ()
    words: int = 0
    images: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS or len(self.images) > MAX_IMAGES:
            raise DataError(
                f"records may have {MAX_COLUMNS:,} columns and {MAX_IMAGES} images; "
                "choose their inputs with `columns`"
            )
        if len(set(self.columns)) < len(self.columns):
            raise DataError("two columns have one name; rename one")
        sides = [side for image in self.images for side in image]
        if (
            max(map(len, self.columns), default=0) > MAX_NAME_LENGTH + 10
            or min([self.words + 1, *sides]) < 1
            or any(len(image) not in (2, 3) for image in self.images)
        ):
            raise DataError("the layout of its records is absurd: a name or a size is out of range")

    def __bool__(self) -> bool:
        return bool(self.columns)

    @property
    def width(self) -> int:
        return len(self.columns) + self.words + sum(map(math.prod, self.images))

    @classmethod
    def agree(cls, layouts: Collection[Self]) -> Self:
        """Return the columns that enough of these have, in the order that most give them."""
        least = min(max(FEWEST_HOLDERS, len(layouts) / 3), len(layouts))
        places: dict[str, float] = {}
        holders: Counter[str] = Counter()
        for layout, count in sorted(Counter(layouts).items(), key=lambda i: (-i[1], i[0].columns)):
            holders.update(dict.fromkeys(layout.columns, count))
            places = {name: place for place, name in enumerate(layout.columns)} | places
        columns = sorted((n for n in holders if holders[n] >= least), key=lambda n: (places[n], n))
        if not columns:
            return cls()
        words, worded = Counter(filter(None, (each.words for each in layouts))), 0
        if words.total() >= least:
            [(worded, _)] = words.most_common(1)
        images = Counter(sorted(each.images for each in layouts)).most_common(1)[0][0]
        return cls(tuple(columns), worded, images)

    def meets(self, other: "Layout") -> bool:
        """Whether the two share a column, so that their rows can be matched by name."""
        return not set(self.columns).isdisjoint(other.columns)

    def parts(self, rows: Any) -> list[Any]:
        """Return the columns, the words and each image of these rows, arrays or tensors."""
        shapes = (len(self.columns),), (self.words,), *self.images
        spans = pairwise(accumulate(map(math.prod, shapes), initial=0))
        parts = zip(spans, shapes, strict=True)
        return [rows[:, start:stop].reshape(len(rows), *shape) for (start, stop), shape in parts]

    def arranged(self, rows: Any, own: "Layout") -> Any:
        """Convert rows from their `own` layout to this one. A column that they lack is NaN.

        Rows that share no name with it can only be matched by position, and stay as they are.
        """
        if own == self or not self.meets(own):
            return rows
        columns, words, *images = own.parts(rows)
        padded = np.column_stack([columns, np.full(len(rows), np.nan)])
        if own.words != self.words:
            words = np.zeros((len(rows), self.words), np.float32)
        flat = [image.reshape(len(rows), -1) for image in images] if self.images else []
        return np.hstack([padded[:, _places(self, own)], words, *flat])


@lru_cache(maxsize=8)
def _places(wanted: Layout, own: Layout) -> list[int]:
    index = {name: place for place, name in enumerate(own.columns)}
    return [index.get(name, -1) for name in wanted.columns]
