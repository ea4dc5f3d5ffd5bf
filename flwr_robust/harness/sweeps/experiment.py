"""An experiment as its TOML file describes it."""

import tomllib
from collections.abc import Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from flwr_robust.errors import SettingsError
from flwr_robust.harness.privacy import split_budget
from flwr_robust.harness.settings import Settings
from flwr_robust.methods import METHODS
from flwr_robust.options import Options

MAX_RUNS = 100_000

_TINY = {"dataset": "digits", "clients": 10, "samples": 20, "rounds": 1, "width": 16}
_TINY_TITLE = "A quick trial on digits, too small to compare defences"
_TINY_SCREENING = {"steps": 2}


class Run(NamedTuple):
    """One simulation. `label` is its defence or variant, and `point` its place in the grid."""

    label: str
    point: dict[str, Any]
    settings: Settings


class _Budget(Options):
    """Validates `epsilon`, a config's one privacy budget for both screening and training."""

    epsilon: float


class Experiment(Options):
    """Every defence, at every point of the grid, with every seed."""

    version: Literal[1] = 1
    title: str = ""
    kind: Literal["comparison", "separation", "spaces"] = "comparison"
    seeds: list[int] = Field(default=[0], min_length=1)
    defenses: list[str] = Field(default_factory=list)
    """Names of defences and of variants. A comparison always includes the oracle."""
    x: Literal["epochs", "screening_bytes", "training_bytes"] | None = None
    """A cost to put on the figure's x axis, in place of the grid's first key."""
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, list[bool | int | float | str]] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings that hold for one name in `defenses` only."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise SettingsError(f"Cannot read {path} as a TOML file: {error}") from error

    @property
    def labels(self) -> list[str]:
        if self.kind != "comparison":
            return ["paper"]
        return list(dict.fromkeys([*self.defenses, "oracle"]))

    def runs(self) -> Iterator[Run]:
        """Seed by seed, so that an unfinished sweep covers the whole grid."""
        points = [dict(zip(self.grid, row, strict=True)) for row in product(*self.grid.values())]
        for seed, point, label in product(self.seeds, points, self.labels):
            variant = {"defense": label, **self.variants.get(label, {}), "seed": seed}
            values: dict[str, Any] = self.settings | point | variant
            if "epsilon" in values:
                screens = values["defense"] in METHODS
                values |= split_budget(
                    _Budget(epsilon=values.pop("epsilon")).epsilon, screens=screens
                )
            yield Run(label, point, Settings(**values))

    def shrunk(self) -> Self:
        """The same experiment at a size that runs in seconds, with no data download."""
        grid = {
            key: [_TINY[key]] if key in _TINY else values[:1] for key, values in self.grid.items()
        }
        variants = {}
        for label in self.labels:
            variant = {"defense": label, **self.variants.get(label, {}), **_TINY}
            if variant["defense"] in ("neural", "paper"):
                variant["defense_options"] = _TINY_SCREENING
            variants[label] = variant
        tiny = {"title": _TINY_TITLE, "seeds": self.seeds[:1], "grid": grid, "variants": variants}
        return self.model_copy(update=tiny)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if misplaced := {"seed", "defense"} & {*self.settings, *self.grid}:
            key = misplaced.pop()
            raise SettingsError(f"Move {key} to the top of the config, as the list `{key}s`.")
        axes: dict[str, list[Any]] = {**self.grid, "seeds": self.seeds}
        for name, values in axes.items():
            if not values or len(set(values)) < len(values):
                raise SettingsError(f"{name} must list at least one value, and none twice.")
        if unused := set(self.variants) - set(self.labels):
            raise SettingsError(f"The variant {unused.pop()!r} is unused. Add it to `defenses`.")
        size = len(self.labels) * prod(map(len, axes.values()))
        if size > MAX_RUNS:
            raise SettingsError(f"{size:,} runs exceed the limit of {MAX_RUNS:,}. Split the grid.")
        list(self.runs())  # finds a mistake before hours of work, not after
        return self
