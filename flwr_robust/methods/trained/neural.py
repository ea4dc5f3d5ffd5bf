"""The paper's trained discriminator, centred on labels, which stops when nobody stands out."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.errors import SettingsError
from flwr_robust.methods.base import ORDINARY, Findings, Session
from flwr_robust.methods.trained.messages import Differentiate, Discriminator
from flwr_robust.methods.trained.rounds import TrainedMethod, TrainedState, class_outputs, slopes
from flwr_robust.methods.trained.statistics import centred_class_weights, standout_scores
from flwr_robust.schema import Array
from flwr_robust.verdict import Finding, Reason

MAX_PASSES = 8

SET_APART = Reason(
    "set-apart", "Its data differ from the other clients', most of all in class {label}."
)
CAPPED = Reason("capped", "It stands out, but still trains, as the cap on removals was reached.")


class NeuralState(TrainedState):
    removed: dict[str, tuple[float, str]]
    """Each removed node's score and its oddest class."""


@dataclass(frozen=True, kw_only=True)
class Neural(TrainedMethod[NeuralState]):
    """Trains a discriminator in which a client's mix of labels cancels, and removes outliers.

    Each step takes two rounds: the cohort sends its outputs, and then gradients weighted by those.

    Args:
        alpha: The share of poisoned clients to allow for. At most twice as many are removed.
        false_removal_rate: The nominal share of honest clients among those removed.
        output: `label` has one output for each label; `simplex` is the paper's Equation 8.
        steps: Steps of ascent in each pass.
        cohort: Clients sampled for each step.
        learning_rate: Adam's rate.

    Example:
        >>> from flwr_robust import Neural, RobustFedAvg
        >>> strategy = RobustFedAvg(method=Neural(alpha=0.1, steps=10))
    """

    name = "neural"
    state_type = NeuralState
    rounds_a_step = 2
    false_removal_rate: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.false_removal_rate < 1:
            raise SettingsError("false_removal_rate must lie between 0 and 1, such as 0.01")

    def screen(self, session: Session, saved: NeuralState | None) -> Findings:
        state = saved or NeuralState(removed={})
        removed = state.removed
        cap = int(min(2 * self.alpha, 0.499) * len(session.participants))
        # With the same few clients at every step it would overfit, so hold half their samples out.
        few = len(session.participants) < self.cohort and not session.private
        kept: dict[str, float] = {}
        warnings: tuple[str, ...] = ()

        while state.passes < MAX_PASSES and self.may_continue(session, state.passes):
            remaining = [node for node in session.nodes if node not in removed]
            trained = self.train(session, state, remaining, hold_out=few)
            nodes, sums, counts = class_outputs(session, remaining, trained, self.noise(session))
            session.require_quorum()
            scores, oddest = standout_scores(sums, counts, self.false_removal_rate)
            kept = dict(zip(nodes, scores.tolist(), strict=True))
            outliers = [i for i in np.argsort(-scores) if scores[i] > 1]
            if not outliers:
                break
            if len(outliers) > (room := cap - len(removed)):
                warnings = (f"The cap of {cap} removals was reached: suspect clients still train.",)
            for i in outliers[:room]:
                removed[nodes[i]] = (kept[nodes[i]], session.schema.labels[oddest[i]])
            if warnings:
                break
            state.passes += 1

        def finding(node: str) -> Finding:
            if node in removed:
                score, label = removed[node]
                return Finding(True, score, SET_APART.of(label=label), (label,))
            if (score := kept.get(node, 0.0)) > 1:
                return Finding(False, score, CAPPED)
            return Finding(False, score, ORDINARY)

        return Findings({node: finding(node) for node in session.nodes}, 1.0, warnings)

    def gradient(self, session: Session, cohort: list[str], at: Discriminator) -> Array | None:
        release = self.noise(session)
        nodes, sums, counts = class_outputs(session, cohort, at, release)
        if not nodes:
            return None
        requests = {
            node: Differentiate(discriminator=at, class_weights=weights, release=release)
            for node, weights in zip(nodes, centred_class_weights(sums, counts), strict=True)
        }
        replies = slopes(session, requests)
        return np.asarray(sum(reply.gradient for reply in replies)) if replies else None
