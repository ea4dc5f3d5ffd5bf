"""Filling the templates. Every value is escaped, and the page may load and send nothing."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flwr_robust.errors import DataError
from flwr_robust.files import atomic_path
from flwr_robust.report.html import charts
from flwr_robust.report.html.answers import CLOSE, Answers
from flwr_robust.report.html.saved import MEASURES, Run, Sweep
from flwr_robust.report.reach import by_attention, status_of
from flwr_robust.verdict import ClientVerdict, Verdict, printable

if TYPE_CHECKING:
    from flwr_robust.report.html.evidence import Evidence

_PACKAGE = "flwr_robust.report.html"


def write_report(path: Path, out: Path | None = None) -> Path:
    """Write the page for a verdict's file, or a run's, a sweep's or a checkpoint's folder."""
    folder = path if path.is_dir() else path.parent
    whole = path.is_dir() or path.name in ("result.json", "results.csv")
    if not path.exists():
        raise DataError(f"{path} does not exist; give a saved verdict, run or sweep")
    if not whole:
        page = verdict_page(Verdict.load(path), title=path.name)
    elif (folder / "verdict.json").exists():
        verdict = Verdict.load(folder / "verdict.json")
        page = verdict_page(verdict, title=folder.resolve().name, run=_run_of(verdict, folder))
    elif (folder / "figure.png").exists():
        page = _render("sweep.html", title=folder.resolve().name, sweep=Sweep.load(folder))
    else:
        raise DataError(
            f"{folder} holds no verdict.json and no finished sweep; "
            "give the folder that `screen`, `simulate` or `sweep` wrote"
        )
    out = out or folder
    return write_page(page, out / "report.html" if out.is_dir() else out)


def write_page(page: str, path: Path) -> Path:
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def verdict_page(
    verdict: Verdict,
    *,
    title: str,
    run: Run | None = None,
    notes: Sequence[str] = (),
    evidence: "Evidence | None" = None,
) -> str:
    """`run` adds the ground truth and training, and `notes` say how the data were read."""
    answers = Answers(verdict)
    groups = {client.id: group for group in answers.groups for client in group.clients}
    rows = [
        {
            "name": _name(client),
            "id": printable(client.id),
            "status": status_of(client),
            "group": group.title if (group := groups.get(client.id)) else "",
            "tone": group.tone if group else "trusted",
            "score": client.score,
            "detectable": client.detectable,
            "weight": client.weight,
            "examples": client.examples,
            "truth": run.truth(client) if run else "",
            "reason": printable(client.reason),
        }
        for client in by_attention(verdict)
    ]
    return _render(
        "verdict.html",
        title=title,
        verdict=verdict,
        answers=answers,
        run=run,
        notes=notes,
        evidence=evidence,
        rows=rows,
        own_ids=any(client.name not in ("", client.id) for client in verdict.clients),
        charts=charts,
        close=CLOSE,
    )


def _run_of(verdict: Verdict, folder: Path) -> Run | None:
    """A result that a later `screen --out` has left behind is not this verdict's ground truth."""
    if not (folder / "result.json").exists() or all(c.id == c.name for c in verdict.clients):
        return None
    return Run.load(folder / "result.json")


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters |= {
        "name": _name,
        "count_of": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "thousands": "{:,}".format,
        "percent": "{:.1%}".format,
        "python": lambda texts: json.dumps(list(texts)),
    }
    assets = files(_PACKAGE) / "templates"
    style, script = (
        Markup((assets / name).read_text("utf-8")) for name in ("page.css", "table.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).render(
        style=style, script=script, script_digest=digest, measures=MEASURES, **values
    )


def _name(client: ClientVerdict) -> str:
    return printable(client.name or client.id)


def _visible(value: object) -> object:
    """Show control characters as escapes, so that a name cannot reorder the text around it."""
    return printable(value) if type(value) is str else value
