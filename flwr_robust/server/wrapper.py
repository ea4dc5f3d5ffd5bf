"""What `Screened` does on both of Flower's APIs: setting up, vetting and weighting."""

import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from logging import WARNING
from typing import Any, ClassVar, Generic, Self, TypeVar

from flwr.common import log

from flwr_robust.errors import ScreeningError, SettingsError, explain
from flwr_robust.methods import resolve_method
from flwr_robust.protocol.cleaning import DROPPED_KEY
from flwr_robust.protocol.describe import FINGERPRINT_KEY
from flwr_robust.server import run_config
from flwr_robust.server.archive import Archive
from flwr_robust.server.health import Health
from flwr_robust.server.inner import NoiseSizing, layers, overrides, samples_nodes
from flwr_robust.server.notices import Notices
from flwr_robust.server.options import Reused, ScreeningOptions
from flwr_robust.server.policy import Policy, identifiers
from flwr_robust.server.progress import Progress
from flwr_robust.server.questions import Budget
from flwr_robust.server.register import Register
from flwr_robust.server.screener import Screener
from flwr_robust.server.state import Checkpoint, recall
from flwr_robust.server.transport import Transport, check_size
from flwr_robust.server.updates import Flaws, Update, is_numeric, logged, retyped, vet, view
from flwr_robust.verdict import Verdict

S = TypeVar("S")
T = TypeVar("T")

LAPSED = (
    "Node %s has samples in quarantine but gave no update, so it is screened again. It may have "
    "restarted, changed its data, or trained without calling `cleaned`"
)


class Wrapper(ScreeningOptions, Generic[S]):
    """Puts a `Screener` in front of a strategy. A subclass adapts it to one of Flower's APIs."""

    strategy: S
    _api: ClassVar[type]
    """The API's base class of strategies."""
    _opaque: ClassVar[tuple[type, ...]]
    """Flower's strategies whose models are not arrays of fixed shapes, such as boosted trees."""
    _aggregator: ClassVar[str]
    """The name of the method that aggregates training."""

    def __post_init__(self, verdict: Reused) -> None:
        if not isinstance(strategy := self.strategy, self._api):
            raise SettingsError(
                f"{type(strategy).__name__} is not a strategy of this API; wrap those of "
                "flwr.serverapp.strategy in flwr_robust.Screened, and those of "
                "flwr.server.strategy in flwr_robust.legacy.Screened"
            )
        super().__post_init__(verdict)
        epsilon, report_only = self.screen_epsilon, self.report_only
        budget = None if epsilon is None else Budget(epsilon, self.screen_delta, self.schema)
        method = resolve_method(self.method)
        if self.expected_nodes is not None:
            check_size(self.expected_nodes, method.name)

        # A failure to write ends the run only if the user chose the folder.
        folder = self.checkpoint if self.out is None or self.out is False else self.out
        by_default = folder is None and self.out is None
        required = not (report_only or by_default)
        folder = Archive.new_folder() if by_default else folder
        archive = Archive(folder, self.on_event, required=required)
        if not by_default:
            archive.claim()

        self._report_only, self._evaluate_all = report_only, self.evaluate_all
        store = Checkpoint(self.checkpoint, required=required)
        reused = Verdict.load(verdict) if isinstance(verdict, str | os.PathLike) else verdict
        state = recall(store, method, self.seed, budget.delta if budget else None, reused)
        self._progress = Progress(store, strategy)
        trust, exclude = identifiers("trust", self.trust), identifiers("exclude", self.exclude)
        policy = Policy(self.weighting, trust, exclude)
        self._register = Register(
            state=state,
            policy=policy,
            checkpoint=store,
            archive=archive,
            notices=Notices() if self.notify and not report_only else None,
            report_only=report_only,
            trained=self._progress.state.trained,
        )
        self._screener = Screener(
            method=method,
            budget=budget,
            policy=policy,
            register=self._register,
            seed=self.seed,
            expected_nodes=self.expected_nodes,
            wait=self.wait,
            timeout=self.timeout,
            rescreen_every=self.rescreen_every,
            report_only=report_only,
            allow_cleaning=self.allow_cleaning,
            watch=self.watch and not report_only and budget is None,
            sampled=samples_nodes(strategy),
        )
        self._health = Health(strict=not report_only, aggregated=self._progress.resumed > 0)
        self._noise = NoiseSizing(strategy)
        self._sent: Mapping[str, bytes] = {}  # the model that went out this round
        self._numeric = True  # the model is arrays that can be vetted and saved
        self._gave_up = False  # screening has failed under report_only
        self._cleaning: set[str] = set()  # the nodes that train this round with a quarantine

    @classmethod
    def from_config(cls, strategy: S, config: Mapping[str, Any], **options: Any) -> Self | S:
        """Wrap a strategy as a run config says. With `screening = false`, return it as it is.

        Args:
            strategy: The strategy to wrap.
            config: Such as `context.run_config`. Its key `screening-expected-nodes` sets
                `expected_nodes`, and so on for the other options and for the method's.
            **options: Options of `Screened`. Those in the config prevail.

        Raises:
            SettingsError: A key that starts with `screening-` is unknown, or has a bad value.

        Example:
            >>> from flwr.serverapp.strategy import FedAvg
            >>> from flwr_robust import Screened
            >>> Screened.from_config(FedAvg(), {"screening-wait": 30}, expected_nodes=20).wait
            30.0
        """
        given = run_config.options_in(config, options.get("method", "linear"))
        if run_config.is_on(config):
            wrap: Callable[..., Self] = cls  # only a subclass takes a strategy
            return wrap(strategy, **options | given)
        log(WARNING, "SCREENING: The run config turns it off, so every node trains")
        return strategy

    @property
    def verdict(self) -> Verdict:
        """The current verdict on every node seen so far. Before the first screening, it raises."""
        if self._register.verdict is None:
            raise ScreeningError("there is no verdict yet; run the strategy, or call its `screen`")
        return self._register.verdict

    def __repr__(self) -> str:
        return f"Screened({self.strategy!r}, method={self._screener.method.name!r})"

    def _screen_if_due(self, transport: Transport, server_round: int) -> None:
        try:
            if not self._gave_up:
                self._screener.update(transport, server_round)
        except ScreeningError as error:
            if not self._report_only:
                raise
            self._gave_up = True
            log(WARNING, "SCREENING: Training goes on with no verdict, because %s", error)

    def _begin_round(
        self, transport: Transport, server_round: int, sent: Mapping[str, bytes]
    ) -> None:
        """Screen whoever needs it, and note the model that goes out."""
        self._transport = transport
        self._screen_if_due(transport, server_round)
        opaque = any(isinstance(layer, self._opaque) for layer in layers(self.strategy))
        if self._numeric and (opaque or not is_numeric(sent)):
            self._numeric = False
            log(WARNING, "The model is not plain arrays, so it is neither vetted nor checkpointed")
        self._sent = sent if self._numeric else {}
        self._health.check_model(self._sent)  # an outer strategy may have changed it

    @contextmanager
    def _sampling(self, stage: str, server_round: int) -> Iterator[None]:
        """Flower samples with the global generator. Seed it for this call, and then put it back."""
        if self._screener.seed is None or self._report_only:
            yield
            return
        state = random.getstate()
        random.seed(f"{self._screener.seed} {stage} {server_round}")
        try:
            yield
        finally:
            random.setstate(state)

    def _shown(self, stage: str, server_round: int) -> Callable[[str], bool]:
        """Return the test of which nodes the inner strategy sees."""
        if stage == "train":
            return partial(self._screener.may_sample, server_round=server_round)
        return self._screener.may_train

    def _places(self, server_round: int, sample: Sequence[str], *, replace: bool) -> dict[str, str]:
        """Return who trains for each sampled node. Finding that may take several screenings."""
        with self._register.archive.one_report():
            return self._screener.fill(self._transport, server_round, sample, replace=replace)

    def _enclosure(self, node: str) -> dict[str, int | str]:
        """Return what screening adds to a node's training message, such as its notice."""
        notices = self._register.notices
        enclosure: dict[str, int | str] = {**notices.enclosed(node)} if notices else {}
        if dropped := self._screener.dropped(node):
            self._cleaning.add(node)
            enclosure[DROPPED_KEY] = dropped
        if self._screener.watches(node):
            enclosure[FINGERPRINT_KEY] = True
        return enclosure

    @property
    def _aggregates_its_own_way(self) -> bool:
        """Whether the app overrides aggregation, and so may accept arrays of differing shapes."""
        return overrides(self.strategy, self._aggregator)

    def _evaluation_flaws(self, updates: Sequence[Update]) -> Flaws:
        """Return why each reply must count as a failure, or None if it is sound."""
        return [None] * len(updates) if self._report_only else logged(updates, vet(updates, {}))

    def _aggregated(
        self,
        server_round: int,
        updates: Sequence[Update],
        aggregate: Callable[[Flaws], T],
        *,
        mixed: bool = False,
    ) -> T:
        """Vet the updates, and call `aggregate` with their flaws.

        An app that overrides aggregation first gets the updates of unusual shapes too. If it
        raises, it is called again without them.
        """
        if self._report_only:
            return aggregate([None] * len(updates))
        updates = self._flag_untrusted(server_round, updates, mixed)

        def attempt(flaws: Flaws) -> T:
            sound = [update for update, flaw in zip(updates, flaws, strict=True) if not flaw]
            self._noise.size_for(len(sound))
            result = aggregate(flaws)
            logged(updates, flaws)
            self._register.note_round(server_round, {u.node: u.count for u in sound})
            return result

        flaws = vet(updates, self._sent)
        if any(flaws) and self._aggregates_its_own_way:
            fewer = vet(updates, self._sent, loose=True)
            try:
                if fewer.count(None) > flaws.count(None):
                    return attempt(fewer)
            except Exception as error:  # whatever the app's code makes of those shapes
                log(WARNING, "The strategy failed on replies of odd shapes: %s", explain(error))
        return attempt(flaws)

    def _flag_untrusted(
        self, server_round: int, updates: Sequence[Update], mixed: bool
    ) -> list[Update]:
        """Give a flaw to each update that was trained on untrusted data.

        Under secure aggregation the updates are `mixed` in one sum, so one flaw spoils them all.
        """
        screener, answered = self._screener, {update.node for update in updates}
        if self._register.notices:
            self._register.notices.received(answered)
        failed, self._cleaning = self._cleaning - answered, set()
        screener.lapsed |= failed
        for node in sorted(failed):
            log(WARNING, LAPSED, node)
        fingerprints = {u.node: u.fingerprint for u in updates if screener.may_train(u.node)}
        changed = screener.judge_changes(self._transport, server_round, fingerprints)
        trusted = set(filter(screener.may_train, fingerprints))
        flaws = dict.fromkeys(answered - trusted, "it is not trusted")
        flaws |= dict.fromkeys(changed, "it was trained on changed data, which have not passed")
        if mixed and flaws:
            spoilt = "it is part of a secure sum with an update that may not count"
            flaws = dict.fromkeys(answered, spoilt) | flaws
        return [replace(u, flaw=flaws[u.node]) if u.node in flaws else u for u in updates]

    def _retyped(self, average: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return the integer buffers that averaging has made floats, with their types back."""
        if self._report_only:
            return {}
        return retyped(average, self._sent, loose=self._aggregates_its_own_way)

    def _round_metrics(self, dropped: int) -> dict[str, int]:
        return {**self._register.metrics, "screening-dropped-replies": dropped}

    def _check_round(self, server_round: int, *, aggregated: bool, sound: int, failed: int) -> None:
        account = (
            f"{type(self.strategy).__name__} last got {sound} sound replies and {failed} "
            f"failures, with {len(self._register.weights)} nodes trusted"
        )
        self._health.check_round(server_round, aggregated=aggregated, account=account)

    def _finish_round(self, server_round: int, model: Mapping[str, bytes] | None) -> None:
        """Check and checkpoint the round's model, which is the one sent if there is no new one.

        Until some round has a result, nothing is saved, so that a restart tries them again.
        """
        model = model or self._sent
        if not (self._numeric and is_numeric(model)):
            return
        self._health.check_model(model)
        if self._health.aggregated or not self._health.asked:
            self._progress.save(server_round, {key: view(data) for key, data in model.items()})

    def _training_weight(self, node: str) -> int | None:
        """Return the weight that replaces the node's own count of examples, or None to keep it."""
        plain = self._report_only or self._screener.policy.weighting == "examples"
        return None if plain else self._register.weights[node]
