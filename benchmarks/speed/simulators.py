"""One simulation on the harness's engines, on Flower's own, and as a plain PyTorch loop."""

from pathlib import Path
from time import perf_counter
from typing import Any, Literal

import torch
from torch.nn.functional import cross_entropy

from benchmarks import data
from flwr_robust.harness import Runtime, Settings, simulate
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.measures import accuracy
from flwr_robust.harness.models import Classifier, build_model
from flwr_robust.harness.samples import to_float
from flwr_robust.harness.training import decayed

APP = Path(__file__).resolve().parents[2] / "simulations/app"
MNIST: dict[str, Any] = {"dataset": "mnist", "samples": 30, "reuse": True, "seed": 100}
# A round draws 62 of the 2,500, of whom 50 are honest on average.
RUN: dict[str, Any] = MNIST | {"clients": 2500, "rounds": 100, "fraction": 0.025}
ORACLE: dict[str, Any] = RUN | {"defense": "oracle"}
LEARNING_RATE = 0.5


def harness(engine: Literal["local", "ray"] = "local", *, screening: bool = True) -> None:
    runtime = Runtime(data_dir=data.folder(), device="cpu", engine=engine)
    simulate(Settings(**RUN if screening else ORACLE), runtime)


def bare_loop() -> dict[str, float]:
    """Average the honest clients' steps, with no Flower, no messages and no verdict."""
    settings = Settings(**ORACLE)
    federation = Federation.load(settings, data.folder())
    model = build_model(settings, federation.dataset)
    parameters, poisoned = list(model.parameters()), federation.poisoned
    for server_round in range(1, settings.rounds + 1):
        drawn = torch.randperm(len(federation))[: round(settings.fraction * len(federation))]
        cohort = [client for client in drawn.tolist() if not poisoned[client]]
        rate = decayed(LEARNING_RATE, server_round, settings.rounds)
        totals = [torch.zeros_like(parameter) for parameter in parameters]
        for client in cohort:
            x, y, _ = federation[client]
            loss = cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y))
            gradients = torch.autograd.grad(loss, parameters)
            for total, parameter, gradient in zip(totals, parameters, gradients, strict=True):
                total += parameter.detach().sub(gradient, alpha=rate)
        for total, parameter in zip(totals, parameters, strict=True):
            parameter.detach().copy_(total / len(cohort))
    return tested(model, federation)


def tested(model: Classifier, federation: Federation) -> dict[str, float]:
    dataset = federation.dataset
    return {"accuracy": accuracy(model, to_float(dataset.test_x), dataset.test_y)}


def flwr_run(rounds: int = 10) -> dict[str, float]:
    """Run the app with an actor on each core, and extend its rounds' time to the whole run's."""
    from benchmarks.deployment.flower import Flower

    config = RUN | {"rounds": rounds, "data-dir": data.folder(), "out": "out", "device": "cpu"}
    federation = f"num-supernodes={config.pop('clients')} client-resources-num-cpus=1"
    with Flower(Path.cwd()) as flower:
        start = perf_counter()
        flower.start_simulation_link()
        run = flower.run(APP, config, "--federation-config", federation)

        def when(pattern: str) -> float:
            run.wait_for(pattern)
            return perf_counter() - start

        first, last = when(r"\[ROUND 1/"), when("Strategy execution finished")
        saved = when("Saved the results")
        flower.finish(run)
    return {"whole": saved + (RUN["rounds"] - rounds) * (last - first) / rounds}
