"""What a screening method is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from flwr_robust.protocol.wire import P, Release, Request
from flwr_robust.screening.findings import Findings
from flwr_robust.screening.schema import Outline, Schema
from flwr_robust.server.interview import Interview
from flwr_robust.server.privacy import Privacy


@dataclass(frozen=True)
class Inquiry:
    """One screening, from the moment that the schema is settled."""

    interview: Interview
    schema: Schema
    descriptions: Mapping[str, Outline]
    """The nodes to judge, ordered by their data, so that ids and names change nothing."""
    seed: int
    memory: dict[str, Any]
    """The method's own arrays and JSON values. They outlive the screening, and a restart."""
    save: Callable[[], None]
    """Checkpoints `memory` now."""
    privacy: Privacy | None = None

    @property
    def nodes(self) -> list[str]:
        """The nodes that have answered soundly so far."""
        return [node for node in self.descriptions if node not in self.interview.faults]

    def ask(self, request: Request[P], nodes: Iterable[str] | None = None) -> dict[str, P]:
        """Put one request to `nodes`, or to all, and return the sound replies."""
        return self.interview.ask(dict.fromkeys(self.nodes if nodes is None else nodes, request))

    def release(self, share: float, *, still_to_come: float = 0) -> Release | None:
        """Return the noise for a round that spends this share of the budget, if there is one."""
        return self.privacy.release(share, still_to_come=still_to_come) if self.privacy else None

    def require_quorum(self) -> None:
        """Stop a screening that has lost too many nodes."""
        usable = len(self.nodes)
        self.interview.require_quorum(usable, len(self.descriptions) - usable)


class Method(ABC):
    """A way to find the clients whose data stand apart."""

    name: ClassVar[str]

    @abstractmethod
    def screen(self, inquiry: Inquiry) -> Findings:
        """Judge the nodes against each other. `memory` is empty unless this is a resumption."""


class AdmittingMethod(Method):
    """A method that remembers enough to judge latecomers without asking the others again."""

    @abstractmethod
    def admit(self, inquiry: Inquiry) -> Findings:
        """Judge the nodes, which may be one, against the `memory` that `screen` left."""
