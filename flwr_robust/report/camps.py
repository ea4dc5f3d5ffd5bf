"""Noticing that a verdict rests on a narrow majority, which may be the side that is wrong."""

from dataclasses import dataclass
from typing import Self

from flwr_robust.report.reach import TARGETS, is_scored
from flwr_robust.verdict import EXCLUDED, ClientVerdict, Verdict

LEAST_SHARE = 0.25
"""Two or more dissenters are a camp if they make this share of the clients or of the data."""


@dataclass(frozen=True)
class Camps:
    """The clients whose labels screening took for right, and those that contradict them."""

    believed: list[ClientVerdict]
    outvoted: list[ClientVerdict]
    targets: str

    @classmethod
    def of(cls, verdict: Verdict) -> Self | None:
        def contradicts(client: ClientVerdict) -> bool:
            if verdict.method != "linear" or client.trigger or client.code == "pattern":
                return False
            return client.position is not None and client.position[0] > verdict.threshold

        scored = [c for c in verdict.clients if is_scored(c) and c.code != EXCLUDED.code]
        outvoted = [*filter(contradicts, scored)]
        believed = [c for c in scored if c.trusted and c.score <= verdict.threshold]
        held, total = (sum(client.examples for client in each) for each in (outvoted, scored))
        if len(outvoted) < 2 or not believed:
            return None
        if max(len(outvoted) / len(scored), held / max(total, 1)) < LEAST_SHARE:
            return None
        return cls(believed, outvoted, TARGETS[verdict.task])

    @property
    def split(self) -> str:
        return (
            f"Two camps contradict each other: the {self.targets} of {len(self.outvoted):,} "
            f"clients against those of {len(self.believed):,}."
        )

    @property
    def assumption(self) -> str:
        """Late nodes are judged against earlier ones, so the believed camp may be the smaller."""
        is_larger = len(self.believed) > len(self.outvoted)
        side = "the larger camp" if is_larger else f"the camp of {len(self.believed):,}"
        return f"Screening sided with {side}, but cannot tell which is right."
