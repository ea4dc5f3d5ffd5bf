"""Where the operator finds the verdict: in Flower's log, and in a folder."""

import os
import secrets
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from logging import ERROR, INFO, WARNING
from pathlib import Path

from filelock import FileLock, Timeout
from flwr.common import log

from flwr_robust.errors import SettingsError
from flwr_robust.files import FILE_MODE, WriteError, atomic_path, make_writable, runs_folder
from flwr_robust.history import Chronicle, Entry, History
from flwr_robust.verdict import ClientVerdict, Verdict, printable

LOGGED_ROWS = 60


class Archive:
    """Keeps verdict.json, history.jsonl and report.html current, unless the folder is None.

    Unless the folder is `required`, a failure to write there ends no run.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None,
        on_event: Callable[[Entry], object] | None,
        *,
        required: bool,
    ) -> None:
        self._history = None if folder is None else History(Path(folder).absolute())
        self._on_event, self._required = on_event, required
        self._chronicle: Chronicle | None = None
        self._report: Path | None = None
        self._unreported: Verdict | None = None  # saved, but not yet in the report
        self._postponing = False

    @staticmethod
    def new_folder() -> Path:
        return runs_folder() / _stamp(time.time())

    def claim(self) -> None:
        """Raise now if the folder takes no files, or if another process has a run in it."""
        if self._history is None:
            return
        folder = self._history.path.parent
        with self._writing():
            make_writable(folder)
        self._lock = FileLock(
            folder / ".lock", mode=FILE_MODE, thread_local=False, is_singleton=True
        )
        with suppress(OSError, NotImplementedError):  # some file systems have no locks
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise SettingsError(
                    f"another run is using {folder}; give each run a folder of its own"
                ) from None

    def save(self, verdict: Verdict, screened: Container[str], server_round: int | None) -> None:
        """Record a verdict, and pass its new entries of the history to `on_event`.

        With no `server_round` it is a resumed or reused one, so the folder's history continues.
        """
        history, first = self._history, self._chronicle is None
        if history is None and self._on_event is None:
            return
        if self._chronicle is None:
            self._chronicle = Chronicle(history if history and server_round is None else ())
        entries = self._chronicle.news(verdict, screened, server_round)
        if history:
            with self._writing():
                history.append(entries)  # first, so that a crash leaves no verdict unexplained
                path = history.path.with_name("verdict.json")
                if first and entries and path.is_file():
                    _keep_copy(path)
                verdict.save(path)
                self._unreported = verdict
            self._update_report()
        if self._on_event:
            for entry in entries:
                try:
                    self._on_event(entry)
                except Exception as error:  # an alert that cannot be sent must not end the run
                    log(ERROR, "on_event failed", exc_info=error)

    @contextmanager
    def one_report(self) -> Iterator[None]:
        """Write the report, which is slow, only for the last verdict that this block saves."""
        self._postponing = True
        try:
            yield
        finally:
            self._postponing = False
            self._update_report()

    def _update_report(self) -> None:
        if self._postponing or not (self._history and self._unreported):
            return
        from flwr_robust.report import verdict_page, write_page

        folder, verdict, self._unreported = self._history.path.parent, self._unreported, None
        with self._writing():
            page = verdict_page(verdict, title=folder.name, history=self._history)
            self._report = write_page(page, folder / "report.html")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except WriteError as error:
            if self._required:
                raise
            log(WARNING, "SCREENING: The verdict is not saved: %s, and pass it as `out`", error)

    def announce(self, verdict: Verdict, changed: Sequence[ClientVerdict], *, first: bool) -> None:
        """Log the clients whose fate has `changed`, and the verdict's warnings."""
        from flwr_robust.report.camps import Camps

        news = verdict.model_copy(update={"clients": changed})
        heading = "Verdict" if first else "Changes to the verdict"
        for line in f"{heading}: {news.table(LOGGED_ROWS)}".splitlines():
            log(INFO, "%s", line)
        for warning in news.warnings:
            log(WARNING, "SCREENING: %s", printable(warning))
        if camps := Camps.of(verdict):
            log(WARNING, "SCREENING: %s %s", camps.split, camps.assumption)
        self.point_out()

    def point_out(self) -> None:
        """Log where the report is."""
        if self._report:
            log(INFO, "Screening's report, with verdict.json beside it: %s", self._report)


def _keep_copy(path: Path) -> None:
    kept = path.with_stem(f"verdict-{_stamp(path.stat().st_mtime)}")
    with atomic_path(kept) as draft:
        draft.write_bytes(path.read_bytes())
    log(WARNING, "SCREENING: The folder has an earlier verdict, which is kept as %s", kept)


def _stamp(seconds: float) -> str:
    """Return a unique name that sorts by time."""
    return time.strftime("%Y-%m-%d-%H%M%SZ-", time.gmtime(seconds)) + secrets.token_hex(3)
