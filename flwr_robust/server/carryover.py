"""What a strategy carries from round to round, such as momentum, as values that can be stored."""

import hashlib
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from logging import WARNING
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from flwr.common import Parameters, log

from flwr_robust.errors import SettingsError
from flwr_robust.protocol.wire import pack
from flwr_robust.server.inner import layers

_DEEPEST = 3
"""How far the app's own objects are followed, as attributes of attributes."""
_UNSTORABLE = (
    "a checkpoint cannot hold {names}, which training changes, so the run cannot be resumed; give "
    "the strategy `state_dict` and `load_state_dict` methods, and start with an empty folder"
)
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {k.__name__: k for k in (ArrayRecord, MetricRecord, ConfigRecord, dict)}


class Carryover:
    """Finds the attributes that have changed since the first round. The rest are the app's options.

    A strategy or attribute that has `state_dict` and `load_state_dict` is stored through those.
    """

    def __init__(self, strategy: Any) -> None:
        self._strategy, self._warned = strategy, False
        self._initial = {path: _digest(value) for path, value in self._attributes()}

    def collect(self) -> tuple[dict[str, Any], list[str]]:
        """Return the changed attributes by their paths, and the paths that cannot be stored."""
        state, lost = {}, []
        for path, value in self._attributes():
            unchanged = path in self._initial and self._initial[path] == _digest(value)
            if not (unchanged or _is_code(value)):
                self._initial.pop(path, None)  # so that momentum is not hashed in every round
                try:
                    state[path] = _plain(value)
                except TypeError:
                    lost.append(path)
        if lost and not self._warned:
            self._warned = True
            log(WARNING, "SCREENING: %s", _UNSTORABLE.format(names=", ".join(lost)))
        return state, lost

    def restore(self, state: dict[str, Any]) -> None:
        roots = dict(self._roots())
        for path, stored in state.items():
            root, *names = path.split(".")
            try:
                owner, value = None, roots[root]
                for name in names:
                    owner, value = value, vars(value).get(name)
                restored = _restored(stored, value)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise SettingsError(
                    f"the checkpoint holds {path}, which this strategy does not take ({error!r}); "
                    "resume with the same strategy, or use an empty checkpoint folder"
                ) from error
            if names:
                vars(owner)[names[-1]] = restored

    def _roots(self) -> Iterator[tuple[str, Any]]:
        for depth, layer in enumerate(layers(self._strategy)):
            yield type(layer).__name__ + (f"[{depth}]" if depth else ""), layer

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        seen = {id(layer) for layer in layers(self._strategy)}

        def within(path: str, owner: Any, package: str) -> Iterator[tuple[str, Any]]:
            for name, value in vars(owner).items():
                if id(value) in seen:
                    continue
                if path.count(".") < _DEEPEST and _is_own(value, package):
                    seen.add(id(value))
                    yield from within(f"{path}.{name}", value, package)
                else:
                    yield f"{path}.{name}", value

        for root, layer in self._roots():
            if _has_state_dict(layer):
                yield root, layer
            else:
                yield from within(root, layer, _package(layer))


def require_whole(lost: list[str]) -> None:
    if lost:
        raise SettingsError(_UNSTORABLE.format(names=", ".join(lost)))


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _is_own(value: object, package: str) -> bool:
    """Whether it is a plain object of the app's, whose attributes are searched for changes too."""
    origin = _package(value)
    is_apps = origin in (package, "types") or (is_dataclass(value) and origin != "flwr_robust")
    is_plain = hasattr(value, "__dict__") and not _has_state_dict(value) and not _is_code(value)
    return is_apps and is_plain and origin != "flwr"


def _has_state_dict(value: object) -> bool:
    return all(callable(getattr(type(value), n, None)) for n in ("state_dict", "load_state_dict"))


def _is_code(value: object) -> bool:
    return callable(value) and not _has_state_dict(value)


def _digest(value: object) -> bytes:
    """Hash a value. A part that cannot be stored, such as a logger, is hashed by its identity."""
    return hashlib.sha256(b"".join(pack(_plain(value, id)).values())).digest()


def _refuse(value: object) -> Any:
    raise TypeError(f"{type(value).__name__} cannot be stored")


def _plain(value: Any, otherwise: Callable[[object], Any] = _refuse) -> Any:
    """Return JSON's types and numeric arrays, with a pair of kind and content for anything else."""

    def of(part: object) -> Any:
        return _plain(part, otherwise)

    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value if isinstance(value, np.ndarray) else ["scalar", np.asarray(value)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, bytes):
        return ["bytes", np.frombuffer(value, np.uint8)]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [*map(of, value)]]
    for name, kind in _MAPPINGS.items():
        if isinstance(value, kind):
            return [name, [[of(key), of(part)] for key, part in value.items()]]
    if isinstance(value, Array):
        return ["Array", of([value.dtype, tuple(value.shape), value.stype, value.data])]
    if isinstance(value, Parameters):
        return ["Parameters", of([value.tensors, value.tensor_type])]
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        kept = value.detach().cpu()
        numbers = (kept.float() if kept.dtype == torch.bfloat16 else kept).numpy()
        return ["tensor", of([numbers, str(kept.dtype).removeprefix("torch."), str(value.device)])]
    if isinstance(value, np.random.Generator):
        return ["generator", of(value.bit_generator.state)]
    if isinstance(value, random.Random):
        return ["random", of(value.getstate())]
    return ["state_dict", of(value.state_dict())] if _has_state_dict(value) else otherwise(value)


def _restored(stored: Any, present: Any = None) -> Any:
    """Undo `_plain`. A generator, or an object with a `state_dict`, is restored in `present`."""
    if not isinstance(stored, list):
        return stored.copy() if isinstance(stored, np.ndarray) else stored
    kind, content = stored
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(_restored, content))
    if kind in _MAPPINGS:
        items = {_restored(key): _restored(part) for key, part in content}
        if isinstance(present, Counter | defaultdict):
            present.clear()
            present.update(items)
            return present
        return _MAPPINGS[kind](items)
    content = _restored(content)
    match kind:
        case "scalar":
            return content[()]
        case "bytes":
            return content.tobytes()
        case "Array":
            return Array(*content)
        case "Parameters":
            return Parameters(*content)
        case "tensor":
            import torch

            return torch.from_numpy(content[0]).to(content[2], getattr(torch, content[1]))
        case "generator":
            present.bit_generator.state = content
        case "random":
            present.setstate(content)
        case _:
            present.load_state_dict(content)
    return present
