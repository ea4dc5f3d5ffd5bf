"""The server's rounds of the `linear` method."""

from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from flwr_robust.methods.base import Findings, Session, State
from flwr_robust.methods.linear.messages import Summarise
from flwr_robust.methods.linear.options import THRESHOLD, LinearOptions
from flwr_robust.methods.linear.statistics.cells import Cells
from flwr_robust.methods.linear.statistics.panel import Panel, screen
from flwr_robust.schema import Array

# NumPy and SciPy each bring a pool of BLAS threads. Used in turns, they starve each other.
_one_thread = partial(threadpool_limits, 1, user_api="blas")


class LinearState(State):
    """The reference set against which late nodes are judged."""

    cells: Cells
    trust: Array


@dataclass(frozen=True, kw_only=True)
class Linear(LinearOptions[LinearState]):
    """Asks each client once for its per-class feature sums, and does the rest on the server.

    It needs no clean data and no count of attackers, and removes nobody if nobody stands out.

    Args:
        false_removal_rate: The nominal chance that a federation without poison loses a client.
            Under attack, it is the nominal limit on the share of honest clients lost.
        max_removed: The largest share of the clients that one screening may remove. If more
            stand out, the least suspect of them are kept and the verdict carries a warning.
    """

    state_type = LinearState

    def screen(self, session: Session, saved: LinearState | None) -> Findings:
        replies = session.ask(Summarise(data=session.schema, seed=session.seed))
        session.require_quorum()
        with _one_thread():
            findings, panel = screen(replies, session.schema.labels, self.false_removal_rate)
        return self.capped(findings, LinearState(cells=panel.cells, trust=panel.trust))

    def admit(self, session: Session, reference: LinearState) -> Findings:
        replies = session.ask(Summarise(data=session.schema, seed=session.seed))
        panel = Panel(reference.cells, reference.trust)
        summaries, labels = [*replies.values()], session.schema.labels
        with _one_thread():
            findings = list(panel.judge(summaries, labels, self.false_removal_rate))
        return Findings(dict(zip(replies, findings, strict=True)), THRESHOLD)
