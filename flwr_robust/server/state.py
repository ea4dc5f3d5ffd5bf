"""What the server knows of its nodes, and the checkpoint folder from which a restart resumes."""

import os
import secrets
from collections.abc import Callable, Container, Mapping
from logging import WARNING
from pathlib import Path
from typing import Any, Literal, TypeVar
from zipfile import BadZipFile, ZipFile

from flwr.common import log
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.files import WriteError, atomic_path
from flwr_robust.methods.base import Method, State
from flwr_robust.migrations import is_unkeyed, upgrade_screening
from flwr_robust.protocol.wire import pack, unpack
from flwr_robust.schema import Schema
from flwr_robust.server.agenda import Tenure
from flwr_robust.verdict import ClientVerdict, Reason, Task, TriggerReach, Verdict

M = TypeVar("M", bound=BaseModel)


class Snapshot(BaseModel):
    """A screening's schema, and its method's state under that schema."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    data: Schema
    state: State | None = None


class ScreeningState(BaseModel):
    """All that screening has found. To load it, pass the method's `state_type` as the context."""

    version: Literal[3] = 3
    method: str
    seed: int
    delta: float | None
    """Set if screening is private."""
    spent: dict[str, float] = {}
    """Each node's privacy cost: that of every request which it has not declined."""
    names: dict[str, str] = {}
    """Those nodes' names, by which their spending follows them to a new id."""
    task: Task = "classification"
    rounds: int = 0
    threshold: float = 0.0
    triggers: tuple[TriggerReach, ...] | None = None
    warnings: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()
    """Warnings that poison has trained, which no later screening takes back."""
    clients: dict[str, ClientVerdict] = {}
    """Judgements before the operator's overrides. Empty until the first screening ends."""
    missed: list[str] = []
    """Trusted nodes that failed to answer when they were to be screened again."""
    tenure: Tenure = Field(default_factory=Tenure)
    screened_before: int = 1
    """The training round that the last full screening preceded."""
    reference: Snapshot | None = None
    """The last finished screening, if its method can admit late nodes against it."""
    unfinished: Snapshot | None = None
    """A screening under way, from which a restart goes on."""

    @field_validator("reference", "unfinished", mode="before")
    @classmethod
    def _typed(cls, stored: Any, info: ValidationInfo) -> Any:
        """Drop a state that the method cannot read: asking the nodes again replaces it."""
        if not isinstance(stored, dict) or info.context is None:
            return stored
        try:
            return stored | {"state": info.context.model_validate(stored.get("state"))}
        except ValidationError:
            return None

    def inherited_cost(self, node: str, name: str, connected: Container[str]) -> float:
        """Note a node's name. If it is new, return what an absent node of that name has spent."""
        if self.delta is None or node in self.names:
            return 0
        earlier = {c.id: c.name for c in self.clients.values()} | self.names
        self.names[node] = name
        gone = (n for n, known in earlier.items() if name and known == name and n not in connected)
        return max((self.spent.get(n, 0) for n in gone), default=0)

    def adopt(self, fingerprints: Mapping[str, str]) -> bool:
        """Replace stored fingerprints from before 0.3.0 by these. Return whether any were."""
        unkeyed = [node for node in fingerprints if is_unkeyed(self.clients[node].fingerprint)]
        for node in unkeyed:
            update = {"fingerprint": fingerprints[node]}
            self.clients[node] = self.clients[node].model_copy(update=update)
        return bool(unkeyed)

    def withdraw(self, node: str, reason: Reason) -> None:
        """Make a judged node `unscreened`."""
        update = {"status": "unscreened", **reason.fields}
        self.clients[node] = self.clients[node].model_copy(update=update)

    def is_judged(self, node: str) -> bool:
        return node in self.clients and self.clients[node].status != "unscreened"


class Checkpoint:
    """Stores models that may hold arrays, a ZIP file each. With no folder it stores nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, *, required: bool = True) -> None:
        self.folder, self._required = None if folder is None else Path(folder), required

    def save(self, name: str, model: object) -> None:
        if self.folder is None:
            return
        try:
            with atomic_path(self.folder / f"{name}.zip") as draft, ZipFile(draft, "w") as archive:
                for key, part in pack(model).items():
                    archive.writestr(key, part)
        except WriteError as error:
            if self._required:
                raise
            log(WARNING, "SCREENING: The checkpoint is not saved: %s", error)

    def load(
        self,
        name: str,
        kind: type[M],
        context: object = None,
        upgrade: Callable[[Any], Any] = lambda stored: stored,
    ) -> M | None:
        """Return what was saved under this name, or None if nothing was.

        An older file is rewritten at once, so that it keeps nothing that `upgrade` erases.
        """
        if self.folder is None or not (path := self.folder / f"{name}.zip").exists():
            return None
        try:
            with ZipFile(path) as archive:
                parts = {key: bytearray(archive.read(key)) for key in archive.namelist()}
            current = upgrade(stored := unpack(parts, finite=False))
            model = kind.model_validate(current, context=context)
        except (OSError, BadZipFile, KeyError, ValueError) as error:
            raise DataError(
                f"cannot resume from {path} ({explain(error)}); restore the file, upgrade "
                "flwr-robust, or start afresh with an empty checkpoint folder"
            ) from error
        if current is not stored:
            self.save(name, current)
        return model


def recall(
    checkpoint: Checkpoint,
    method: Method,
    seed: int | None,
    delta: float | None,
    reused: Verdict | None,
) -> ScreeningState:
    """Start from the checkpoint, else from the reused verdict, else from nothing."""
    if saved := checkpoint.load("screening", ScreeningState, method.state_type, upgrade_screening):
        if (saved.method, saved.delta) != (method.name, delta) or seed not in (None, saved.seed):
            raise SettingsError(
                f"{checkpoint.folder} belongs to a run with method {saved.method} and "
                f"seed {saved.seed}, {'private' if saved.delta else 'without privacy'}; "
                "use those settings, or an empty checkpoint folder"
            )
        saved.tenure.size = saved.tenure.size or len(saved.clients)
        return saved
    if seed is None:
        seed = reused.seed if reused else secrets.randbits(32)
    state = ScreeningState(method=method.name, seed=seed, delta=delta)
    if reused:
        state.threshold, state.warnings, state.task = reused.threshold, reused.warnings, reused.task
        state.triggers = reused.triggers
        state.clients = {client.id: client for client in reused.clients}
        state.tenure.size = len(state.clients)
    return state
