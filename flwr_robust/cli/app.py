"""The list of commands, and `flwr-robust report`."""

from pathlib import Path
from typing import Annotated

import typer

from flwr_robust.cli.screen import screen
from flwr_robust.cli.simulate import simulate
from flwr_robust.cli.sweep import sweep


def report(
    path: Annotated[
        Path,
        typer.Argument(
            help="A verdict's file, or the folder of a run, a sweep or a checkpoint.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The file to write.", show_default="report.html beside it")
    ] = None,
) -> None:
    """Turn a saved verdict, run or sweep into one self-contained HTML page."""
    from flwr_robust.report.html import write_report

    typer.echo(f"Saved {write_report(path, out)}")


app = typer.Typer(
    help="Screen out clients with poisoned data before federated training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(screen)
app.command()(simulate)
app.command()(sweep)
app.command()(report)
