"""The default method: a linear discriminator on frozen features."""

from dataclasses import dataclass, fields, replace
from functools import partial

from threadpoolctl import threadpool_limits

from flwr_robust.errors import SettingsError
from flwr_robust.protocol.linear import Summarise
from flwr_robust.screening.findings import Finding, Findings
from flwr_robust.screening.linear.cells import Cells
from flwr_robust.screening.linear.panel import Panel, screen
from flwr_robust.server.methods.base import AdmittingMethod, Inquiry

THRESHOLD = 1.0

# NumPy and SciPy each bring a pool of BLAS threads. Used in turns, they starve each other.
_one_thread = partial(threadpool_limits, 1, user_api="blas")


@dataclass(frozen=True, kw_only=True)
class Linear(AdmittingMethod):
    """Asks each client once for its per-class feature sums, and does the rest on the server.

    It needs no clean data and no count of attackers, and removes nobody if nobody stands out.

    Args:
        false_removal_rate: The nominal chance that a federation without poison loses a client.
            Under attack, it is the nominal limit on the share of honest clients lost.
        max_removed: The largest share of the clients that one screening may remove. If more
            stand out, the least suspect of them are kept and the verdict carries a warning.
    """

    name = "linear"
    false_removal_rate: float = 0.01
    max_removed: float = 0.49

    def __post_init__(self) -> None:
        if not 0 < self.false_removal_rate < 0.5:
            raise SettingsError("false_removal_rate must lie between 0 and 0.5, such as 0.01")
        if not 0 <= self.max_removed <= 1:
            raise SettingsError("max_removed must be a share from 0 to 1, such as 0.3")

    def screen(self, inquiry: Inquiry) -> Findings:
        replies = inquiry.ask(Summarise(data=inquiry.schema, seed=inquiry.seed))
        inquiry.require_quorum()
        with _one_thread():
            findings, panel = screen(replies, inquiry.schema.labels, self.false_removal_rate)
        cells = {field.name: getattr(panel.cells, field.name) for field in fields(Cells)}
        inquiry.memory.update(cells=cells, trust=panel.trust)
        return capped(findings, int(self.max_removed * len(findings) + 1e-9))

    def admit(self, inquiry: Inquiry) -> Findings:
        replies = inquiry.ask(Summarise(data=inquiry.schema, seed=inquiry.seed))
        panel = Panel(Cells(**inquiry.memory["cells"]), inquiry.memory["trust"])
        guests, labels = [*replies.values()], inquiry.schema.labels
        with _one_thread():
            findings = list(panel.judge(guests, labels, self.false_removal_rate))
        return Findings(dict(zip(replies, findings, strict=True)), THRESHOLD)


def capped(findings: dict[str, Finding], cap: int) -> Findings:
    """Remove only the `cap` most suspect. Clients with equal scores share a fate."""
    scores = sorted((found.score for found in findings.values() if found.removed), reverse=True)
    if len(scores) <= cap:
        return Findings(findings, THRESHOLD)
    spared = {
        node: replace(found, removed=False, reason=f"{found.reason} Kept only by max_removed.")
        for node, found in findings.items()
        if found.removed and found.score <= scores[cap]
    }
    warning = (
        f"The cap of {cap} removals was reached: {len(spared)} suspect clients still train. "
        "Inspect them, then exclude them or raise max_removed."
    )
    return Findings(findings | spared, THRESHOLD, (warning,))
