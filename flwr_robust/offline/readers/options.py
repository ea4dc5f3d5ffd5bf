"""How to read the user's files, and how large they may be."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Literal

from pydantic import field_validator

from flwr_robust.data.options import Inputs
from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.options import Options
from flwr_robust.verdict import Task

MAX_BYTES = 2 * 2**30
"""The limit for one file, once unpacked."""
MAX_CELLS = 100_000_000
"""The limit for one table."""

# No real data shrink this much, other than small files that are nearly constant.
_BOMB_RATIO, _BOMB_BYTES = 200, 2**26


class ReadOptions(Options):
    """How to read the user's files. docs/your-data.md explains the options."""

    task: Task | None = None
    inputs: Inputs | None = None
    """What the arrays of `.npz` files hold."""
    label_column: str = "label"
    no_header: bool = False
    """Delimited files and workbooks then have columns that are named 1, 2 and so on."""
    text_column: tuple[str, ...] = ()
    """A table's inputs are then these columns' texts, joined."""
    client_column: str | None = None
    ignore_column: tuple[str, ...] = ()
    partitioner: str | None = None
    """One of Flower Datasets', such as `dirichlet(num_partitions=20, alpha=0.5)`."""
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of a file whose numbers leave it open, as 1,234 does."""

    @field_validator("text_column", mode="before")
    @classmethod
    def _one_or_more(cls, names: object) -> object:
        return (names,) if isinstance(names, str) else names

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise SettingsError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-16.") from None
        return encoding


def require_size(size: int, limit: int = MAX_BYTES, unit: str = "bytes") -> None:
    if size > limit:
        raise DataError(f"it is too large, with {size:,} {unit}; the limit is {limit:,}")


def unpacked_limit(packed: int) -> int:
    """Return how many bytes a compressed file of this size may unpack to."""
    return min(MAX_BYTES, max(_BOMB_BYTES, _BOMB_RATIO * packed))


def require_unpacked(members: Collection[zipfile.ZipInfo], name: str, remedy: str) -> None:
    """Raise if these members of a zip file would unpack to too much."""
    require_size(size := sum(member.file_size for member in members))
    # Only these two methods are unpacked bit by bit, and so never past the declared size.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise DataError(f"{name} is compressed in an unusual way; {remedy}")
    if size > unpacked_limit(packed := sum(member.compress_size for member in members)):
        raise DataError(
            f"{name} unpacks from {packed:,} to {size:,} bytes, like a zip bomb; "
            f"if it is sound, {remedy}"
        )


def some(items: Collection[object]) -> str:
    """Return the first few items for a message, and how many more there are."""
    shown = ", ".join(str(item)[:60] for item in islice(items, 6))
    return shown + (f" and {len(items) - 6:,} more" if len(items) > 6 else "")


@contextmanager
def blaming(fault: str, remedy: str) -> Iterator[None]:
    """Turn a library's failure into a DataError. A damaged file can cause any exception."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        raise DataError(f"{fault} ({explain(error)[:200].rstrip('.')}); {remedy}") from error
