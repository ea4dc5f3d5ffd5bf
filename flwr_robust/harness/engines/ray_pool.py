"""Long-lived Ray actors that serve batches of jobs, and are replaced when they are lost."""

import pickle
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from logging import getLogger
from math import ceil
from typing import Any

import numpy as np
import ray
from flwr.app import Array
from flwr.clientapp import ClientApp
from numpy.typing import NDArray
from ray import exceptions

from flwr_robust._flower import ErrorCode
from flwr_robust.errors import SettingsError
from flwr_robust.harness.engines.node import MAX_BATCH, Job, Outcome, failure, serve

log = getLogger(__name__)

MAX_ATTEMPTS = 3
PATIENCE_SECONDS = 300.0  # with no actor alive; long enough for an autoscaler to add a machine

_LOSSES = (
    exceptions.RayActorError,
    exceptions.NodeDiedError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
)


Buffers = dict[int, NDArray[np.uint8]]
_Label = tuple[str, tuple[int, ...], str, int]


@dataclass(frozen=True)
class Packed:
    """A pickle whose arrays are kept beside it, so that Ray can store them without a copy."""

    skeleton: bytes
    buffers: Buffers


def pack(value: object) -> Packed:
    stream = BytesIO()
    packer = _Packer(stream)
    packer.dump(value)
    return Packed(stream.getvalue(), packer.buffers)


def unpack(packed: Packed, shared: Buffers | None = None) -> Any:
    return _Unpacker(BytesIO(packed.skeleton), packed.buffers | (shared or {})).load()


def take_shared(batches: Sequence[Packed]) -> Buffers:
    """Move out of `batches` the buffers that several of them hold, such as the round's model."""
    holders = Counter(key for packed in batches for key in packed.buffers)
    return {
        key: packed.buffers.pop(key)
        for packed in batches
        for key in list(packed.buffers)
        if holders[key] > 1
    }


class _Packer(pickle.Pickler):
    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.buffers: Buffers = {}

    def persistent_id(self, value: object) -> _Label | None:
        if type(value) is not Array:
            return None
        self.buffers[id(value.data)] = np.frombuffer(value.data, np.uint8)
        return value.dtype, value.shape, value.stype, id(value.data)


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: BytesIO, buffers: Buffers) -> None:
        super().__init__(stream)
        self._data = {key: buffer.tobytes() for key, buffer in buffers.items()}

    def persistent_load(self, label: _Label) -> Array:
        dtype, shape, stype, key = label
        return Array(dtype, tuple(shape), stype, self._data[key])


class _Worker:
    def load(self, app: ClientApp) -> None:
        self._app = app

    def serve(self, jobs: Packed, shared: Buffers) -> Packed:
        return pack(serve(self._app, unpack(jobs, shared)))


@dataclass(frozen=True)
class _Batch:
    indices: range
    packed: Packed
    attempt: int


class ActorPool:
    """Hands batches to idle actors. Jobs carry their state, so any actor can redo any job."""

    def __init__(self, app: ClientApp, *, size: int, cpus: float, gpus: float) -> None:
        self._size = size
        self._worker: Any = ray.remote(num_cpus=cpus, num_gpus=gpus)(_Worker)
        try:
            self._app = ray.put(app)
        except TypeError as error:
            raise SettingsError(
                "The ClientApp cannot be pickled for Ray; make its locks, files and connections "
                "inside its functions, or use the local engine."
            ) from error
        self._failed_starts = 0
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, _Batch | None]] = {}  # no batch: the actor is starting
        for _ in range(size):
            self._start_actor()

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Return the outcomes of `jobs`, in order."""
        queue = deque(_split(jobs, self._size))
        shared = ray.put(take_shared([batch.packed for batch in queue]))
        outcomes: dict[int, Outcome] = {}
        self._drop_abandoned_work()
        while len(outcomes) < len(jobs):
            while queue and self._idle:
                actor, waiting = self._idle.pop(), queue.popleft()
                self._busy[actor.serve.remote(waiting.packed, shared)] = actor, waiting
            batch, packed = self._next_event()
            if batch is None:
                continue
            if packed is not None:
                outcomes.update(zip(batch.indices, unpack(packed), strict=True))
            elif batch.attempt < MAX_ATTEMPTS:
                # One at a time, so that a client that crashes its process fails alone.
                queue.extend(_batch(jobs, i, i + 1, batch.attempt + 1) for i in batch.indices)
            else:
                (index,) = batch.indices
                reason = f"The ClientApp's process was lost {MAX_ATTEMPTS} times."
                outcomes[index] = failure(jobs[index], ErrorCode.CLIENT_APP_CRASHED, reason)
        return [outcomes[index] for index in range(len(jobs))]

    def close(self) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)

    def _start_actor(self) -> None:
        actor = self._worker.remote()
        self._busy[actor.load.remote(self._app)] = actor, None

    def _drop_abandoned_work(self) -> None:
        """Keep an interrupted run's results from being taken for the next run's."""
        self._busy = {call: (actor, None) for call, (actor, _) in self._busy.items()}

    def _next_event(self) -> tuple[_Batch | None, Packed | None]:
        """Wait for a call to end. Return its batch, with no replies if the actor was lost."""
        working = any(batch for _, batch in self._busy.values())
        ended, _ = ray.wait(list(self._busy), timeout=None if working else PATIENCE_SECONDS)
        if not ended:
            raise SettingsError(
                f"No Ray actor could start for {PATIENCE_SECONDS:.0f} s; free some of the "
                "cluster's resources or add a machine (see `ray status`)."
            )
        actor, batch = self._busy.pop(ended[0])
        try:
            packed = ray.get(ended[0])
        except _LOSSES as loss:
            self._replace(actor, loss, starting=batch is None)
            return batch, None
        except exceptions.RayTaskError as error:
            raise SettingsError(
                f"A Ray actor cannot run the ClientApp ({str(error).strip().splitlines()[-1]}); "
                "install the same packages on every machine."
            ) from error
        self._idle.append(actor)
        self._failed_starts = 0
        return batch, packed

    def _replace(self, actor: Any, loss: Exception, *, starting: bool) -> None:
        ray.kill(actor)
        self._failed_starts += starting
        if self._failed_starts >= MAX_ATTEMPTS * self._size:
            raise SettingsError(
                "Ray's actors die as they start; check the machines' memory, or use fewer actors."
            ) from loss
        log.warning("A Ray actor was lost (%s); starting another.", type(loss).__name__)
        self._start_actor()


def _split(jobs: Sequence[Job], actors: int) -> list[_Batch]:
    """Make equal batches of at most `MAX_BATCH` jobs, the same number for each actor."""
    count = min(len(jobs), actors * ceil(len(jobs) / (actors * MAX_BATCH)))
    return [
        _batch(jobs, len(jobs) * i // count, len(jobs) * (i + 1) // count) for i in range(count)
    ]


def _batch(jobs: Sequence[Job], start: int, stop: int, attempt: int = 1) -> _Batch:
    return _Batch(range(start, stop), pack(jobs[start:stop]), attempt)
