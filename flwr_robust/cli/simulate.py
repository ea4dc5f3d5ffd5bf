"""`flwr-robust simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from flwr_robust.cli import runtime
from flwr_robust.cli.runtime import given, option, progress_bar

_DATASETS = (
    "digits, digits-table, mnist, fashion-mnist, cifar10, writers, or your own: "
    "a file, a folder or hf:NAME."
)
_ATTACKS = (
    "none, label-flip, random-flip, targeted-flip, hidden-class, backdoor, clean-label-backdoor, "
    "badnets, blended, sig, low-frequency, ftrojan, wanet, tact, adaptive-blend, dba, "
    "or for text rare-word or added-sentence. Join two with +."
)
_DEFENSES = (
    "linear, neural, paper, oracle, sample-oracle, none, krum, multi-krum, geometric-median, "
    "iterative-filtering, lfighter, sce, flame, rlr, alignins, median or trimmed-mean."
)
_COMPARE = "Another defense to run beside it. Repeat for more."


def simulate(
    context: typer.Context,
    dataset: Annotated[str | None, option("Data", _DATASETS, "digits")] = None,
    clients: Annotated[int | None, option("Data", "Number of clients.", "up to 250")] = None,
    samples: Annotated[int | None, option("Data", "Samples for each client.", "30")] = None,
    unequal: Annotated[bool, option("Data", "Draw log-normal sizes around --samples.")] = False,
    gamma: Annotated[float | None, option("Data", "Label skew: 1 is strong.", "IID")] = None,
    reuse: Annotated[bool, option("Data", "Let clients share samples.")] = False,
    task: runtime.Task = None,
    label_column: runtime.LabelColumn = None,
    no_header: runtime.NoHeader = False,
    text_column: runtime.TextColumns = None,
    client_column: runtime.ClientColumn = None,
    ignore_column: runtime.IgnoreColumn = None,
    partitioner: runtime.Partitioner = None,
    encoding: runtime.Encoding = None,
    decimal: runtime.Decimal = None,
    attack: Annotated[str | None, option("Attack", _ATTACKS, "label-flip")] = None,
    poisoned: Annotated[
        float | None, option("Attack", "Share of clients that attack.", "0.2")
    ] = None,
    poison_rate: Annotated[
        float | None, option("Attack", "Share of their samples changed.", "1")
    ] = None,
    defense: Annotated[str | None, option("Defense", _DEFENSES, "linear")] = None,
    alpha: Annotated[float | None, option("Defense", "Poisoned share to allow for.", "0.2")] = None,
    features: Annotated[str | None, option("Defense", runtime.FEATURES, "none")] = None,
    clean: Annotated[bool, option("Defense", runtime.CLEAN)] = False,
    screen_epsilon: Annotated[
        float | None, option("Defense", "A client's privacy budget for screening.", "no noise")
    ] = None,
    screen_delta: Annotated[float | None, option("Defense", "That budget's delta.", "1e-5")] = None,
    bucket_size: Annotated[int | None, option("Defense", "Average replies in groups.", "1")] = None,
    compare: Annotated[
        list[str] | None, option("Defense", _COMPARE, "none and oracle on digits")
    ] = None,
    model: Annotated[str | None, option("Training", "mlp, cnn or vgg13.", "mlp")] = None,
    width: Annotated[int | None, option("Training", "Layer width of mlp and vgg13.", "128")] = None,
    depth: Annotated[int | None, option("Training", "The MLP's hidden layers.", "2")] = None,
    rounds: Annotated[int | None, option("Training", "Training rounds.", "60")] = None,
    fraction: Annotated[
        float | None, option("Training", "Share of clients in each round.", "0.2")
    ] = None,
    learning_rate: Annotated[float | None, option("Training", "Initial rate.", "by model")] = None,
    local_steps: Annotated[
        int | None, option("Training", "Gradient steps in each round.", "1")
    ] = None,
    local_epochs: Annotated[
        int | None, option("Training", "Passes in each round, in place of --local-steps.", "none")
    ] = None,
    batch_size: Annotated[int | None, option("Training", "Most samples in a step.", "128")] = None,
    train_epsilon: Annotated[
        float | None, option("Training", "A client's privacy budget for its gradients.", "no noise")
    ] = None,
    seed: Annotated[int | None, option("Running", "Fixes the whole result.", "0")] = None,
    out: Annotated[Path, option("Running", "Folder for the results.", "runs/latest")] = Path(
        "runs/latest"
    ),
    data_dir: runtime.DataDir = None,
    engine: runtime.Engine = None,
    device: runtime.Device = None,
    ray_address: runtime.RayAddress = None,
    ray_cpus: runtime.RayCpus = None,
    ray_gpus: runtime.RayGpus = None,
    ray_actors: runtime.RayActors = None,
) -> None:
    """Poison a simulated federation, defend it, train a model and measure the outcome."""
    from flwr_robust.harness.settings import Runtime, Settings

    settings = Settings(**given(context, Settings.model_fields))
    where = Runtime(**given(context, Runtime.model_fields))
    others = compare or (["none", "oracle"] if settings.dataset == "digits" else [])
    plans = [settings] + [
        settings.model_copy(update={"defense": name, "bucket_size": 1, "clean": False})
        for name in dict.fromkeys(others)
        if name != settings.defense
    ]

    from rich.console import Console

    from flwr_robust.cli.terminal import result_table
    from flwr_robust.files import make_writable
    from flwr_robust.harness import launch
    from flwr_robust.report import write_report

    federations = [launch.prepare(plan, where) for plan in plans]
    runtime.show_notes(federations[0].dataset.notes)
    make_writable(out)
    with launch.kept_warm(where) as warm, progress_bar() as progress:
        result, *compared = [launch.simulate(plan, warm, progress=progress) for plan in plans]
    result.save(out, compared)
    write_report(out)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(result_table([result, *compared]))
    for warning in (text for each in (result, *compared) for text in each.warnings):
        console.print(f"Warning: {warning}", style="yellow")
    console.print(
        f"Saved report.html, result.json, verdict.json and model.pt in {out}", soft_wrap=True
    )
