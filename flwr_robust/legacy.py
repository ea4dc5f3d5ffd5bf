"""The strategies for apps on Flower's legacy API: `flwr.server.strategy` and `server_fn`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from logging import WARNING
from typing import TypeVar

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetParametersIns,
    MetricsAggregationFn,
    NDArrays,
    Parameters,
    Scalar,
    log,
    ndarray_to_bytes,
    ndarrays_to_parameters,
)
from flwr.server import ClientManager
from flwr.server import strategy as flower
from flwr.server.client_proxy import ClientProxy

from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.protocol.describe import FINGERPRINT_KEY
from flwr_robust.schema import Array
from flwr_robust.server.inner import layers, options_for, patched
from flwr_robust.server.options import Reused, ScreeningOptions
from flwr_robust.server.transport import ProxyTransport
from flwr_robust.server.updates import Flaws, Update, integer_buffers, view
from flwr_robust.server.views import TrustedClients
from flwr_robust.server.wrapper import Wrapper
from flwr_robust.verdict import Verdict, printable

__all__ = ["RobustFedAvg", "Screened"]

R = TypeVar("R", FitRes, EvaluateRes)
Metrics = dict[str, Scalar]


@dataclass(eq=False, repr=False)
class Screened(Wrapper[flower.Strategy], ScreeningOptions, flower.Strategy):
    """Screens the clients before the first round, and lets `strategy` train on the trusted ones.

    It takes every option of `flwr_robust.Screened`.

    Args:
        strategy: Any strategy of `flwr.server.strategy`. It sees only the trusted clients.

    Example:
        >>> from flwr.server import ServerApp, ServerAppComponents
        >>> from flwr.server.strategy import FedMedian
        >>> from flwr_robust.legacy import Screened
        >>> strategy = Screened(FedMedian(), expected_nodes=20)
        >>> app = ServerApp(server_fn=lambda context: ServerAppComponents(strategy=strategy))
    """

    strategy: flower.Strategy

    _api = flower.Strategy
    _opaque = (flower.FedXgbBagging, flower.FedXgbCyclic, flower.FedAvgAndroid)
    _aggregator = "aggregate_fit"

    def screen(self, client_manager: ClientManager) -> Verdict:
        """Screen now, and return the verdict. Otherwise the run's start does it.

        Args:
            client_manager: The server's ClientManager.

        Raises:
            ScreeningError: Too few clients connected or answered.
        """
        return self._screener.update(ProxyTransport(client_manager), 1, everyone=True)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        self._screen_if_due(ProxyTransport(client_manager), self._progress.resumed + 1)
        trusted = self._trusted(client_manager, "initialize", 1)
        initial = self.strategy.initialize_parameters(trusted)
        if self._progress.resumed:
            self._progress.state.check_fits(_arrays(initial) if initial else {})
            self._progress.begin()
            return self._restore()
        if initial or self._report_only:
            return initial
        # Left to itself, Flower would take the first model from any client, even a removed one.
        with self._sampling("initialize", 0):
            drawn = trusted.sample(1)
        others = [proxy for proxy in trusted.all().values() if proxy not in drawn]
        return _first_parameters([*drawn, *others], self._screener.timeout)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        if self._progress.has_trained(server_round):
            return []
        self._progress.begin()
        self._begin_round(ProxyTransport(client_manager), server_round, _tensors(parameters))
        trusted, proxies = self._trusted(client_manager, "train", server_round), client_manager.all
        with self._sampling("train", server_round), self._noise.following_the_sample():
            chosen = self.strategy.configure_fit(server_round, parameters, trusted)
            # Only instructions that are the same for everyone can go to another client instead.
            sample, alike = [proxy.cid for proxy, _ in chosen], len({id(i) for _, i in chosen}) == 1
            places = self._places(server_round, sample, replace=alike)
        self._health.asked |= bool(chosen)
        known = {**proxies(), **{proxy.cid: proxy for proxy, _ in chosen}}
        return [
            (known[node], replace(ins, config={**ins.config, **self._enclosure(node)}))
            for proxy, ins in chosen
            if (node := places.get(proxy.cid, "")) in known
        ]

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        # Flower's secure aggregation hands over one finished average as every client's result.
        mixed = len(results) > 1 and len({id(result.parameters) for _, result in results}) == 1
        if mixed and not self._report_only and self._screener.policy.weighting != "examples":
            raise SettingsError(
                "secure aggregation weighs updates on the clients, where screening's weights "
                "cannot apply; leave weighting='examples', and cap num_examples in the ClientApp"
            )

        def aggregate(flaws: Flaws) -> tuple[Flaws, Parameters | None, Metrics]:
            vetted, dropped = _parted(results, flaws)
            sound = [(proxy, self._prepare(proxy, result)) for proxy, result in vetted]
            return flaws, *self.strategy.aggregate_fit(server_round, sound, [*failures, *dropped])

        updates = [self._outline(*result) for result in results]
        with self._tolerating_odd_metrics("fit"):
            flaws, parameters, metrics = self._aggregated(
                server_round, updates, aggregate, mixed=mixed
            )
        done, sound = bool(parameters or metrics), flaws.count(None)
        failed = len(failures) + len(flaws) - sound
        self._check_round(server_round, aggregated=done, sound=sound, failed=failed)
        model = _tensors(parameters) if parameters else {}
        if parameters and model.keys() == self._sent.keys():  # the arrays that were sent
            model |= self._retyped(model)
            parameters = replace(parameters, tensors=list(model.values()))
        self._finish_round(server_round, model)
        return parameters, {**metrics, **self._round_metrics(len(flaws) - sound)}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        if self._progress.has_evaluated(server_round):
            return []
        if not self._evaluate_all:
            client_manager = self._trusted(client_manager, "evaluate", server_round)
        with self._sampling("evaluate", server_round):
            chosen = self.strategy.configure_evaluate(server_round, parameters, client_manager)
        return [c for c in chosen if self._evaluate_all or self._screener.may_train(c[0].cid)]

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        flaws = self._evaluation_flaws([self._outline(*result) for result in results])
        sound, dropped = _parted(results, flaws)
        with self._tolerating_odd_metrics("evaluate"):
            return self.strategy.aggregate_evaluate(server_round, sound, [*failures, *dropped])

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        if self._progress.has_evaluated(server_round):
            return None
        return self.strategy.evaluate(server_round, parameters)

    def _trusted(self, manager: ClientManager, stage: str, server_round: int) -> ClientManager:
        if self._report_only:
            return manager
        return TrustedClients(
            manager, self._screener, server_round, self._shown(stage, server_round)
        )

    def _outline(self, proxy: ClientProxy, result: FitRes | EvaluateRes) -> Update:
        records = []
        if isinstance(result, FitRes) and self._numeric:
            records.append(_tensors(result.parameters))
        flaw = "its num_examples is not zero or positive" if result.num_examples < 0 else None
        count, fingerprint = result.num_examples, str(result.metrics.pop(FINGERPRINT_KEY, ""))
        return Update(proxy.cid, records, count == 0, None, flaw, count, fingerprint)

    @contextmanager
    def _tolerating_odd_metrics(self, stage: str) -> Iterator[None]:
        """Keep a reply that lacks a metric from crashing the app's function that averages them."""
        name = f"{stage}_metrics_aggregation_fn"
        with ExitStack() as restore:
            for layer in layers(self.strategy):
                if not self._report_only and (aggregate := vars(layer).get(name)):
                    guarded = partial(_aggregate_metrics, aggregate)
                    restore.enter_context(patched(layer, **{name: guarded}))
            yield

    def _prepare(self, proxy: ClientProxy, result: FitRes) -> FitRes:
        """Apply the weight, and make integer buffers floats: FedAvg would scale them to zero."""
        if self._numeric and not self._report_only:
            model = _tensors(result.parameters)
            buffers = integer_buffers(model, loose=self._aggregates_its_own_way)
            model |= {key: ndarray_to_bytes(array.astype(float)) for key, array in buffers.items()}
            tensors = list(model.values())
            result = replace(result, parameters=replace(result.parameters, tensors=tensors))
        weight = result.num_examples and self._training_weight(proxy.cid)
        return replace(result, num_examples=weight or result.num_examples)

    def _restore(self) -> Parameters:
        """Return the saved model. A checkpoint of version 1 lacks the strategy's copy: set it."""
        model = list(self._progress.state.model.values())
        for layer in layers(self.strategy) if self._progress.state.strategy is None else ():
            if isinstance(layer, flower.FedOpt):
                layer.current_weights = model
            elif isinstance(layer, flower.FedAvgM):
                layer.initial_parameters = ndarrays_to_parameters(model)
                layer.momentum_vector = [0 * array for array in model]
        return ndarrays_to_parameters(model)


@dataclass(kw_only=True, eq=False, repr=False)
class RobustFedAvg(Screened):
    """FedAvg over the clients that pass screening.

    It takes every option of `flwr_robust.Screened`, and these of Flower's legacy `FedAvg`.

    Args:
        fraction_fit: The share of the clients that each round trains.
        fraction_evaluate: The share of the clients that each round evaluates.
        min_fit_clients: The fewest clients that a round trains.
        min_evaluate_clients: The fewest clients that a round evaluates.
        min_available_clients: How many trusted clients must be online for a round to begin.
        evaluate_fn: Evaluates the model on the server, given the round, the arrays and a config.
        on_fit_config_fn: Returns a round's config for training.
        on_evaluate_config_fn: Returns a round's config for evaluation.
        accept_failures: Aggregates a round although some clients failed or were dropped.
        initial_parameters: The model to start from. By default a trusted client supplies it.
        fit_metrics_aggregation_fn: Aggregates the clients' training metrics.
        evaluate_metrics_aggregation_fn: Aggregates their evaluation metrics.
        inplace: Averages in place, which saves memory.

    Example:
        >>> from flwr_robust.legacy import RobustFedAvg
        >>> strategy = RobustFedAvg(fraction_fit=0.2, expected_nodes=50, exclude=["site-7"])
        >>> strategy.strategy.fraction_fit
        0.2
    """

    strategy: flower.Strategy = field(init=False)
    fraction_fit: float = 1.0
    fraction_evaluate: float = 1.0
    min_fit_clients: int = 2
    min_evaluate_clients: int = 2
    min_available_clients: int = 2
    evaluate_fn: Callable[[int, NDArrays, Metrics], tuple[float, Metrics] | None] | None = None
    on_fit_config_fn: Callable[[int], Metrics] | None = None
    on_evaluate_config_fn: Callable[[int], Metrics] | None = None
    accept_failures: bool = True
    initial_parameters: Parameters | None = None
    fit_metrics_aggregation_fn: MetricsAggregationFn | None = None
    evaluate_metrics_aggregation_fn: MetricsAggregationFn | None = None
    inplace: bool = True

    def __post_init__(self, verdict: Reused) -> None:
        self.strategy = flower.FedAvg(**options_for(flower.FedAvg, self))
        super().__post_init__(verdict)


def _first_parameters(clients: list[ClientProxy], timeout: float) -> Parameters:
    """Return the model of the first client that supplies one, or an empty one as Flower does."""
    for proxy in clients:
        try:
            return proxy.get_parameters(GetParametersIns({}), timeout, 0).parameters
        except Exception as error:  # a proxy raises whatever befell its node
            log(WARNING, "Node %s gave no initial model: %s", proxy.cid, printable(explain(error)))
    return ndarrays_to_parameters([])


def _parted(
    results: list[tuple[ClientProxy, R]], flaws: Flaws
) -> tuple[list[tuple[ClientProxy, R]], list[DataError]]:
    """Return the sound results, and a failure for each of the others."""
    judged = list(zip(results, flaws, strict=True))
    return [result for result, flaw in judged if not flaw], [
        DataError(f"The reply of node {proxy.cid} was dropped: {flaw}.")
        for (proxy, _), flaw in judged
        if flaw
    ]


def _aggregate_metrics(
    aggregate: Callable[[list[tuple[int, Metrics]]], Metrics], rows: list[tuple[int, Metrics]]
) -> Metrics:
    """Aggregate all clients' metrics or, if one lacks a key, those with the usual keys."""
    try:
        return aggregate(rows)
    except KeyError as error:
        [(usual, count)] = Counter(frozenset(metrics) for _, metrics in rows).most_common(1)
        log(WARNING, "Not all replies have the metric %s; using those of %d", error, count)
        return aggregate([row for row in rows if row[1].keys() == usual])


def _tensors(parameters: Parameters) -> dict[str, bytes]:
    return {str(position): data for position, data in enumerate(parameters.tensors)}


def _arrays(parameters: Parameters) -> dict[str, Array]:
    return {key: view(data) for key, data in _tensors(parameters).items()}
