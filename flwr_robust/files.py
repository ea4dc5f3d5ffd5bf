"""Writing files so that a crash never leaves half of one, and a failure names its remedy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from flwr_robust.errors import FlwrRobustError


class WriteError(FlwrRobustError, OSError):
    """A file cannot be written."""


def make_writable(folder: str | os.PathLike[str]) -> None:
    """Make the folder, and raise now if it takes no files, before there is work to lose."""
    with _writing(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once it is written."""
    target = Path(path)
    with _writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid4().hex}{target.suffix}")
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        failure = WriteError(
            f"cannot write {path} ({error.strerror or error}); choose a folder that you may "
            "write to, on a disk with free space"
        )
        failure.errno = error.errno
        raise failure from error
