"""The report and a site's notice, from a verdict and the files that lie beside it."""

from collections.abc import Sequence
from pathlib import Path

from flwr_robust.errors import DataError, SettingsError
from flwr_robust.files import SUSPECTS, file_stems, node_page
from flwr_robust.history import History
from flwr_robust.options import unknown
from flwr_robust.report import timeline
from flwr_robust.report.answers import Answers
from flwr_robust.report.evidence import SavedEvidence
from flwr_robust.report.reach import by_attention, is_scored, status_of
from flwr_robust.report.render import name_of, render, write_page
from flwr_robust.report.run import Run
from flwr_robust.report.sweep import Sweep
from flwr_robust.verdict import ClientVerdict, Verdict, printable

_VERDICT = "verdict.json"


def write_report(path: Path, out: Path | None = None) -> Path:
    """Write the page for a verdict's file, or a run's, a sweep's or a checkpoint's folder.

    If `out` is a folder, its report.html is never replaced by a page that shows less.
    """
    folder = _folder(path)
    out = out or folder
    if chooses_name := out.is_dir():
        is_other = not _is_whole(path) and path.name != _VERDICT and (out / _VERDICT).exists()
        out /= f"report-{path.stem}.html" if is_other else "report.html"
    if path.name == _VERDICT and out.resolve() == (folder / "report.html").resolve():
        path = folder
    if _is_whole(path) and not (folder / _VERDICT).exists() and (folder / "figure.png").exists():
        page = render("sweep.html", title=folder.resolve().name, sweep=Sweep.load(folder))
        return write_page(page, out)
    file, verdict, history = _load(path)
    # `screen` and `simulate` may share a folder, so read only the files of the verdict's command.
    evidence, run = None, None
    if _is_whole(path) and _is_of_files(verdict):
        evidence = SavedEvidence.load(folder, verdict)
    elif _is_whole(path) and (folder / "result.json").exists():
        run = Run.load(folder / "result.json")
    if chooses_name and _is_of_files(verdict) and not evidence and _shows_evidence(out):
        out = out.with_name("report-verdict.html")
    page = verdict_page(
        verdict,
        title=folder.resolve().name if _is_whole(path) else path.name,
        file=file,
        history=history,
        run=run,
        notes=evidence.notes if evidence else (),
        evidence=evidence,
    )
    return write_page(page, out)


def write_notice(path: Path, name: str, out: Path | None = None) -> Path:
    """Write a page for the client of this name or id, which names no other."""
    out = out or _folder(path)
    file, verdict, history = _load(path)
    client, answers = _find(verdict, name), Answers(verdict)
    # A restarted node has a new id, so match its history by name too, if the name is unique.
    is_unique = client.name and sum(c.name == client.name for c in verdict.clients) == 1
    past = [e for e in history or () if e.id == client.id or (is_unique and e.name == client.name)]
    stem = file_stems(key for each in verdict.clients for key in (each.name, each.id))[name]
    records: Path | None = node_page(client.name)
    if of_files := _is_of_files(verdict):
        records = Path(SUSPECTS, f"{stem}.html")
        records = records if history and (file.parent / records).exists() else None
    page = render(
        "notice.html",
        title=f"Notice for {name_of(client)}",
        client=client,
        moments=timeline.moments(past),
        method=verdict.method,
        task=verdict.task,
        threshold=verdict.threshold,
        private=verdict.epsilon is not None,
        enforced=verdict.enforced,
        screened=answers.screened,
        is_scored=answers.screened and client.code != "excluded" and is_scored(client),
        outvoted=bool(answers.camps and client in answers.camps.outvoted),
        sent=_what_left(verdict),
        records=records and records.as_posix(),
        of_files=of_files,
    )
    return write_page(page, out / f"notice-{stem}.html" if out.is_dir() else out)


def verdict_page(
    verdict: Verdict,
    *,
    title: str,
    file: Path | None = None,
    history: History | None = None,
    run: Run | None = None,
    notes: Sequence[str] = (),
    evidence: SavedEvidence | None = None,
) -> str:
    """Return the HTML of a verdict's report.

    Args:
        verdict: The verdict to show.
        title: The page's title.
        file: The verdict's file, which the page's commands name. By default, beside the history.
        history: Adds the timeline.
        run: Adds a simulation's ground truth and training curves.
        notes: Adds how the data were read.
        evidence: Adds the samples that cleaning set aside.
    """
    answers = Answers(verdict)
    file = file or (history.path.with_name(_VERDICT) if history else Path(_VERDICT))
    groups = {client.id: group for group in answers.groups for client in group.clients}
    rows = [
        {
            "name": name_of(client),
            "id": printable(client.id),
            "status": status_of(client),
            "group": group.title if (group := groups.get(client.id)) else "",
            "tone": group.tone if group else "trusted",
            "score": client.score if answers.screened and is_scored(client) else None,
            "detectable": client.detectable,
            "weight": client.weight,
            "examples": client.examples,
            "truth": run.truth(client) if run else "",
            "reason": printable(client.reason),
        }
        for client in by_attention(verdict)
    ]
    return render(
        "verdict.html",
        title=title,
        verdict=verdict,
        answers=answers,
        run=run,
        notes=notes,
        evidence=evidence if evidence and evidence.counts else None,
        rows=rows,
        own_ids=any(client.name not in ("", client.id) for client in verdict.clients),
        file=str(file.resolve()),
        sent=_what_left(verdict),
        moments=timeline.moments(history or ()),
        damaged=history.damaged if history else 0,
    )


def _shows_evidence(page: Path) -> bool:
    """Whether a page holds samples or notes, of which release 0.2.0 kept no other copy."""
    sections = b'<section id="suspects">', b'<section id="notes">'
    return page.is_file() and any(section in page.read_bytes() for section in sections)


def _is_of_files(verdict: Verdict) -> bool:
    """Whether the verdict is from the `screen` command, whose clients' ids are their names."""
    return all(client.id == client.name for client in verdict.clients)


def _what_left(verdict: Verdict) -> str:
    """Return the paragraph of sent.html that says what left the nodes.

    Before 0.3.0, `linear` sent more than totals. Its verdicts are known by having no `triggers`.
    """
    if _is_of_files(verdict):
        return "nothing"
    if verdict.epsilon is not None:
        return "private"
    if verdict.method in ("neural", "paper"):
        return "gradients"
    return "totals" if verdict.method == "linear" and verdict.triggers is not None else "unknown"


def _is_whole(path: Path) -> bool:
    """Whether the path asks for the report of its whole folder, and not of one verdict."""
    return path.is_dir() or path.name in ("result.json", "results.csv")


def _folder(path: Path) -> Path:
    if not path.exists():
        raise DataError(f"{path} does not exist; give a saved verdict, run or sweep")
    return path if path.is_dir() else path.parent


def _load(path: Path) -> tuple[Path, Verdict, History | None]:
    """Return the verdict's file, the verdict and its history. Only verdict.json has a history."""
    file = _folder(path) / _VERDICT if _is_whole(path) else path
    if not file.exists():
        raise DataError(
            f"{file.parent} holds no {_VERDICT}; give the folder that a screened strategy, "
            "`screen` or `simulate` wrote, or for a whole report that of a finished sweep"
        )
    return file, Verdict.load(file), History(file.parent) if file.name == _VERDICT else None


def _find(verdict: Verdict, name: str) -> ClientVerdict:
    found = [client for client in verdict.clients if client.name == name]
    found = found or [client for client in verdict.clients if client.id == name]
    if not found:
        raise unknown("client", name, [*map(name_of, verdict.clients)])
    if len(found) > 1:
        ids = ", ".join(printable(client.id) for client in found[:5])
        raise SettingsError(f"{len(found)} nodes are named {name!r}; give one's id, such as {ids}")
    return found[0]
