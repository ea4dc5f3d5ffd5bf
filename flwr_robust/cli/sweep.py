"""`flwr-robust sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from flwr_robust.cli import runtime
from flwr_robust.cli.runtime import given, option, progress_bar


def sweep(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="The experiment, as a TOML file.")],
    out: Annotated[Path | None, option("Running", "Folder for the results.", "runs/CONFIG")] = None,
    quick: Annotated[bool, option("Running", "Try the config at a tiny size on digits.")] = False,
    data_dir: runtime.DataDir = None,
    engine: runtime.Engine = None,
    device: runtime.Device = None,
    ray_address: runtime.RayAddress = None,
    ray_cpus: runtime.RayCpus = None,
    ray_gpus: runtime.RayGpus = None,
    ray_actors: runtime.RayActors = None,
) -> None:
    """Run a grid of settings and seeds into tables and figures. Run it again to resume."""
    from flwr_robust.harness.settings import Runtime
    from flwr_robust.harness.sweeps.experiment import Experiment

    where = Runtime(**given(context, Runtime.model_fields))
    experiment = Experiment.load(config).shrunk() if quick else Experiment.load(config)
    out = out or Path("runs", config.stem + "-quick" * quick)

    from flwr_robust.report.experiment import run_experiment
    from flwr_robust.report.html import write_report

    with progress_bar() as progress:
        written = run_experiment(experiment, out, where, progress=progress)
    if experiment.kind == "comparison":
        written.append(write_report(out))
    typer.echo(f"Saved {', '.join(path.name for path in written)} in {out}")
