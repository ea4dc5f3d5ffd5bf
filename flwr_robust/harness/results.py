"""A finished simulation, and the files that hold it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from flwr_robust.files import atomic_path
from flwr_robust.harness.models import Classifier
from flwr_robust.harness.settings import Settings
from flwr_robust.verdict import Verdict

FORMAT_VERSION = 1

Measures = dict[str, float | None]


@dataclass(frozen=True)
class Result:
    """A finished simulation.

    Attributes:
        settings: What was simulated.
        measures: The final model's accuracies, what was kept, and the costs, by name.
        history: The accuracies at about ten rounds along the way.
        poisoned: The names of the clients that truly hold poison.
        verdict: The defence's verdict.
        model: The trained model, which standardises its own inputs.
    """

    settings: Settings
    measures: Measures
    history: list[dict[str, float]]
    poisoned: list[str]
    verdict: Verdict
    model: Classifier

    @property
    def warnings(self) -> tuple[str, ...]:
        if all(parameter.isfinite().all() for parameter in self.model.parameters()):
            return self.verdict.warnings
        diverged = f"Training with {self.settings.defense} diverged. Lower --learning-rate."
        return (*self.verdict.warnings, diverged)

    def save(self, folder: Path, compared: Sequence["Result"] = ()) -> None:
        """Write result.json, verdict.json and model.pt.

        Args:
            folder: Where to write them.
            compared: Other defences' results on the same federation, to list in result.json.
        """
        results = {result.settings.defense: result for result in (self, *compared)}
        oracle = results.get("oracle")

        def summary(result: Result) -> dict[str, Any]:
            loss = attack_loss(result.measures, oracle.measures) if oracle else None
            return {**result.measures, "attack_loss": loss, "history": result.history}

        self.verdict.save(folder / "verdict.json")
        model = BytesIO()  # writing a file itself, torch would hide a full disk in a RuntimeError
        torch.save({key: value.cpu() for key, value in self.model.state_dict().items()}, model)
        with atomic_path(folder / "model.pt") as draft:
            draft.write_bytes(model.getbuffer())
        write_json(
            folder / "result.json",
            {
                "settings": self.settings.model_dump(),
                **summary(self),
                "poisoned_clients": self.poisoned,
                "compared": {result.settings.defense: summary(result) for result in compared},
            },
        )


def attack_loss(measures: Measures, oracle: Measures) -> float:
    """The test accuracy given up against training on exactly the honest clients."""
    return (oracle["test_accuracy"] or 0.0) - (measures["test_accuracy"] or 0.0)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_path(path) as draft:
        text = json.dumps({"version": FORMAT_VERSION, **content}, indent=2)
        draft.write_text(text + "\n", encoding="utf-8")
