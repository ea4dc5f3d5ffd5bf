"""What a screening method reports, before faults, overrides and weights make it a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A method's judgement of one client. `reason` is a sentence; `classes` are labels."""

    removed: bool
    score: float
    reason: str
    classes: tuple[str, ...] = ()
    position: tuple[float, float] | None = None


@dataclass(frozen=True)
class Findings:
    """A finding for each client that answered throughout, and the score that removes one."""

    clients: Mapping[str, Finding]
    threshold: float
    warnings: tuple[str, ...] = ()
