"""The finished training rounds, as a checkpoint holds them."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from flwr_robust.errors import SettingsError
from flwr_robust.screening.arrays import Array

Metrics = dict[str, int | float | list[int] | list[float]]


class Progress(BaseModel):
    """The model after `rounds` rounds, and each stage's metrics by round."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    version: Literal[1] = 1
    rounds: int = 0
    model: dict[str, Array] = {}
    train: dict[int, Metrics] = {}
    evaluate: dict[int, Metrics] = {}
    central: dict[int, Metrics] = {}

    def check_fits(self, initial: Mapping[str, Array]) -> None:
        """Raise if the saved model is not the one that is about to be trained."""
        if any(
            initial[key].shape != self.model[key].shape for key in initial.keys() & self.model
        ) or (initial and self.model and initial.keys().isdisjoint(self.model)):
            raise SettingsError(
                "the checkpoint holds another model; use an empty checkpoint folder"
            )
