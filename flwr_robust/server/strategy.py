"""The strategies for Flower's Message API."""

from collections.abc import Callable, Iterable
from logging import INFO, WARNING
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from flwr_robust._flower import default_metrics_averager, records_of
from flwr_robust.errors import SettingsError
from flwr_robust.protocol.wire import ENCLOSURE
from flwr_robust.server.transport import GridTransport
from flwr_robust.server.updates import Flaws, QuickFedAvg, Update, as_seen, outline, view
from flwr_robust.server.views import TrustedGrid
from flwr_robust.server.wrapper import Wrapper, layers, split_options
from flwr_robust.verdict import Verdict


class Screened(Wrapper[flower.Strategy], flower.Strategy):
    """Screens the nodes before the first round, and lets `strategy` train on the trusted ones.

    Example:
        strategy = Screened(FedAdam(fraction_train=0.2))
        result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=100)
        print(strategy.verdict)
    """

    _api = flower.Strategy
    _stateless = (
        QuickFedAvg,
        flower.FedAvg,
        flower.FedProx,
        flower.FedMedian,
        flower.FedTrimmedAvg,
        flower.Krum,
        flower.MultiKrum,
        flower.Bulyan,
        flower.QFedAvg,
    )
    _opaque = (flower.FedXgbBagging, flower.FedXgbCyclic)
    _aggregator = "aggregate_train"
    _outermost = False

    def screen(self, grid: Grid) -> Verdict:
        """Screen now, and return the verdict. Otherwise the first training round does it."""
        return self._screener.update(GridTransport(grid), 1)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> flower.Result:
        """Run `num_rounds` training rounds, passing over those that the checkpoint holds."""
        self._outermost = True
        if type(self.strategy).start is not flower.Strategy.start:
            name = type(self.strategy).__name__
            log(WARNING, "%s.start() is not called: move its code to a subclass of Screened", name)
        if self._resumed:
            self._training.check_fits({key: view(a.data) for key, a in initial_arrays.items()})
        if self._resumed > num_rounds:
            raise SettingsError(
                f"the checkpoint is already at round {self._resumed}; raise num_rounds, "
                "or use an empty checkpoint folder"
            )

        def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
            if self._evaluated_before(server_round):
                return _recall(self._training.central, server_round)
            metrics = evaluate_fn(server_round, arrays) if evaluate_fn else None
            return _note(self._training.central, server_round, metrics)

        configs = (train_config, evaluate_config)
        central = evaluate if evaluate_fn else None
        result = super().start(grid, initial_arrays, num_rounds, timeout, *configs, central)
        self._screener.archive.point_out()
        return result

    def summary(self) -> None:
        log(INFO, "\t├──> Screening: %s", self._screener.method)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._checkpoint.folder and not self._outermost:
            raise SettingsError("with a checkpoint, Screened must wrap all other strategies")
        if self._trained_before(server_round):
            return []
        self._begin_round(GridTransport(grid), server_round, _serialised(arrays))
        trusted = self._trusted(grid, "train", server_round)
        with self._sampling("train", server_round):
            messages = list(self.strategy.configure_train(server_round, arrays, config, trusted))
        self._health.asked |= bool(messages)
        for message in (messages := self._allowed(messages)):
            if enclosure := self._enclosure(str(message.metadata.dst_node_id)):
                records = {**message.content, ENCLOSURE: ConfigRecord({**enclosure})}
                message.content = RecordDict(records)  # the round's messages share theirs
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._trained_before(server_round):
            saved = self._training.model if server_round == self._resumed else {}
            model = ArrayRecord({key: Array(array) for key, array in saved.items()})
            return model or None, _recall(self._training.train, server_round)

        replies, keys = list(replies), self._weight_keys()

        def aggregate(flaws: Flaws) -> tuple[Flaws, ArrayRecord | None, MetricRecord | None]:
            vetted = as_seen(replies, flaws, copied=self._aggregates_its_own_way)
            for reply in filter(Message.has_content, vetted):
                if weight := self._training_weight(_sender(reply)):
                    for record in records_of(reply.content, MetricRecord).values():
                        record.update({key: weight for key in keys if record.get(key)})
            return flaws, *self.strategy.aggregate_train(server_round, vetted)

        flaws, arrays, metrics = self._aggregated(self._outlines(replies, "train"), aggregate)
        sound, done = flaws.count(None), bool(arrays or metrics)
        self._check_round(server_round, aggregated=done, sound=sound, failed=len(replies) - sound)
        if arrays:
            arrays.update(
                {key: Array(view(data)) for key, data in self._retyped(_serialised(arrays)).items()}
            )
        metrics = MetricRecord({**(metrics or {}), **self._round_metrics(len(flaws) - sound)})
        _note(self._training.train, server_round, metrics)
        self._finish_round(server_round, _serialised(arrays) if arrays else None)
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._evaluated_before(server_round):
            return []
        if not self._evaluate_all:
            grid = self._trusted(grid, "evaluate", server_round)
        with self._sampling("evaluate", server_round):
            messages = list(self.strategy.configure_evaluate(server_round, arrays, config, grid))
        return messages if self._evaluate_all else self._allowed(messages)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if self._evaluated_before(server_round):
            return _recall(self._training.evaluate, server_round)
        replies = list(replies)
        flaws = self._evaluation_flaws(self._outlines(replies, "evaluate"))
        metrics = self.strategy.aggregate_evaluate(server_round, as_seen(replies, flaws))
        return _note(self._training.evaluate, server_round, metrics)

    def _trusted(self, grid: Grid, stage: str, server_round: int) -> Grid:
        if self._report_only:
            return grid
        minimums = [
            getattr(layer, name, 0)
            for layer in layers(self.strategy)
            for name in ("min_available_nodes", f"min_{stage}_nodes")
            if getattr(layer, f"fraction_{stage}", 1)
        ]
        self._screener.require(GridTransport(grid), max(minimums, default=0), server_round)
        return TrustedGrid(grid, self._screener, server_round)

    def _allowed(self, messages: Iterable[Message]) -> list[Message]:
        """Hold back messages to other nodes, which a strategy may know of from elsewhere."""
        return [m for m in messages if self._screener.may_train(str(m.metadata.dst_node_id))]

    def _settings(self, name: str) -> list[Any]:
        """Return the values that the inner strategies have for one of Flower's attributes."""
        return [getattr(s, name) for s in layers(self.strategy) if getattr(s, name, None)]

    def _weight_keys(self) -> list[str]:
        return self._settings("weighted_by_key") or ["num-examples"]

    def _outlines(self, replies: Iterable[Message], stage: str) -> list[Update]:
        """Return an update for each reply that is no error."""
        training = stage == "train"
        weights, losses = self._weight_keys(), self._settings("train_loss_key") if training else []
        averagers = self._settings(f"{stage}_metrics_aggr_fn")
        # Flower's own function averages lists item by item. The app's may take any lengths.
        lengths = all(averager is default_metrics_averager() for averager in averagers)
        arrays = training and self._numeric
        return [
            outline(reply, weights, losses, arrays=arrays, list_lengths=lengths)
            for reply in replies
            if reply.has_content()
        ]


class RobustFedAvg(Screened):
    """FedAvg over the nodes that pass screening. It takes FedAvg's options and Screened's."""

    def __init__(self, **options: Any) -> None:
        fedavg, screening = split_options(options, flower.FedAvg)
        super().__init__(QuickFedAvg(**fedavg), **screening)


def _serialised(arrays: ArrayRecord) -> dict[str, bytes]:
    return {key: array.data for key, array in arrays.items()}


def _sender(reply: Message) -> str:
    return str(reply.metadata.src_node_id)


def _note(history: dict[int, Any], server_round: int, metrics: Any) -> MetricRecord | None:
    if metrics is not None:
        history[server_round] = dict(metrics)
    result: MetricRecord | None = metrics
    return result


def _recall(history: dict[int, Any], server_round: int) -> MetricRecord | None:
    return MetricRecord(history[server_round]) if server_round in history else None
