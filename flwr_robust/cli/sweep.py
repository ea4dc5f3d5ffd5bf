"""`flwr-robust sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from flwr_robust.cli import runtime
from flwr_robust.cli.runtime import given, option, progress_bar


def sweep(
    context: typer.Context,
    configs: Annotated[list[Path], typer.Argument(help="Experiments, as TOML files.")],
    out: Annotated[
        Path | None,
        option(
            "Running", "Folder for the results. Several configs get a subfolder each.", "runs/NAME"
        ),
    ] = None,
    quick: Annotated[bool, option("Running", "Try the config at a tiny size on digits.")] = False,
    data_dir: runtime.DataDir = None,
    engine: runtime.Engine = None,
    device: runtime.Device = None,
    ray_address: runtime.RayAddress = None,
    ray_cpus: runtime.RayCpus = None,
    ray_gpus: runtime.RayGpus = None,
    ray_actors: runtime.RayActors = None,
) -> None:
    """Run grids of settings and seeds into tables and figures. Run it again to resume."""
    from flwr_robust.errors import SettingsError
    from flwr_robust.files import make_writable
    from flwr_robust.harness.settings import Runtime
    from flwr_robust.harness.sweeps.experiment import Experiment

    where = Runtime(**given(context, Runtime.model_fields))
    experiments = {config.stem + "-quick" * quick: Experiment.load(config) for config in configs}
    if len(experiments) < len(configs):
        raise SettingsError("Two configs have the same name, and so the same folder. Rename one.")

    from flwr_robust.harness.sweeps.outputs import run_experiment
    from flwr_robust.report import write_report

    root = out or Path("runs")
    folders = [root if out and len(configs) == 1 else root / name for name in experiments]
    for folder in folders:
        make_writable(folder)
    for folder, experiment in zip(folders, experiments.values(), strict=True):
        with progress_bar() as progress:
            sized = experiment.shrunk() if quick else experiment
            written = run_experiment(sized, folder, where, work=root / "work", progress=progress)
        if experiment.kind == "comparison":
            written.append(write_report(folder))
        typer.echo(f"Saved {', '.join(path.name for path in written)} in {folder}")
