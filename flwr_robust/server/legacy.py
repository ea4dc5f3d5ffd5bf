"""The strategies for Flower's legacy API, `flwr.server.strategy`."""

from dataclasses import replace
from logging import WARNING
from typing import Any

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetParametersIns,
    Parameters,
    Scalar,
    log,
    ndarray_to_bytes,
    ndarrays_to_parameters,
)
from flwr.server import ClientManager
from flwr.server import strategy as flower
from flwr.server.client_proxy import ClientProxy

from flwr_robust.errors import SettingsError, explain
from flwr_robust.schema import Array
from flwr_robust.server.transport import ProxyTransport
from flwr_robust.server.updates import Update, view
from flwr_robust.server.views import TrustedClients
from flwr_robust.server.wrapper import Wrapper, layers, split_options
from flwr_robust.verdict import Verdict, printable


class Screened(Wrapper[flower.Strategy], flower.Strategy):
    """Screens the clients before the first round, and lets `strategy` train on the trusted ones."""

    _api = flower.Strategy
    _stateless = (
        flower.FedAvg,
        flower.FaultTolerantFedAvg,
        flower.FedProx,
        flower.FedMedian,
        flower.FedTrimmedAvg,
        flower.Krum,
        flower.Bulyan,
    )

    def screen(self, client_manager: ClientManager) -> Verdict:
        """Screen now, and return the verdict. Otherwise the run's start does it."""
        return self._screener.update(ProxyTransport(client_manager), 1)

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        self.screen(client_manager)
        trusted = TrustedClients(client_manager, self._screener, 1)
        initial = self.strategy.initialize_parameters(trusted)
        if self._resumed:
            self._training.check_fits(_arrays(initial) if initial else {})
            return self._restore()
        # Left to itself, Flower would take the first model from any client, even a removed one.
        return initial or first_parameters(trusted, self._screener.timeout)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        if self._trained_before(server_round):
            return []
        self._begin_round(ProxyTransport(client_manager), server_round, _tensors(parameters))
        trusted = TrustedClients(client_manager, self._screener, server_round)
        chosen = self.strategy.configure_fit(server_round, parameters, trusted)
        return [(proxy, ins) for proxy, ins in chosen if self._screener.may_train(proxy.cid)]

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        self._refuse_secure_weights([r for r in results if self._screener.may_train(r[0].cid)])
        vetted = self._vetted(results, self._outline, training=True)
        sound = [(proxy, self._prepare(proxy, result)) for proxy, result in vetted]
        parameters, metrics = self.strategy.aggregate_fit(server_round, sound, failures)
        model = _tensors(parameters) if parameters else {}
        if parameters and model.keys() == self._sent.keys():  # else positions mean other arrays
            model |= self._retyped(model)
            parameters = replace(parameters, tensors=list(model.values()))
        self._finish_round(server_round, model)
        return parameters, {**metrics, **self._round_metrics(len(results) - len(sound))}

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        if self._evaluated_before(server_round):
            return []
        if self._evaluate_all:
            return self.strategy.configure_evaluate(server_round, parameters, client_manager)
        trusted = TrustedClients(client_manager, self._screener, server_round)
        chosen = self.strategy.configure_evaluate(server_round, parameters, trusted)
        return [(proxy, ins) for proxy, ins in chosen if self._screener.may_train(proxy.cid)]

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        sound = self._vetted(results, self._outline, training=False)
        return self.strategy.aggregate_evaluate(server_round, sound, failures)

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        if self._evaluated_before(server_round):
            return None
        return self.strategy.evaluate(server_round, parameters)

    def _outline(self, reply: tuple[ClientProxy, FitRes | EvaluateRes]) -> Update:
        proxy, result = reply
        numbers = [value for value in result.metrics.values() if isinstance(value, float)]
        if isinstance(result, FitRes):
            stage, arrays = "fit", _tensors(result.parameters)
        else:
            stage, arrays, numbers = "evaluate", {}, [*numbers, result.loss]
        # Metrics may differ among clients, unless a function of the app's is going to read them.
        read = any(
            getattr(s, f"{stage}_metrics_aggregation_fn", None) for s in layers(self.strategy)
        )
        flaw = None if result.num_examples > 0 else "its num_examples is not positive"
        return Update(proxy.cid, arrays, numbers, frozenset(result.metrics if read else ()), flaw)

    def _refuse_secure_weights(self, results: list[tuple[ClientProxy, FitRes]]) -> None:
        """Flower's secure aggregation hands over one finished average as every client's result."""
        averaged = len(results) > 1 and len({id(res.parameters) for _, res in results}) == 1
        if averaged and self._training_weight(results[0][0].cid):
            raise SettingsError(
                "secure aggregation weighs updates on the clients, where screening's weights "
                "cannot apply; pass weighting='examples', and cap num_examples in the ClientApp"
            )

    def _prepare(self, proxy: ClientProxy, result: FitRes) -> FitRes:
        """Apply the weight, and make integer buffers floats: FedAvg would scale them to zero."""
        tensors = [
            ndarray_to_bytes(array.astype(float))
            if (array := view(data)).dtype.kind in "biu"
            else data
            for data in result.parameters.tensors
        ]
        return replace(
            result,
            parameters=replace(result.parameters, tensors=tensors),
            num_examples=self._training_weight(proxy.cid) or result.num_examples,
        )

    def _restore(self) -> Parameters:
        """Return the saved model, also to the strategies that step from a copy of their own."""
        model = list(self._training.model.values())
        for layer in layers(self.strategy):
            if isinstance(layer, flower.FedOpt):
                layer.current_weights = model
            elif isinstance(layer, flower.FedAvgM):
                layer.initial_parameters = ndarrays_to_parameters(model)
                layer.momentum_vector = [0 * array for array in model]
        return ndarrays_to_parameters(model)


class RobustFedAvg(Screened):
    """FedAvg over the clients that pass screening. It takes FedAvg's options and Screened's."""

    def __init__(self, **options: Any) -> None:
        fedavg, screening = split_options(options, flower.FedAvg)
        super().__init__(flower.FedAvg(**fedavg), **screening)


def first_parameters(clients: ClientManager, timeout: float) -> Parameters:
    """Return the model of the first client that supplies one, or an empty one as Flower does."""
    for proxy in clients.all().values():
        try:
            return proxy.get_parameters(GetParametersIns({}), timeout, 0).parameters
        except Exception as error:  # a proxy raises whatever befell its node
            log(WARNING, "Node %s gave no initial model: %s", proxy.cid, printable(explain(error)))
    return ndarrays_to_parameters([])


def _tensors(parameters: Parameters) -> dict[str, bytes]:
    return {str(position): data for position, data in enumerate(parameters.tensors)}


def _arrays(parameters: Parameters) -> dict[str, Array]:
    return {key: view(data) for key, data in _tensors(parameters).items()}
