"""Privacy accounting for Gaussian noise, by Google's dp-accounting, and a node's ledger.

A release with noise of `sigma` times its sensitivity costs 1 / sigma^2. Costs add up exactly,
even when each release depends on those before: together they are one Gaussian release.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, Field

from flwr_robust.errors import SettingsError, explain
from flwr_robust.files import FILE_MODE, atomic_path, make_writable

MAX_EPSILON = 1e6
KEYS = ("screen-epsilon", "screen-delta", "screen-ledger")

NO_LEDGER = (
    "its privacy ledger is missing; restore the file that screen-ledger names or, if nothing was "
    "ever spent on these data, create it on a lasting disk with `flwr-robust ledger PATH`"
)


def check_budget(epsilon: float, delta: float) -> None:
    if not (0 < epsilon <= MAX_EPSILON and 0 < delta < 1):
        raise SettingsError(
            f"epsilon {epsilon:g} with delta {delta:g} is no privacy budget; "
            f"choose epsilon in (0, {MAX_EPSILON:g}] and delta in (0, 1), such as 8 and 1e-5"
        )


@cache
def noise_for(epsilon: float, delta: float) -> float:
    """Return the least sigma at which one release is (epsilon, delta)-private."""
    from dp_accounting import get_sigma_gaussian  # slow to import, and most runs never need it

    check_budget(epsilon, delta)
    return float(get_sigma_gaussian(epsilon, delta))


def cost_of(epsilon: float, delta: float) -> float:
    """Return the total cost that a budget allows."""
    return 1 / noise_for(epsilon, delta) ** 2


def epsilon_of(cost: float, delta: float) -> float:
    """Return the epsilon that releases of this total cost have spent."""
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0


class Spending(BaseModel):
    """The ledger's content: the sum of 1 / sigma^2 over every release that the node has made."""

    version: Literal[1] = 1
    cost: float = Field(ge=0, allow_inf_nan=False)


def create_ledger(path: str | os.PathLike[str]) -> None:
    """Create the file in which a node records what screening has spent of its privacy budget.

    Do this once for the node's data, and not whenever it starts: a new ledger is a fresh budget.

    Args:
        path: A new file on a lasting disk. The node config names it as `screen-ledger`.

    Raises:
        SettingsError: The path exists.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from flwr_robust import create_ledger
        >>> with TemporaryDirectory() as folder:
        ...     create_ledger(f"{folder}/ledger.json")
    """
    file = _located(path)
    make_writable(file.parent)
    with _lock(file):
        if file.exists():
            raise SettingsError(
                f"{path} exists, and replacing a ledger would reset its budget; keep using it, "
                "or name a new file for other data"
            )
        _record(file, 0.0)


@dataclass(frozen=True)
class Ledger:
    """A node's budget and its file of spending. No server can change the config that names them."""

    epsilon: float
    delta: float
    path: Path

    @classmethod
    def configured(cls, config: Mapping[str, bool | float | int | str]) -> "Ledger | None":
        """Return the node's ledger, if it has a budget. A mistyped budget must not mean none."""
        given = {key for key in config if key.startswith(("screen-", "screen_", "screening-"))}
        if not given:
            return None
        if not {"screen-epsilon", "screen-ledger"} <= given <= set(KEYS):
            raise SettingsError(
                f"the node config has {', '.join(sorted(given))}; a privacy budget takes "
                "screen-epsilon, screen-ledger and optionally screen-delta"
            )
        epsilon, delta = float(config["screen-epsilon"]), float(config.get("screen-delta", 1e-5))
        return cls(epsilon, delta, _located(str(config["screen-ledger"])))

    def charge(self, cost: float, still_to_come: float) -> str | None:
        """Record a release before it is made, or return the reason for refusing it."""
        budget = cost_of(self.epsilon, self.delta) * (1 + 1e-9)  # shares add up inexactly
        if not self.path.is_file():
            return NO_LEDGER
        with _lock(self.path):
            spent = self._spent()
            if spent + cost + still_to_come > budget:
                return (
                    f"this would exceed its privacy budget of epsilon {self.epsilon:g}, of which "
                    f"{epsilon_of(spent, self.delta):.3g} is spent; lower screen_epsilon"
                )
            _record(self.path, spent + cost)
        return None

    def _spent(self) -> float:
        try:
            return Spending.model_validate_json(self.path.read_bytes()).cost
        except ValueError as error:
            raise SettingsError(
                f"the node's privacy ledger is damaged ({explain(error)}); restore it from a backup"
            ) from error


def _located(path: str | os.PathLike[str]) -> Path:
    """Follow links, or a charge would replace the link and leave the real ledger unchanged."""
    return Path(path).expanduser().resolve()


def _lock(path: Path) -> BaseFileLock:
    return FileLock(f"{path}.lock", mode=FILE_MODE)


def _record(path: Path, cost: float) -> None:
    with atomic_path(path) as draft:
        draft.write_text(Spending(cost=cost).model_dump_json(), "utf-8")
