"""Deciding who is screened when and who may train, and keeping the verdict current."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from logging import INFO, WARNING

from flwr.common import log

from flwr_robust.errors import ScreeningError
from flwr_robust.methods.base import AdmittingMethod, Method
from flwr_robust.server.agenda import Backoff
from flwr_robust.server.policy import Policy
from flwr_robust.server.questions import TIMED_OUT, Budget, Questioner
from flwr_robust.server.register import Register
from flwr_robust.server.screening import Screening
from flwr_robust.server.transport import Transport, await_nodes, quorum, shortage
from flwr_robust.verdict import CLEANED, Reason, Verdict

FIRST_RECHECK = 3
"""A removed node is first asked after this many rounds whether its data have changed."""
DRAWS = 5
"""The most draws for one round's sample, as nodes that fail or leave are replaced."""
LEAST_PATIENCE = 10
"""Seconds. A node that has timed out gets at least this long at its next try."""
OUTDATED = Reason("outdated", "It was offline when the reference was formed again.")
CHANGED = Reason("changed", "Its data have changed, and have yet to be judged again.")
_REFORMING = ""
"""The key in `_retries` for forming the reference again. No node has this id."""


@dataclass(kw_only=True)
class Screener:
    """The core of both APIs' strategies. Start at `update`; see `Screened` for the options."""

    method: Method
    policy: Policy
    budget: Budget | None
    register: Register
    seed: int | None
    expected_nodes: int | None
    wait: float
    timeout: float
    rescreen_every: int | None
    report_only: bool
    allow_cleaning: bool
    watch: bool
    """Whether nodes say when their data change."""
    sampled: bool
    """Whether the strategy trains on only some of the nodes in a round."""

    def __post_init__(self) -> None:
        self._state, self._started = self.register.state, False
        self._pace = 0.0  # seconds that answering nodes have needed for an exchange
        self._retries, self._rechecks = Backoff(), Backoff(FIRST_RECHECK)
        self._admits = isinstance(self.method, AdmittingMethod)
        # Whether a newcomer is screened only once it is sampled.
        self._on_demand = self.sampled and self._admits and not self.report_only
        # A quarantine lives in a node's context, which a new run does not have.
        self.lapsed = {c.id for c in self._state.clients.values() if c.dropped}
        """Trusted nodes that may have lost their quarantine, or have missed a screening."""
        self.lapsed.update(self._state.missed)

    def update(self, transport: Transport, server_round: int, *, everyone: bool = False) -> Verdict:
        """Screen whoever needs it before this round.

        If the strategy samples nodes, newcomers wait until they are drawn, unless `everyone`.
        """
        state, register = self._state, self.register
        register.notify(transport, self.timeout)  # any notices that were lost
        gather = partial(await_nodes, transport, self.expected_nodes, self.wait)
        if not self._started and register.weights.keys() - transport.connected():
            with suppress(ScreeningError):  # a restart goes on with who is there
                gather(sampled=self.sampled)
        if register.verdict is None:
            nodes = gather(sampled=self.sampled)
            log(INFO, "Screening %d nodes with the %s method", len(nodes), self.method.name)
            self._compare(transport, server_round, nodes)
        elif not self._reform(transport, server_round) and self._is_rescreening(server_round):
            state.screened_before = server_round
            self._compare(transport, server_round, transport.connected())
        self.admit_newcomers(transport, server_round, everyone=everyone)
        self._reform(transport, server_round)
        self._started, state.unfinished = True, None
        assert register.verdict is not None
        return register.verdict

    def may_train(self, node: str) -> bool:
        return self.report_only or node in self.register.weights

    def may_sample(self, node: str, server_round: int) -> bool:
        """Whether the node may train, or will be screened if a strategy asks it to."""
        if self.may_train(node):
            return True
        return (
            self._on_demand and not self._state.is_judged(node) and self._is_due(node, server_round)
        )

    def dropped(self, node: str) -> int:
        """Return how many samples the node must train without."""
        known = self._state.clients.get(node)
        return known.dropped if known and not self.report_only else 0

    def watches(self, node: str) -> bool:
        """Whether the node's updates must say on which data they were trained."""
        known = self._state.clients.get(node) if self.watch else None
        return bool(known and known.fingerprint and node not in self.policy.trust)

    def require(
        self, transport: Transport, needed: int, server_round: int, shown: Callable[[str], bool]
    ) -> None:
        """Wait until `needed` nodes are `shown`. Flower would wait for ever, so raise instead."""
        deadline = time.monotonic() + self.wait
        while needed:
            nodes = transport.connected()
            if (available := len([*islice(filter(shown, nodes), needed)])) == needed:
                return
            if self.admit_newcomers(transport, server_round):
                continue
            if len(self.register.weights) < needed <= len(nodes) or time.monotonic() > deadline:
                raise shortage(available, str(needed))
            time.sleep(1)

    def admit_newcomers(
        self, transport: Transport, server_round: int, *, everyone: bool = True
    ) -> bool:
        """Screen the nodes that are due. Return whether any were."""
        settled = self.register.weights.keys() - self.lapsed - self.policy.trust
        others = [node for node in transport.connected() if node not in settled]
        if self._on_demand and not everyone:
            others = list(filter(self._is_removed, others))
        due = [node for node in others if self._is_due(node, server_round)]
        stalled = list(filter(self._has_stalled, due))
        if prompt := [node for node in due if not self._has_stalled(node)]:
            self._admit(transport, server_round, prompt)
        if stalled:
            self._admit(transport, server_round, stalled)
        return bool(due)

    def fill(
        self, transport: Transport, server_round: int, sample: Sequence[str], *, replace: bool
    ) -> dict[str, str]:
        """Screen the newcomers in a round's sample, and map each place to the node that trains.

        With `replace`, another node is drawn for each that fails or leaves.
        """
        if not self._on_demand:
            return {node: node for node in sample if self.may_train(node)}
        pool, tried = list(sample), set(sample)
        for draws_left in reversed(range(DRAWS if replace else 1)):
            if due := [node for node in pool if self._is_due(node, server_round)]:
                self._admit(transport, server_round, due)
            online = set(transport.connected())
            ready = [node for node in pool if node in online and self.may_train(node)]
            if len(ready) >= len(sample) or not draws_left:
                break
            # Where nodes leave while others are screened, draw enough to make up for that too.
            lasting = 1 if online.issuperset(pool) else max(len(ready) / len(pool), 0.25)
            spare = sorted(node for node in online - tried if self.may_sample(node, server_round))
            wanted = math.ceil(len(sample) / lasting) - len(ready)
            tried.update(pool := ready + random.sample(spare, min(wanted, len(spare))))
        staying = set(ready).intersection(sample)
        vacant, others = (
            [node for node in each if node not in staying] for each in (sample, ready)
        )
        return {node: node for node in staying} | dict(zip(vacant, others, strict=False))

    def judge_changes(
        self, transport: Transport, server_round: int, fingerprints: Mapping[str, str]
    ) -> set[str]:
        """Judge the nodes whose fingerprints are new. Return those whose updates may not count."""
        state, told = self._state, {n: f for n, f in fingerprints.items() if f and self.watches(n)}
        if state.adopt(told):
            self.register.publish()
            self.register.save()
        before = {n: state.clients[n] for n in told if told[n] != state.clients[n].fingerprint}
        if not before:
            return set()
        log(INFO, "The data of %d nodes have changed, so they are judged again", len(before))
        for node in before:  # until it answers
            state.withdraw(node, CHANGED)
        screening = self._admit(transport, server_round, [*before])
        self._reform(transport, server_round)  # all may have changed alike

        def is_sound(node: str) -> bool:
            was, now = before[node], state.clients[node]
            # A larger quarantine means that it trained on bad records. Not so if it was cleaned
            # before, since it then leaves new records out until they are judged.
            held_more = now.dropped > was.dropped and was.code != CLEANED.code
            seen = all(screening.has_seen(node, each) for each in (told[node], now.fingerprint))
            return seen and now.trusted and not held_more

        return {node for node in before if not is_sound(node)}

    def _is_rescreening(self, server_round: int) -> bool:
        every = self.rescreen_every
        return every is not None and server_round >= self._state.screened_before + every

    def _is_removed(self, node: str) -> bool:
        return node in self._state.clients and self._state.clients[node].status == "removed"

    def _has_stalled(self, node: str) -> bool:
        known = self._state.clients.get(node) if self._state.reference else None
        return node in self._state.missed or bool(known and known.code == TIMED_OUT.code)

    def _is_due(self, node: str, server_round: int) -> bool:
        known = self._state.clients.get(node)
        if known and self.policy.excludes(node, known.name):
            return False
        if not self._state.is_judged(node) or node in self.lapsed:
            return self._retries.is_due(node, server_round)
        if not (self.watch and self._is_removed(node)):
            return False
        if not self._rechecks.gap(node):  # counted from when it is first seen removed
            self._rechecks.postpone(node, server_round)
        return self._rechecks.is_due(node, server_round)

    def _reform(self, transport: Transport, server_round: int) -> bool:
        """Screen everyone afresh if the reference is no longer typical. Return whether it was due.

        Under a privacy budget, only the operator may decide to spend more.
        """
        state, online = self._state, transport.connected()
        if self.budget or not self._retries.is_due(_REFORMING, server_round):
            return False
        if cause := state.tenure.objection(online, state.clients):
            log(INFO, "Screening all %d nodes again, because %s", len(online), cause)
            self._compare(transport, server_round, online, afresh=True)
            if state.tenure.objection(online, state.clients):  # it has failed
                self._retries.postpone(_REFORMING, server_round)
        return bool(cause)

    def _compare(
        self, transport: Transport, server_round: int, nodes: list[str], *, afresh: bool = False
    ) -> None:
        """Judge these nodes against each other.

        Trusted nodes that miss it are asked again later. If it is `afresh`, they do not train
        until then.
        """
        state, before = self._state, dict(self._state.clients)

        def judge(screening: Screening) -> None:
            screening.compare(afresh=afresh)
            state.tenure = state.tenure.renewed(len(nodes))
            self.register.note_overturned(before, screening.renewed)
            for node in before.keys() - screening.renewed:
                if afresh and state.is_judged(node):
                    state.withdraw(node, OUTDATED)
                elif before[node].trusted:
                    self.lapsed.add(node)

        self._run(transport, server_round, [*nodes], judge, self.timeout)

    def _admit(self, transport: Transport, server_round: int, nodes: list[str]) -> Screening:
        """Judge these nodes against the reference, or else together with the trusted nodes."""
        weights, asked = self.register.weights, set(nodes)
        trusted = [node for node in transport.connected() if node in weights and node not in asked]
        if len(trusted) >= quorum(self.expected_nodes) and not self._admits:
            nodes = nodes[: len(trusted) // 3]  # the trusted must outvote them
        timeout = self.timeout
        if self._state.reference and self._pace and all(map(self._has_stalled, nodes)):
            # Wait briefly for nodes that timed out before, but longer at each try.
            gap = min(map(self._retries.gap, nodes)) or 1
            timeout = min(timeout, gap * max(2 * self._pace, LEAST_PATIENCE))
        admit = partial(Screening.admit, trusted=trusted)
        return self._run(transport, server_round, nodes, admit, timeout, quiet=True)

    def _run(
        self,
        transport: Transport,
        server_round: int,
        nodes: list[str],
        judge: Callable[[Screening], None],
        timeout: float,
        *,
        quiet: bool = False,
    ) -> Screening:
        """Run one screening. If `quiet`, unchanged judgements get no history entry or notice."""
        state, before = self._state, dict(self._state.clients)
        cleans = self.allow_cleaning and self.method.cleans

        def save() -> None:
            state.rounds, state.spent = questioner.rounds, questioner.spent
            self.register.save()

        questioner = Questioner(
            transport,
            timeout,
            state.seed,
            self.budget,
            state.rounds,
            dict(state.spent),
            self.expected_nodes,
            clean=cleans and not self.report_only and self.budget is None,
            record_spending=save,
        )
        screening = Screening(nodes, questioner, self.method, self.policy, state)
        try:
            judge(screening)
        except ScreeningError as error:
            if self.register.verdict is None:
                raise
            log(WARNING, "The verdict stands, and new nodes wait, because %s", error)
        finally:
            state.spent = questioner.spent
        state.rounds, self._pace = questioner.rounds, max(self._pace, questioner.pace)
        self._reschedule(screening.nodes, screening.renewed, server_round)
        news = {n for n in screening.renewed if not quiet or state.clients[n] != before.get(n)}
        self.register.enter(news, before, server_round, questioner)
        self.register.notify(transport, self.timeout)
        return screening

    def _reschedule(self, asked: Collection[str], renewed: set[str], server_round: int) -> None:
        """Set when each node that was asked is due again, if ever."""
        state, missed = self._state, set(self._state.missed) - renewed
        self.lapsed -= renewed
        for node in asked:
            if not state.is_judged(node) or node in self.lapsed:
                self._retries.postpone(node, server_round)
            else:
                self._retries.forget(node)
            if node in self.lapsed:
                missed.add(node)
            if self._is_removed(node):
                self._rechecks.postpone(node, server_round)
            else:
                self._rechecks.forget(node)
        state.missed = sorted(missed)
