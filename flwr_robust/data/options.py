"""A client's screening options. Nothing here imports torch."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from flwr_robust.errors import SetupError
from flwr_robust.verdict import Task

if TYPE_CHECKING:
    import torch

TrainingData: TypeAlias = Any
"""A pair (x, y), a DataFrame, a Dataset, a DataLoader or an iterable of batches."""

Features: TypeAlias = Callable[..., Any] | str | os.PathLike[str]
"""Embeds a batch of inputs, or is the name or folder of a pretrained model that does."""

Inputs: TypeAlias = Literal["text", "series", "images"]
"""What arrays hold, where their shape does not say so."""

NetworkFactory: TypeAlias = "Callable[[tuple[int, ...], int], torch.nn.Module]"
"""Builds a network from the shape of one input and the number of outputs."""

Columns: TypeAlias = tuple[str, ...] | tuple[int, ...]
"""Where a batch holds each input, and last the label: keys of a dict, or places in a tuple."""


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """The options of `screenable`, which documents them."""

    task: Task | None = None
    inputs: Inputs | None = None
    features: Features | None = None
    discriminator: NetworkFactory | None = None
    columns: Columns | None = None
    min_class_count: int = 1
    allow_unprotected: bool = False
    clean: bool = False
    batch_size: int = 256
    device: str | torch.device = "auto"

    def __post_init__(self) -> None:
        for name, kinds in (("task", get_args(Task)), ("inputs", get_args(Inputs))):
            if (value := getattr(self, name)) not in (None, *kinds):
                raise SetupError(f"unknown {name} {value!r}; choose from {', '.join(kinds)}")
        if self.columns is not None and (isinstance(self.columns, str) or len(self.columns) < 2):
            raise SetupError("`columns` takes each input and then the label, such as (0, 1)")
        if self.min_class_count < 1 or self.batch_size < 1:
            raise SetupError("min_class_count and batch_size must be at least 1")
        if hasattr(self.discriminator, "state_dict") and not isinstance(self.discriminator, type):
            raise SetupError(
                "`discriminator` is a module; pass a function of (shape, outputs) that builds it"
            )
