"""What a screening method is given, and what it must return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypeVar

from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.describe import FEWEST_RECORDS
from flwr_robust.protocol.totals import Opened, Sums, Total
from flwr_robust.protocol.wire import P, Packet, Release, Request
from flwr_robust.schema import Outline, Schema
from flwr_robust.verdict import Finding, Reason, TriggerReach

if TYPE_CHECKING:
    from flwr_robust.data.node_data import NodeData
    from flwr_robust.data.options import ClientOptions
    from flwr_robust.privacy.noise import Noise

ORDINARY = Reason("ordinary", "Passed. Its data look like the other clients'.")


class State(BaseModel):
    """What a method keeps in the checkpoint: JSON's types, arrays, and dataclasses of those.

    Subclass it with pydantic fields. A stored state that no longer fits its class is dropped, and
    the nodes are asked again.

    Example:
        >>> from flwr_robust.extend import State
        >>> class Usual(State):
        ...     size: float
        >>> Usual(size=120).size
        120.0
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")


S = TypeVar("S", bound=State, default=Any)


@dataclass(frozen=True)
class Findings:
    """What a method found.

    Attributes:
        clients: A finding for each node that answered throughout, by its id.
        threshold: The score past which a client is removed.
        warnings: What the operator should know about the whole federation.
        reference: What `AdmittingMethod.admit` will need to judge late nodes.
        triggers: The triggers that the method could have seen, if it says.

    Example:
        >>> from flwr_robust.extend import Finding, Findings, Reason
        >>> passed = Finding(removed=False, score=0.2, reason=Reason("ordinary", "Passed."))
        >>> findings = Findings({"7": passed}, threshold=1.0)
    """

    clients: Mapping[str, Finding]
    threshold: float
    warnings: tuple[str, ...] = ()
    reference: State | None = None
    triggers: tuple[TriggerReach, ...] | None = None


class Session(Protocol):
    """A method's access to the nodes, once the schema is settled.

    A node that gives no sound answer is left `unscreened`, and drops out of `nodes`.

    Attributes:
        schema: The federation's shapes, labels and scales.
        seed: The seed for all of the method's randomness.
        participants: What each node to judge has said of its data, by id, in the order of names.
        save: Checkpoints a state, which `Method.screen` gets back after a restart.

    Example:
        >>> from flwr_robust.extend import Session
        >>> def sizes(session: Session) -> dict[str, int]:
        ...     return {node: session.participants[node].examples for node in session.nodes}
    """

    schema: Schema
    seed: int
    participants: Mapping[str, Outline]
    save: Callable[[State], None]

    @property
    def nodes(self) -> list[str]:
        """The participants that have answered soundly so far."""

    @property
    def private(self) -> bool:
        """Whether there is a privacy budget, so that every request needs a release."""

    def ask(self, request: Request[P], nodes: Iterable[str] | None = None) -> dict[str, P]:
        """Put one request to several nodes, and return the sound replies by id.

        Args:
            request: What to ask.
            nodes: Whom to ask. By default, all of `nodes`.
        """

    def ask_each(self, requests: Mapping[str, Request[P]]) -> dict[str, P]:
        """Put a request of its own to each node in one round, and return the sound replies.

        Args:
            requests: Each node's request, by its id.
        """

    def total(self, requests: Mapping[str, Total]) -> Opened:
        """Return the noisy sum of the nodes' parts, without those of any that drop out.

        Args:
            requests: Each node's request for its part, by its id.
        """

    def try_each(self, requests: Mapping[str, Request[P]]) -> dict[str, P]:
        """Like `ask_each`, but a node that fails to answer keeps its standing.

        Args:
            requests: Each node's request, by its id.
        """

    def recruit(self) -> Mapping[str, Outline]:
        """Add the nodes that have connected meanwhile to the participants, and return those."""

    def silent(self, nodes: Iterable[str]) -> int:
        """Return how many of these nodes have failed, other than by going offline.

        Args:
            nodes: Their ids.
        """

    def cleans(self, node: str) -> bool:
        """Whether the node may be sent a `Cleaning` request, which `CleaningAnswers` serve.

        Args:
            node: Its id.
        """

    def enclose(self, requests: Mapping[str, Request[Any]]) -> None:
        """Add `Cleaning` requests to removed nodes' notices, by which they list their suspects.

        Args:
            requests: Each removed node's request, by its id.
        """

    def reject(self, node: str, reason: Reason) -> None:
        """Leave a node unscreened, because its reply does not fit the others'.

        Args:
            node: Its id.
            reason: What the verdict is to say.
        """

    def release(self, share: float, *, still_to_come: float = 0) -> Release | None:
        """Return the noise that a request must carry, or None if there is no privacy budget.

        Args:
            share: The share of the budget that this round spends.
            still_to_come: The share that later rounds need. A node that cannot afford both
                declines now.
        """

    def require_quorum(self) -> None:
        """Stop a screening that has lost too many nodes."""


class Method(ABC, Generic[S]):
    """The server's side of a way to find the clients whose data stand apart.

    Attributes:
        name: What the `method` option and the verdict call it.
        cleans: Whether it can have a client set single samples aside.
        any_task: Whether it serves other tasks than classification.
        fewest_records: A node with fewer takes no part in settling the schema.
        state_type: The class of what it saves.

    Example:
        >>> from flwr_robust import RobustFedAvg
        >>> from flwr_robust.extend import Finding, Findings, Method, Reason, State
        >>> SIZE = Reason("size", "It holds {count} records.")
        >>> class TooLarge(Method):
        ...     name, state_type = "too-large", State
        ...
        ...     def screen(self, session, saved):
        ...         found = {}
        ...         for node in session.nodes:
        ...             count = session.participants[node].examples
        ...             found[node] = Finding(count > 1000, count, SIZE.of(count=count))
        ...         return Findings(found, threshold=1000)
        >>> strategy = RobustFedAvg(method=TooLarge())
    """

    name: ClassVar[str]
    cleans: ClassVar[bool] = False
    any_task: ClassVar[bool] = False
    fewest_records: ClassVar[int] = FEWEST_RECORDS
    state_type: ClassVar[type[State]]

    @abstractmethod
    def screen(self, session: Session, saved: S | None) -> Findings:
        """Judge the nodes against each other.

        Args:
            session: The nodes, and the means to question them.
            saved: After a restart, what it last gave to `session.save`. Otherwise None.
        """


class AdmittingMethod(Method[S]):
    """A method that keeps enough to judge late nodes without asking the others again.

    Example:
        >>> from statistics import median
        >>> from flwr_robust import RobustFedAvg
        >>> from flwr_robust.extend import AdmittingMethod, Finding, Findings, Reason, State
        >>> SIZE = Reason("size", "It holds {ratio:.1f} times the usual number of records.")
        >>> class Usual(State):
        ...     size: float
        >>> class Outsized(AdmittingMethod):
        ...     name, state_type = "outsized", Usual
        ...
        ...     def screen(self, session, saved):
        ...         sizes = [session.participants[node].examples for node in session.nodes]
        ...         return self.admit(session, Usual(size=median(sizes)))
        ...
        ...     def admit(self, session, reference):
        ...         found = {}
        ...         for node in session.nodes:
        ...             ratio = session.participants[node].examples / reference.size
        ...             found[node] = Finding(ratio > 10, ratio, SIZE.of(ratio=ratio))
        ...         return Findings(found, threshold=10, reference=reference)
        >>> strategy = RobustFedAvg(method=Outsized())
    """

    @abstractmethod
    def admit(self, session: Session, reference: S) -> Findings:
        """Judge late nodes, or nodes whose data have changed. There may be only one.

        Args:
            session: Those nodes, and the means to question them.
            reference: The `reference` of the Findings that `screen` returned.
        """


class Answers(Protocol):
    """A module with the nodes' side of a method."""

    REQUESTS: tuple[type[Request[Any]], ...]

    def answer(
        self, request: Any, data: NodeData, options: ClientOptions, noise: Noise | None
    ) -> Packet | Sums:
        """Return the reply, or the sums for a `Total`. There is `noise` if there is a release."""


class CleaningAnswers(Answers, Protocol):
    """The same, for a method that cleans."""

    def suspects(self, request: Any, data: NodeData) -> list[Suspect]:
        """Return the samples to quarantine before a `Cleaning` request is answered."""
