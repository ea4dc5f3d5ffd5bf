"""How one screening's privacy budget is divided among its rounds, and the two ways to open one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from flwr_robust.protocol.describe import Describe
from flwr_robust.protocol.private import Census
from flwr_robust.protocol.wire import Release, Request
from flwr_robust.screening.accounting import check_budget, cost_of
from flwr_robust.screening.private.census import PublicSchema, agree_privately
from flwr_robust.screening.schema import Schema, agree

CENSUS_SHARE = 0.1


class Intake(Protocol):
    """The first round of a screening: what it asks, and how the answers become a schema."""

    def request(self, *, schema_known: bool) -> Request[Any]: ...

    def agree(self, outlines: Mapping[str, Any]) -> tuple[Schema, dict[str, str]]: ...


class OpenIntake:
    """Clients describe their data exactly."""

    def request(self, *, schema_known: bool) -> Request[Any]:
        return Describe()

    agree = staticmethod(agree)


@dataclass(frozen=True)
class Privacy:
    """Each screening that a node takes part in is (`epsilon`, `delta`)-private for it."""

    epsilon: float
    delta: float
    schema: PublicSchema | None

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)

    def release(self, share: float, *, still_to_come: float = 0) -> Release:
        """Return a release that spends this share of what the census leaves to the method."""
        budget = cost_of(self.epsilon, self.delta) * (1 if self.schema else 1 - CENSUS_SHARE)
        return Release(sigma=(share * budget) ** -0.5, still_to_come=still_to_come * budget)

    def request(self, *, schema_known: bool) -> Request[Any]:
        return Census(release=None if self.schema or schema_known else self._census)

    def agree(self, outlines: Mapping[str, Any]) -> tuple[Schema, dict[str, str]]:
        return agree_privately(outlines, self.schema, self._census.sigma)

    @property
    def _census(self) -> Release:
        return self.release(CENSUS_SHARE / (1 - CENSUS_SHARE), still_to_come=1)
