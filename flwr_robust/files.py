"""Writing files that only their owner can read.

A crash never leaves half of one, and a failure names its remedy.
"""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from flwr_robust.errors import FlwrRobustError

FILE_MODE, FOLDER_MODE = 0o600, 0o700
SUSPECTS = "suspects"
"""The folder of sites' suspect records: in a node's home folder, or beside `screen`'s verdict."""

_LONGEST_STEM = 200
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]')


class WriteError(FlwrRobustError, OSError):
    """A file cannot be written."""


def make_folder(folder: Path) -> None:
    """Make the folder and its missing parents. Those that exist keep their permissions."""
    missing = takewhile(lambda each: not each.exists(), folder.parents)
    for each in reversed([folder, *missing]):
        each.mkdir(FOLDER_MODE, exist_ok=True)


def make_writable(folder: str | os.PathLike[str]) -> None:
    """Make the folder, and raise now if it takes no files, before there is work to lose."""
    with _writing(folder):
        make_folder(Path(folder))
        with TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once it is written."""
    target = Path(path)
    with _writing(target):
        make_folder(target.parent)
        draft = target.with_name(f".{uuid4().hex}{target.suffix}")
        try:
            draft.touch(FILE_MODE, exist_ok=False)  # private before it holds a byte
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def append_lines(path: Path, lines: Iterable[str]) -> None:
    """Add lines and put them on the disk. A line that a crash cut short is ended first."""
    with _writing(path):
        make_folder(path.parent)
        path.touch(FILE_MODE)
        with suppress(OSError):  # it is another user's, or its file system has no modes
            path.chmod(FILE_MODE)
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
            file.writelines(f"{line}\n".encode() for line in lines)
            file.flush()
            os.fsync(file.fileno())


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a safe, distinct file stem for each name, even on a case-insensitive disk."""
    stems = {name: _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name) for name in names}
    folded = {name: unicodedata.normalize("NFC", stem).casefold() for name, stem in stems.items()}
    alike = Counter(folded.values())
    return {
        name: stem
        if len(stem.encode()) <= _LONGEST_STEM and alike[folded[name]] == 1
        else f"{stem[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        for name, stem in stems.items()
    }


def node_page(name: str) -> Path:
    """Return where in its home folder the node of this name shows its suspect records."""
    [stem] = file_stems([name.encode(errors="backslashreplace").decode() or "node"]).values()
    return Path(SUSPECTS, f"{stem}.html")


def home_folder() -> Path:
    return Path(os.environ.get("FLWR_ROBUST_HOME") or os.path.expanduser("~/.flwr-robust"))  # noqa: PTH111


def runs_folder() -> Path:
    """Return where verdicts go by default: not the app's folder, which `flwr run` sends out."""
    return home_folder() / "runs"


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
