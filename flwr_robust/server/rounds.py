"""A screened round on Flower's Message API: who is asked, and whose replies count."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from flwr_robust._flower import default_metrics_averager, records_of
from flwr_robust.errors import SettingsError
from flwr_robust.protocol.wire import ENCLOSURE
from flwr_robust.server.inner import layers
from flwr_robust.server.transport import GridTransport
from flwr_robust.server.updates import Flaws, Update, as_seen, outline, view
from flwr_robust.server.views import FilteredGrid, TrustedGrid
from flwr_robust.server.wrapper import Wrapper

STEPS = "configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate"


class Rounds(Wrapper[flower.Strategy], flower.Strategy):
    """The four `STEPS` of `Screened`. For a round that a checkpoint holds, they send nothing."""

    _api = flower.Strategy
    _opaque = (flower.FedXgbBagging, flower.FedXgbCyclic)
    _aggregator = "aggregate_train"
    _outermost = False

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._progress.checkpoint.folder and not self._outermost:
            raise SettingsError("with a checkpoint, Screened must wrap all other strategies")
        self._progress.begin()
        if self._progress.has_trained(server_round):
            return []
        self._begin_round(GridTransport(grid := _whole(grid)), server_round, _serialised(arrays))
        if self._report_only:
            messages = list(self.strategy.configure_train(server_round, arrays, config, grid))
            self._health.asked |= bool(messages)
            return messages
        trusted = self._trusted(grid, "train", server_round)
        with self._sampling("train", server_round), self._noise.following_the_sample():
            messages = list(self.strategy.configure_train(server_round, arrays, config, trusted))
            # Only a message that is the same for everyone can go to another node instead.
            alike = len({id(message.content) for message in messages}) == 1
            sample = [_addressee(message) for message in messages]
            places = self._places(server_round, sample, replace=alike)
        self._health.asked |= bool(messages)
        self._noise.size_for(len(places))

        @cache  # so that the round's messages go on sharing their content
        def content(key: int, *enclosed: tuple[str, int | str]) -> RecordDict:
            return RecordDict({**contents[key], ENCLOSURE: ConfigRecord(dict(enclosed))})

        contents = {id(message.content): message.content for message in messages}
        messages = [_to(places[n], m) for n, m in zip(sample, messages, strict=True) if n in places]
        for message in messages:
            if enclosure := self._enclosure(_addressee(message)):
                message.content = content(id(message.content), *enclosure.items())
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._progress.has_trained(server_round):
            saved = self._progress.state.model if server_round == self._progress.resumed else {}
            model = ArrayRecord({key: Array(array) for key, array in saved.items()})
            return model or None, recall_metrics(self._progress.state.train, server_round)

        replies, keys = list(replies), self._weight_keys()

        def aggregate(flaws: Flaws) -> tuple[Flaws, ArrayRecord | None, MetricRecord | None]:
            vetted = as_seen(replies, flaws, copied=self._aggregates_its_own_way)
            for reply in filter(Message.has_content, vetted):
                if weight := self._training_weight(_sender(reply)):
                    for record in records_of(reply.content, MetricRecord).values():
                        record.update({key: weight for key in keys if record.get(key)})
            return flaws, *self.strategy.aggregate_train(server_round, vetted)

        updates = self._outlines(replies, "train")
        flaws, arrays, metrics = self._aggregated(server_round, updates, aggregate)
        sound, done = flaws.count(None), bool(arrays or metrics)
        self._check_round(server_round, aggregated=done, sound=sound, failed=len(replies) - sound)
        if arrays:
            arrays.update(
                {key: Array(view(data)) for key, data in self._retyped(_serialised(arrays)).items()}
            )
        metrics = MetricRecord({**(metrics or {}), **self._round_metrics(len(flaws) - sound)})
        note_metrics(self._progress.state.train, server_round, metrics)
        self._finish_round(server_round, _serialised(arrays) if arrays else None)
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._progress.has_evaluated(server_round):
            return []
        grid = _whole(grid)
        if not self._evaluate_all:
            grid = self._trusted(grid, "evaluate", server_round)
        with self._sampling("evaluate", server_round):
            messages = list(self.strategy.configure_evaluate(server_round, arrays, config, grid))
        # A strategy may address nodes that its Grid did not list.
        return [
            m for m in messages if self._evaluate_all or self._screener.may_train(_addressee(m))
        ]

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if self._progress.has_evaluated(server_round):
            return recall_metrics(self._progress.state.evaluate, server_round)
        replies = list(replies)
        flaws = self._evaluation_flaws(self._outlines(replies, "evaluate"))
        metrics = self.strategy.aggregate_evaluate(server_round, as_seen(replies, flaws))
        return note_metrics(self._progress.state.evaluate, server_round, metrics)

    def _trusted(self, grid: Grid, stage: str, server_round: int) -> Grid:
        """Wait for as many nodes as the inner strategy needs, and return the Grid that it sees."""
        if self._report_only:
            return grid
        minimums = [
            getattr(layer, name, 0)
            for layer in layers(self.strategy)
            for name in ("min_available_nodes", f"min_{stage}_nodes")
            if getattr(layer, f"fraction_{stage}", 1)
        ]
        shown = self._shown(stage, server_round)
        self._screener.require(GridTransport(grid), max(minimums, default=0), server_round, shown)
        return TrustedGrid(grid, self._screener, server_round, shown)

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


def _serialised(arrays: ArrayRecord) -> dict[str, bytes]:
    return {key: array.data for key, array in arrays.items()}


def _whole(grid: Grid) -> Grid:
    """Undo the filter that `Screened.start` gave to the inner strategy's own `start`."""
    return grid.whole if type(grid) is FilteredGrid else grid


def _to(node: str, message: Message) -> Message:
    """Return the message, or one like it for another node."""
    if node == _addressee(message):
        return message
    sent = message.metadata
    return Message(
        message.content, int(node), sent.message_type, ttl=sent.ttl, group_id=sent.group_id
    )


def _addressee(message: Message) -> str:
    return str(message.metadata.dst_node_id)


def _sender(reply: Message) -> str:
    return str(reply.metadata.src_node_id)


def note_metrics(
    history: dict[int, Any], server_round: int, metrics: MetricRecord | None
) -> MetricRecord | None:
    """Keep a round's metrics for the checkpoint, and return them."""
    if metrics is not None:
        history[server_round] = dict(metrics)
    return metrics


def recall_metrics(history: dict[int, Any], server_round: int) -> MetricRecord | None:
    return MetricRecord(history[server_round]) if server_round in history else None
