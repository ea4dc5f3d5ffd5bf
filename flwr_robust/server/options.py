"""The options of the strategies, declared once for both of Flower's APIs.

The strategies are dataclasses that inherit these fields. That is how editors, type checkers and
`help()` come to see each option with its type and default. Each `Screened` names this class
among its own bases, because Jedi does not find it behind a generic one.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import InitVar, dataclass
from typing import Literal

from flwr_robust.errors import SettingsError
from flwr_robust.history import Entry
from flwr_robust.methods.base import Method
from flwr_robust.privacy.public_schema import PublicSchema
from flwr_robust.server.policy import Weighting
from flwr_robust.verdict import Verdict

Reused = Verdict | str | os.PathLike[str] | None
"""A verdict to reuse, or its file."""


@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningOptions:
    """`Screened` documents them. They are read once, when the strategy is made."""

    method: str | Method = "linear"
    weighting: Weighting = "examples"
    seed: int | None = None
    expected_nodes: int | None = None
    wait: float = 120
    timeout: float = 600
    rescreen_every: int | None = None
    report_only: bool = False
    evaluate_all: bool = False
    allow_cleaning: bool = True
    screen_epsilon: float | None = None
    screen_delta: float = 1e-5
    schema: PublicSchema | None = None
    trust: Iterable[int | str] = ()
    exclude: Iterable[int | str] = ()
    verdict: InitVar[Reused] = None  # the attribute of this name is the current verdict
    checkpoint: str | os.PathLike[str] | None = None
    out: str | os.PathLike[str] | Literal[False] | None = None
    notify: bool = True
    watch: bool = True
    on_event: Callable[[Entry], object] | None = None

    def __post_init__(self, verdict: Reused) -> None:
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise SettingsError(f"seed is {self.seed}; choose a whole number from 0 to 2**63 - 1")
        every = self.rescreen_every
        if not (self.wait >= 0 and self.timeout > 0 and (every is None or every >= 1)):
            raise SettingsError("use wait >= 0, timeout > 0 and rescreen_every >= 1")
        if self.report_only and (self.trust or self.exclude):
            raise SettingsError("report_only lets every node train; drop it, or trust and exclude")
        if self.schema is not None and self.screen_epsilon is None:
            raise SettingsError("a schema serves private screening; set screen_epsilon, or drop it")
        if self.checkpoint is not None and self.out is not None:
            raise SettingsError("a checkpoint's folder holds the verdict too; drop `out`")
