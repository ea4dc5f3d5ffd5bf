"""What `linear` and its private variant share: their options, and the cap on removals."""

from dataclasses import dataclass, replace

from flwr_robust.errors import SettingsError
from flwr_robust.methods.base import AdmittingMethod, Finding, Findings, S, State
from flwr_robust.verdict import Reason

THRESHOLD = 1.0
CAPPED = Reason("capped", "{cause} Kept only by max_removed.")


@dataclass(frozen=True, kw_only=True)
class LinearOptions(AdmittingMethod[S]):
    """See `Linear`."""

    name = "linear"
    false_removal_rate: float = 0.01
    max_removed: float = 0.49

    def __post_init__(self) -> None:
        if not 0 < self.false_removal_rate < 0.5:
            raise SettingsError("false_removal_rate must lie between 0 and 0.5, such as 0.01")
        if not 0 <= self.max_removed <= 1:
            raise SettingsError("max_removed must be a share from 0 to 1, such as 0.3")

    def capped(self, findings: dict[str, Finding], reference: State) -> Findings:
        """Remove only the most suspect, up to the cap. Clients with equal scores share a fate."""
        cap = int(self.max_removed * len(findings) + 1e-9)
        scores = sorted((found.score for found in findings.values() if found.removed), reverse=True)
        if len(scores) <= cap:
            return Findings(findings, THRESHOLD, (), reference)
        spared = {
            node: replace(found, removed=False, reason=CAPPED.of(cause=found.reason))
            for node, found in findings.items()
            if found.removed and found.score <= scores[cap]
        }
        warning = (
            f"The cap of {cap} removals was reached: {len(spared)} suspect clients still train. "
            "Inspect them, then exclude them or raise max_removed."
        )
        return Findings(findings | spared, THRESHOLD, (warning,), reference)
