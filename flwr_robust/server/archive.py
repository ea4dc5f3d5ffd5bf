"""Where the operator finds the verdict: in Flower's log, and in a folder."""

import os
import secrets
import time
from collections.abc import Container
from logging import INFO, WARNING
from pathlib import Path

from flwr.common import log

from flwr_robust.files import WriteError, runs_folder
from flwr_robust.history import History
from flwr_robust.verdict import Verdict, printable

LOGGED_ROWS = 60


class Archive:
    """Keeps verdict.json, history.jsonl and report.html current, unless the folder is None."""

    def __init__(self, folder: str | os.PathLike[str] | None, *, required: bool = True) -> None:
        self._history = None if folder is None else History(Path(folder).absolute())
        self._required = required
        self._report: Path | None = None

    @classmethod
    def by_default(cls) -> "Archive":
        """Return one in a new folder. Nobody asked for it, so its failure ends no run."""
        name = f"{time.strftime('%Y-%m-%d-%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        return cls(runs_folder() / name, required=False)

    def save(self, verdict: Verdict, screened: Container[str], server_round: int | None) -> None:
        """The history comes first, so that no crash leaves a verdict that it does not explain."""
        if self._history is None:
            return
        from flwr_robust.report import verdict_page, write_page

        folder = self._history.path.parent
        try:
            self._history.add(verdict, screened, server_round)
            verdict.save(folder / "verdict.json")
            page = verdict_page(verdict, title=folder.name, history=self._history)
            self._report = write_page(page, folder / "report.html")
        except WriteError as error:
            if self._required:
                raise
            log(WARNING, "SCREENING: The verdict is not saved: %s, and pass it as `out`", error)

    def announce(self, news: Verdict, *, first: bool) -> None:
        heading = "Verdict" if first else "Changes to the verdict"
        for line in f"{heading}: {news.table(LOGGED_ROWS)}".splitlines():
            log(INFO, "%s", line)
        for warning in news.warnings:
            log(WARNING, "SCREENING: %s", printable(warning))
        self.point_out()

    def point_out(self) -> None:
        if self._report:
            log(INFO, "Screening's report, with verdict.json beside it: %s", self._report)
