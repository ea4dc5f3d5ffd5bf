"""What the commands that read the user's data share: their options, and showing what was read."""

from collections.abc import Sequence
from typing import Annotated

import typer

from flwr_robust.cli.runtime import option

_PANEL = "Your own data"
_SHOWN_NOTES = 10

LabelColumn = Annotated[str | None, option(_PANEL, "The column of labels.", "label")]
ClientColumn = Annotated[str | None, option(_PANEL, "Split one table by this column.")]
IgnoreColumn = Annotated[list[str] | None, option(_PANEL, "Leave it out. Repeat for more.")]
Partitioner = Annotated[
    str | None,
    option(_PANEL, "Split with Flower Datasets: 'dirichlet(num_partitions=20, alpha=0.5)'."),
]
Encoding = Annotated[str | None, option(_PANEL, "Of CSV files.", "utf-8")]
Decimal = Annotated[str | None, option(_PANEL, "point or comma, where 1,234 is ambiguous.")]


def show_notes(notes: Sequence[str]) -> None:
    """Say on standard error what reading has left out."""
    from flwr_robust.verdict import printable

    for note in notes[:_SHOWN_NOTES]:
        typer.echo(f"Note: {printable(note)}", err=True)
    if len(notes) > _SHOWN_NOTES:
        typer.echo(f"... and {len(notes) - _SHOWN_NOTES:,} more notes", err=True)
