"""The `flwr-robust` command. Commands import what they need when they run, to keep help quick."""

import atexit
import gc
import io
import sys

from flwr_robust.errors import FlwrRobustError, explain
from flwr_robust.lazy import how_to_install


def main() -> None:
    """Run the command, and print an expected error as one line."""
    # Collect garbage rarely: imports and messages make a million objects, but few cycles.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may not encode a client's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from flwr_robust.cli.app import app

        app()
    except (FlwrRobustError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")
    except ModuleNotFoundError as error:
        extra = "screen" if sys.argv[1:2] == ["screen"] else "simulation"
        sys.exit(f"Error: {how_to_install(error.name, extra=extra, needed_by='this command')}")
