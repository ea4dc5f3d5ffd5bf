"""The list of commands."""

import typer

from flwr_robust.cli.report import report
from flwr_robust.cli.screen import screen
from flwr_robust.cli.simulate import simulate
from flwr_robust.cli.sweep import sweep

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
