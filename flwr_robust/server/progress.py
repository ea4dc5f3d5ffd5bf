"""How far training has come, as a checkpoint keeps it for a restart."""

from collections.abc import Mapping
from logging import INFO, WARNING
from typing import Any, Literal

from flwr.common import log
from pydantic import BaseModel, ConfigDict

from flwr_robust.errors import SettingsError
from flwr_robust.migrations import upgrade_training
from flwr_robust.schema import Array
from flwr_robust.server.carryover import Carryover, require_whole
from flwr_robust.server.inner import layers
from flwr_robust.server.state import Checkpoint

Metrics = dict[str, int | float | list[int] | list[float]]


class TrainingState(BaseModel):
    """The model after `rounds` rounds, and each stage's metrics by round."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    version: Literal[2] = 2
    rounds: int = 0
    model: dict[str, Array] = {}
    train: dict[int, Metrics] = {}
    evaluate: dict[int, Metrics] = {}
    central: dict[int, Metrics] = {}
    trained: dict[str, tuple[int, int]] = {}
    """The first and the last round in which each node's update has counted."""
    strategy: dict[str, Any] | None = {}
    """What the inner strategy carries over. It is None in a checkpoint from version 1."""
    lost: list[str] = []
    """What else it carries over, which could not be stored."""

    def check_fits(self, initial: Mapping[str, Array]) -> None:
        """Raise if the saved model is not the one that is about to be trained."""
        if any(
            initial[key].shape != self.model[key].shape for key in initial.keys() & self.model
        ) or (initial and self.model and initial.keys().isdisjoint(self.model)):
            raise SettingsError(
                "the checkpoint holds another model; use an empty checkpoint folder"
            )


class Progress:
    """Saves each round. After a restart, `resumed` is the last round that was saved, or else 0."""

    def __init__(self, checkpoint: Checkpoint, strategy: object) -> None:
        self.checkpoint, self._strategy = checkpoint, strategy
        saved = checkpoint.load("training", TrainingState, upgrade=upgrade_training)
        self.state = saved or TrainingState()
        self.resumed = self.state.rounds
        self._carryover: Carryover | None = None
        if self.resumed:
            self._check_resumable()
            log(INFO, "Resuming after round %d from %s", self.resumed, checkpoint.folder)

    def has_trained(self, server_round: int) -> bool:
        return server_round <= self.resumed

    def has_evaluated(self, server_round: int) -> bool:
        """The checkpoint is written before a round's evaluation, so the last is run again."""
        return server_round < self.resumed

    def begin(self) -> None:
        """Before the first round, note the strategy's attributes, and restore any saved ones."""
        if self._carryover is None and self.checkpoint.folder:
            self._carryover = Carryover(self._strategy)
            self._carryover.restore(self.state.strategy or {})

    def save(self, server_round: int, model: dict[str, Array]) -> None:
        if self._carryover:
            self.state.rounds, self.state.model = server_round, model
            self.state.strategy, self.state.lost = self._carryover.collect()
            self.checkpoint.save("training", self.state)

    def _check_resumable(self) -> None:
        require_whole(self.state.lost)
        if self.state.strategy is not None:
            return
        if any(getattr(layer, "accountant", None) for layer in layers(self._strategy)):
            raise SettingsError(
                "the checkpoint is from an earlier release, and lacks what the privacy accountant "
                "has spent; start with an empty folder and what remains of the budget"
            )
        name = type(self._strategy).__name__
        log(WARNING, "This older checkpoint lacks any state of %s, such as momentum", name)
