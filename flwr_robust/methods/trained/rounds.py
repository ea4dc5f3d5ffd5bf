"""What `paper` and `neural` share: passes that each train a discriminator by federated ascent."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from flwr_robust.errors import ScreeningError, SettingsError
from flwr_robust.methods.base import Method, S, Session, State
from flwr_robust.methods.trained.messages import Differentiate, Discriminator, Evaluate, Slope
from flwr_robust.methods.trained.statistics import Ascent
from flwr_robust.protocol.describe import HOLDERS
from flwr_robust.protocol.wire import Release
from flwr_robust.schema import Array
from flwr_robust.verdict import Reason

PRIVATE_PASSES = 3
"""The noise depends on the number of releases, so under a privacy budget that is fixed."""

OTHER_NETWORK = Reason(
    "other-discriminator", "Its gradient is misshapen; use the same discriminator on all nodes."
)


class PassState(State):
    """How far the ascent of pass `number` has come."""

    number: int
    next: int
    state: Ascent


class TrainedState(State):
    """It is saved after every step, so that a restart loses none that was finished."""

    passes: int = 0
    ascent: PassState | None = None


@dataclass(frozen=True, kw_only=True)
class TrainedMethod(Method[S]):
    """Options and rounds of a method that trains its discriminator."""

    rounds_a_step: ClassVar[int]
    fewest_records = 1  # leaving small nodes out of the totals would hide nothing here

    alpha: float = 0.2
    output: Literal["label", "simplex"] = "label"
    steps: int = 30
    cohort: int = 50
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1 / 3:
            raise SettingsError(f"alpha is {self.alpha:g}; choose a share above 0 and below 1/3")
        if self.output not in ("label", "simplex"):
            raise SettingsError(f"unknown output {self.output!r}; choose label or simplex")
        if self.steps < 1 or self.cohort < 2 or not self.learning_rate > 0:
            raise SettingsError("use at least 1 step, a cohort of 2 and a positive learning_rate")

    def noise(self, session: Session) -> Release | None:
        """Under a privacy budget, divide it evenly among all rounds that a client could be in."""
        return session.release(1 / (PRIVATE_PASSES * (self.steps * self.rounds_a_step + 1)))

    def may_continue(self, session: Session, passes: int) -> bool:
        return not session.private or passes < PRIVATE_PASSES

    @abstractmethod
    def gradient(self, session: Session, cohort: list[str], at: Discriminator) -> Array | None:
        """Return a multiple of the gradient of the cohort's variance, or None if none answers."""

    def train(
        self, session: Session, state: TrainedState, nodes: Sequence[str], *, hold_out: bool = False
    ) -> Discriminator:
        """Train the next pass's discriminator to maximise the variance among `nodes`.

        With `hold_out` it learns from half of each client's samples, and applies to the rest.
        """
        if not session.schema.labels:
            raise ScreeningError(
                f"no label is held by {HOLDERS} nodes; check that all spell their labels alike"
            )
        number = state.passes
        seed = int(np.random.default_rng([session.seed, number]).integers(2**63))

        def discriminator(ascent: Ascent, half: Literal[0, 1] = 0) -> Discriminator:
            return Discriminator(
                data=session.schema,
                seed=seed,
                output=self.output,
                offset=ascent.offset,
                half=half if hold_out else None,
            )

        saved = state.ascent if state.ascent and state.ascent.number == number else None
        ascent = saved.state if saved else Ascent.start()
        for step in range(saved.next if saved else 0, self.steps):
            session.require_quorum()
            usable = set(session.nodes)
            pool = [node for node in nodes if node in usable]
            drawn = np.random.default_rng([seed, step]).permutation(len(pool))[: self.cohort]
            gradient = self.gradient(session, [pool[i] for i in drawn], discriminator(ascent))
            if gradient is not None:
                ascent = ascent.step(gradient, self.learning_rate)
            state.ascent = PassState(number=number, next=step + 1, state=ascent)
            session.save(state)
        return discriminator(ascent, half=1)


def class_outputs(
    session: Session, nodes: Sequence[str], at: Discriminator, release: Release | None
) -> tuple[list[str], Array, Array]:
    """Return the nodes that answered, with a row each of output sums and of counts."""
    replies = session.ask(Evaluate(discriminator=at, release=release), nodes)
    sums = np.array([reply.sums for reply in replies.values()], dtype=float)
    counts = np.array([reply.counts for reply in replies.values()], dtype=float)
    if release and replies:  # noise can make a count negative, or a sum exceed its count
        counts = np.maximum(counts, 1e-3)
        sums = np.clip(sums, 0, counts)
    return list(replies), sums, counts


def slopes(session: Session, requests: Mapping[str, Differentiate]) -> list[Slope]:
    """Return the replies whose gradients have the length that the discriminator has."""
    replies = session.ask_each(requests)
    if not replies:
        return []
    size = next(iter(requests.values())).discriminator.offset.size
    if size == 1:  # the first step, at which the majority says how long the gradient is
        [(size, _)] = Counter(reply.gradient.size for reply in replies.values()).most_common(1)
    for node, reply in replies.items():
        if reply.gradient.size != size:
            session.reject(node, OTHER_NETWORK)
    return [reply for reply in replies.values() if reply.gradient.size == size]
