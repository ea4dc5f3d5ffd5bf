"""How to read the user's files, and how large they may be."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import field_validator

from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.options import Options

MAX_BYTES = 2 * 2**30
"""Of one file, once unpacked."""
MAX_CELLS = 100_000_000
"""Of one table."""


class ReadOptions(Options):
    """What the files cannot say for themselves."""

    label_column: str = "label"
    client_column: str | None = None
    ignore_column: tuple[str, ...] = ()
    partitioner: str | None = None
    """One of Flower Datasets', such as `dirichlet(num_partitions=20, alpha=0.5)`."""
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of a file whose numbers leave it open, as 1,234 does."""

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


@contextmanager
def blaming(fault: str, remedy: str) -> Iterator[None]:
    """Turn a library's failure into a DataError. On a damaged file, they raise anything."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        raise DataError(f"{fault} ({explain(error)[:200].rstrip('.')}); {remedy}") from error
