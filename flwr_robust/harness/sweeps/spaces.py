"""Clients as points: by the paper's discriminator, and by their gradients.

F_i is the discriminator's mean output on client i's samples.
"""

from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray

from flwr_robust.harness.defenses import build_method
from flwr_robust.harness.simulation import Simulation
from flwr_robust.methods.base import Findings, Session
from flwr_robust.methods.trained.messages import Discriminator
from flwr_robust.methods.trained.paper import Paper, PaperState
from flwr_robust.methods.trained.rounds import class_outputs
from flwr_robust.methods.trained.statistics import mean_outputs, relative_deviations
from flwr_robust.schema import Array
from flwr_robust.verdict import Finding, Reason

Floats = NDArray[np.float64]

_SNAPSHOTS = 10
_OBSERVED = Finding(False, 0, Reason("observed", "It was only observed."))


@dataclass(frozen=True, kw_only=True)
class _Observed(Paper):
    """The paper's first passes, noting every client's F_i by (pass, step). It removes nobody."""

    passes: int
    every: int
    values: dict[tuple[int, int], dict[str, float]] = field(default_factory=dict)
    position: list[int] = field(default_factory=list)
    """The current pass and step, as a list because the class is frozen."""

    def screen(self, session: Session, saved: PaperState | None) -> Findings:
        scores = dict.fromkeys(session.nodes, 0.0)
        for number in range(self.passes):
            self.position[:] = [number, 0]
            nodes = [node for node, score in scores.items() if score < self.eta]
            values = self._note(
                session, self.train(session, PaperState(passes=number, scores={}), nodes)
            )
            deviations = relative_deviations(np.array([values[node] for node in nodes]))
            for node, deviation in zip(nodes, deviations, strict=True):
                scores[node] += deviation
        return Findings(dict.fromkeys(scores, _OBSERVED), 1)

    def gradient(self, session: Session, cohort: list[str], at: Discriminator) -> Array | None:
        if self.position[1] % self.every == 0:
            self._note(session, at)
        self.position[1] += 1
        return super().gradient(session, cohort, at)

    def _note(self, session: Session, at: Discriminator) -> dict[str, float]:
        nodes, sums, counts = class_outputs(session, session.nodes, at, self.noise(session))
        values = dict(zip(nodes, mean_outputs(sums, counts).tolist(), strict=True))
        self.values[self.position[0], self.position[1]] = values
        return values


def separation(simulation: Simulation) -> dict[int, Floats]:
    """Every client's F_i at some steps of the first pass."""
    every = max(1, _paper(simulation).steps // _SNAPSHOTS)
    return {step: values for (_, step), values in _observe(simulation, 1, every).items()}


def discriminator_space(simulation: Simulation) -> Floats:
    """A row for each client, with its F_i after the first pass and after the second."""
    steps = _paper(simulation).steps
    values = _observe(simulation, 2, steps)
    return np.column_stack([values[0, steps], values[1, steps]])


def gradient_space(simulation: Simulation, arrays: ArrayRecord) -> Floats:
    """A row for each client, with the top two principal components of its gradient."""
    model, gradients = simulation.model(arrays), []
    for x, y, _ in simulation.federation:
        inputs, labels = (torch.from_numpy(part).to(model.mean.device) for part in (x, y))
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        parts = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])
        gradients.append(torch.cat([part.flatten() for part in parts]).cpu())
    centred = torch.stack(gradients)
    centred -= centred.mean(dim=0)
    values, vectors = np.linalg.eigh((centred @ centred.T).double().numpy())
    return np.asarray(vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1])))


def _paper(simulation: Simulation) -> Paper:
    method = build_method(simulation.settings.model_copy(update={"defense": "paper"}))
    assert isinstance(method, Paper)
    return method


def _observe(simulation: Simulation, passes: int, every: int) -> dict[tuple[int, int], Floats]:
    method = _Observed(**asdict(_paper(simulation)), passes=passes, every=every)
    simulation.screen(method)
    return {
        position: np.array([values[str(node)] for node in simulation.node_ids])
        for position, values in method.values.items()
    }
