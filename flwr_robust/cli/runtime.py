"""What several commands share: options, notes on what was read, and a progress bar."""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

_SHOWN_NOTES = 10

FEATURES = "A pretrained model to screen through: a folder, or timm/resnet18.a1_in1k, say."
CLEAN = "Keep a suspect client if it passes once its suspect samples are set aside."


def option(panel: str, text: str, default: str | None = None, **more: Any) -> Any:
    """An option whose default is left to the settings, and is only described here."""
    return typer.Option(help=text, show_default=default or False, rich_help_panel=panel, **more)


DataDir = Annotated[
    Path | None, option("Running", "Where data sets are kept, or downloaded to.", "data")
]
Engine = Annotated[str | None, option("Running", "local (in this process) or ray.", "local")]
Device = Annotated[str | None, option("Running", "auto, cpu or cuda.", "auto")]
RayAddress = Annotated[str | None, option("Running", "The Ray cluster to join: HOST:PORT or auto.")]
RayCpus = Annotated[float | None, option("Running", "Cores for each Ray actor.", "1")]
RayGpus = Annotated[float | None, option("Running", "GPUs for each Ray actor.", "0.25 on cuda")]
RayActors = Annotated[int | None, option("Running", "Number of Ray actors.", "as many as fit")]
_PANEL = "Your own data"
_TASKS = "classification, regression, multilabel, segmentation or generation."
Task = Annotated[str | None, option(_PANEL, _TASKS, "inferred")]
LabelColumn = Annotated[str | None, option(_PANEL, "The column of targets.", "label")]
NoHeader = Annotated[
    bool,
    typer.Option("--no-header", help="Name the columns 1, 2 and so on.", rich_help_panel=_PANEL),
]
TextColumns = Annotated[list[str] | None, option(_PANEL, "A column of text. Repeat for more.")]
ClientColumn = Annotated[str | None, option(_PANEL, "Split one table by this column.")]
IgnoreColumn = Annotated[
    list[str] | None, option(_PANEL, "A column to leave out. Repeat for more.")
]
Partitioner = Annotated[
    str | None,
    option(_PANEL, "Split with Flower Datasets: 'dirichlet(num_partitions=20, alpha=0.5)'."),
]
Encoding = Annotated[str | None, option(_PANEL, "The encoding of text files.", "utf-8")]
Decimal = Annotated[str | None, option(_PANEL, "point or comma, where 1,234 is ambiguous.")]


def given(context: typer.Context, names: Container[str]) -> dict[str, Any]:
    """The options among `names` that the user has set."""
    return {
        key: value for key, value in context.params.items() if key in names and value is not None
    }


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function of (stage, done, total), and keep round-by-round logs off the screen."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    logging.getLogger("flwr").setLevel(logging.ERROR)
    stage = TextColumn("{task.description}", markup=False)
    columns = (stage, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True)) as bar:
        tasks = {}

        def update(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done, total=total)

        yield update


def show_notes(notes: Sequence[str]) -> None:
    """Say on standard error what reading has left out."""
    from flwr_robust.verdict import printable

    for note in notes[:_SHOWN_NOTES]:
        typer.echo(f"Note: {printable(note)}", err=True)
    if len(notes) > _SHOWN_NOTES:
        typer.echo(f"... and {len(notes) - _SHOWN_NOTES:,} more notes", err=True)
