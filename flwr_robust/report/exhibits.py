"""A site's suspect records as a page shows them: thumbnails, texts, or some columns of a table."""

from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from flwr_robust.data.batch import Batch
from flwr_robust.data.frames import as_pandas, has_columns, is_table, split_table
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.sources import read
from flwr_robust.data.tables import is_gap
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.report.columns import telling
from flwr_robust.report.pictures import picture
from flwr_robust.schema import Array
from flwr_robust.verdict import Text

SHOWN = 100
_COLUMNS, _CHARACTERS, _BATCH = 6, 1000, 256
_COMPARED_ROWS, _COMPARED_VALUES = 2000, 2**21
"""The most of a table that is read to choose its columns, beside the rows that are shown."""


class Sample(BaseModel):
    """A suspect, with a `picture` as a data URL or with its `cells`, unless it is unreadable."""

    origin: Text
    label: Text
    finding: Text
    score: float
    picture: str = ""
    cells: list[Text] = []


class _Record(NamedTuple):
    label: str
    content: Any
    """A row of numbers, or else what is shown of it, as keywords of `Sample`."""


class Exhibit(BaseModel):
    """The most suspect `samples` of `count`. A table shows only these `columns` of its `width`."""

    count: int
    samples: list[Sample]
    columns: list[Text]
    width: int

    @classmethod
    def of(
        cls,
        data: TrainingData,
        columns: Columns | None,
        suspects: Sequence[Suspect],
        *,
        most: int = SHOWN,
        headings: Sequence[str] = (),
        origin: Callable[[int], str] = "row {}".format,
    ) -> Self:
        """Read the `most` suspect from the data. `origin` says where a row came from."""
        shown = {suspect.row: suspect for suspect in suspects[:most]}
        records = dict(_records(data, columns, shown)) if shown else {}
        suspected = {suspect.row for suspect in suspects}
        names, contents = ["text"], {row: record.content for row, record in records.items()}
        table = _table(data, columns, records, headings, suspected)
        if table:
            chosen = telling(
                np.column_stack([column.numbers for column in table]),
                [record.label for record in records.values()],
                np.array([row in suspected for row in records]),
            )[:_COLUMNS]
            names = [table[i].name for i in chosen]
            contents = {
                row: {"cells": [_cell(table[i].cells[place]) for i in chosen]}
                for place, row in enumerate(records)
                if row in shown
            }
        samples = [
            Sample(
                origin=origin(row),
                label=suspect.label,
                finding=_finding(suspect),
                score=suspect.score,
                **_keywords(contents.get(row, {})),
            )
            for row, suspect in shown.items()
        ]
        names = [] if any(sample.picture for sample in samples) else names
        return cls(count=len(suspects), samples=samples, columns=names, width=len(table))


class _Column(NamedTuple):
    name: str
    cells: Array
    numbers: Array


def _records(
    data: TrainingData, columns: Columns | None, shown: Collection[int]
) -> Iterator[tuple[int, _Record]]:
    """Yield the records that are shown and, of a table, some others to compare them with."""
    rows, values, last = 0, 0, max(shown)
    for batch in read(data, _BATCH, columns):
        if not isinstance(batch, Batch) or not batch.labels:
            continue
        each = zip(batch.positions.tolist(), batch.labels, batch.each_input(), strict=True)
        for row, label, given in each:
            is_row = batch.attended is None and np.ndim(given) == 1
            if is_row and (row in shown or (rows < _COMPARED_ROWS and values < _COMPARED_VALUES)):
                rows, values = rows + 1, values + given.size
                yield row, _Record(label, given.copy())
            elif row in shown:
                yield row, _Record(label, _keywords(given))
        if not rows and batch.positions[-1] >= last:
            return


def _table(
    data: TrainingData,
    columns: Columns | None,
    records: dict[int, _Record],
    headings: Sequence[str],
    suspected: Container[int],
) -> list[_Column]:
    """Return the columns of these records, or none if they are no table.

    Where the data are one whole table, cells are taken from it, since `read` encodes words.
    """
    whole: Any = split_table(data, columns)[0] if is_table(data, columns) else None
    if whole is None and isinstance(data, tuple | list) and data:
        whole = as_pandas(data[columns[0] if columns and isinstance(columns[0], int) else 0])
    if records and has_columns(whole):
        suspect = np.array([row in suspected for row in records])
        return [
            _of_cells(name, np.asarray(each)[[*records]], suspect) for name, each in whole.items()
        ]
    rows = [record.content for record in records.values()]
    if any(isinstance(row, dict) for row in rows) or len({row.shape for row in rows}) != 1:
        return []
    if isinstance(whole, np.ndarray) and whole.ndim == 2 and whole.dtype.kind in "biuf":
        rows = [*whole[[*records]]]
    return [
        _Column(headings[i] if headings else f"column {i}", cells, cells.astype(float))
        for i, cells in enumerate(np.stack(rows).T)
    ]


def _of_cells(name: object, values: Array, suspect: Array) -> _Column:
    """Return a column. Words count as 1 if they are the suspects' commonest, and else as 0."""
    cells = np.array([*values], object)  # NumPy's own scalars, which print no false digits
    cells[[*map(is_gap, cells)]] = np.nan
    with suppress(TypeError, ValueError):
        return _Column(str(name), cells, cells.astype(float))
    words = np.array([*map(_cell, cells)])
    held, counts = np.unique(words[suspect], return_counts=True)
    return _Column(str(name), cells, 1.0 * (words == held[counts.argmax()]))


def _keywords(content: Any) -> dict[str, Any]:
    """Return a record's content as the `picture` or the `cells` of a `Sample`."""
    if isinstance(content, dict):
        return content
    if np.ndim(content) > 1:
        return {"picture": picture(content)}
    text = content if isinstance(content, str) else " ".join(map(_cell, content[:_CHARACTERS]))
    return {"cells": [_cell(text)]}


def _cell(value: object) -> str:
    """Return a cell's text: nothing for a missing value, and all the digits of a number."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return text if len(text := str(value)) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"


def _finding(suspect: Suspect) -> str:
    if suspect.likelier_label:
        return f"more like {suspect.likelier_label}"
    words = {"wrong label": "may be wrong", "pattern": "shared pattern", "broken": "broken"}
    return words[suspect.finding]
