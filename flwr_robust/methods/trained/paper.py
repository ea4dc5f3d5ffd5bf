"""Algorithms 2 and 4 of Yu and Fang, as printed.

"Near Optimal Robust Federated Learning Against Data Poisoning Attack".
"""

from dataclasses import dataclass

import numpy as np

from flwr_robust.errors import SettingsError
from flwr_robust.methods.base import Findings, Session
from flwr_robust.methods.trained.messages import Differentiate, Discriminator
from flwr_robust.methods.trained.rounds import TrainedMethod, TrainedState, class_outputs, slopes
from flwr_robust.methods.trained.statistics import (
    mean_outputs,
    relative_deviations,
    variance_gradient,
)
from flwr_robust.schema import Array
from flwr_robust.verdict import Finding, Reason

REACHED_ETA = Reason("set-apart", "Its data differ from the other clients': its score reached eta.")
BELOW_ETA = Reason("ordinary", "Passed. Its score stayed below the threshold, eta.")


class PaperState(TrainedState):
    scores: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Paper(TrainedMethod[PaperState]):
    """The paper's method. It removes up to 2 alpha of the clients, whether or not any is poisoned.

    Args:
        alpha: The share of poisoned clients to allow for, below 1/3.
        eta: The accumulated score at which a client is removed.
        output: `simplex` is Equation 8's single output; `label` has one output for each label.
        steps: Rounds of ascent in each pass.
        cohort: Clients sampled in each of those rounds.
        learning_rate: Adam's rate.

    Example:
        >>> from flwr_robust import Paper, RobustFedAvg
        >>> strategy = RobustFedAvg(method=Paper(alpha=0.1, output="simplex"))
    """

    name = "paper"
    state_type = PaperState
    rounds_a_step = 1
    eta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.eta <= 100:
            raise SettingsError(f"eta is {self.eta:g}; choose a value above 0 and at most 100")

    def screen(self, session: Session, saved: PaperState | None) -> Findings:
        state = saved or PaperState(scores={})
        scores = state.scores

        def remaining() -> list[str]:
            return [node for node in session.nodes if scores.get(node, 0) < self.eta]

        while self.may_continue(session, state.passes):
            trained = self.train(session, state, remaining())
            nodes, sums, counts = class_outputs(session, remaining(), trained, self.noise(session))
            session.require_quorum()
            if not nodes or not (raises := relative_deviations(mean_outputs(sums, counts))).any():
                break
            raised = np.array([scores.get(node, 0) for node in nodes]) + raises
            if (raised < self.eta).sum() < round((1 - 2 * self.alpha) * len(session.nodes), 9):
                break  # the weights from before this pass are the result
            scores.update(zip(nodes, raised.tolist(), strict=True))
            state.passes += 1
        findings = {node: self._finding(scores.get(node, 0)) for node in session.nodes}
        return Findings(findings, self.eta)

    def gradient(self, session: Session, cohort: list[str], at: Discriminator) -> Array | None:
        weights = np.ones(len(at.data.labels))
        request = Differentiate(
            discriminator=at, class_weights=weights, release=self.noise(session)
        )
        replies = slopes(session, dict.fromkeys(cohort, request))
        if not replies:
            return None
        values = np.array([reply.value for reply in replies])
        return variance_gradient(values, np.array([reply.gradient for reply in replies]))

    def _finding(self, score: float) -> Finding:
        if score >= self.eta:
            return Finding(True, score, REACHED_ETA)
        return Finding(False, score, BELOW_ETA)
