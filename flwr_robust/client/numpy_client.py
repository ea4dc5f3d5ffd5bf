"""A NumPyClient that answers screening's requests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from dataclasses import fields, replace
from multiprocessing import parent_process
from typing import Any, cast

from flwr.client import Client, NumPyClient
from flwr.common import Config, FitIns, FitRes, Scalar

from flwr_robust._flower import calling_app, running_apps
from flwr_robust.client.answers import respond
from flwr_robust.client.changes import Watch
from flwr_robust.client.discretion import discreetly
from flwr_robust.client.node import Node, memory_of
from flwr_robust.client.private_training import trains_privately
from flwr_robust.data.options import ClientOptions, TrainingData
from flwr_robust.errors import SetupError
from flwr_robust.privacy.accounting import Ledger
from flwr_robust.protocol.describe import FINGERPRINT_KEY
from flwr_robust.protocol.wire import is_screening


class RobustNumPyClient(NumPyClient):
    """A NumPyClient that answers screening. Subclass it, and implement `training_data`.

    Attributes:
        screening: The options of `screenable`, apart from `data` and `clean`.

    Example:
        >>> from flwr_robust import RobustNumPyClient
        >>> class Client(RobustNumPyClient):
        ...     screening = {"min_class_count": 3}
        ...
        ...     def __init__(self, x, y):
        ...         self.x, self.y = x, y
        ...
        ...     def training_data(self):
        ...         return self.x, self.y
    """

    screening: Mapping[str, Any] = {}

    @abstractmethod
    def training_data(self) -> TrainingData:
        """Return what `fit` trains on: arrays `(x, y)`, a Dataset or a DataLoader."""

    def get_properties(self, config: Config) -> dict[str, Scalar]:
        """Answer screening. An override must include what this returns.

        Args:
            config: The server's request. One that is not screening's gets an empty answer.
        """
        if not is_screening(config):
            return {}
        with discreetly():
            return respond(config, *self._screening_setup())

    def to_client(self) -> Client:
        """Return the Client, whose updates say on which data they were trained."""
        client = super().to_client()
        fit = client.fit

        def fit_and_tell(ins: FitIns) -> FitRes:
            asked, result = ins.config.pop(FINGERPRINT_KEY, False), fit(ins)
            with suppress(SetupError):  # it could not have answered screening either
                if asked and (fingerprint := Watch(*self._screening_setup()).after_training()):
                    return replace(result, metrics={**result.metrics, FINGERPRINT_KEY: fingerprint})
            return result

        client.fit = fit_and_tell  # type: ignore[method-assign]
        return client

    def _screening_setup(self) -> tuple[Node, ClientOptions]:
        if self.screening.get("clean"):
            raise SetupError(
                "RobustNumPyClient cannot clean; use screenable(app, data=..., clean=True)"
            )
        if unknown := self.screening.keys() - {option.name for option in fields(ClientOptions)}:
            raise SetupError(f"`screening` has {min(unknown)!r}; use the options of `screenable`")
        if call := calling_app():
            own, memory = call[0].node_config, memory_of(call[0])
        else:
            _require_no_protection()
            own, memory = {}, self._stray_memory()
        guarded = trains_privately(call[1] if call else None, self)
        node = Node(own, self.training_data, guarded, memory=memory)
        return node, ClientOptions(**self.screening)

    def _stray_memory(self) -> MutableMapping[str, Any]:
        """Return the node's memory when no Context is on this thread's stack.

        A client lasts for one message, so prefer the Context of the only node that is running.
        """
        at_work = {id(context): context for context, app in running_apps() if app is not None}
        if len(at_work) == 1:
            return memory_of(*at_work.values())
        return cast(dict[str, Any], vars(self).setdefault("_screening_memory", {}))


def _require_no_protection() -> None:
    """Let a client answer outside its ClientApp only if no budget or privacy mod can be its own."""
    if parent_process() or any(
        Ledger.configured(context.node_config) or trains_privately(app)
        for context, app in running_apps()
    ):
        raise SetupError(
            "RobustNumPyClient cannot find its node's Context, and so cannot keep to the node's "
            "privacy budget; call it on the ClientApp's own thread, or wrap the app in screenable"
        )
