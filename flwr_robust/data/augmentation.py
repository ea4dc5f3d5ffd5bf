"""Reading records without torchvision's random transforms, wherever an app keeps those.

Each is a torch module, so one global forward hook reaches them all: in a Compose, a closure, a
global or a collate function. The hook hands on the step's input in place of its output, and none
of the app's objects changes.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_RANDOM = (
    *("Random", "RandAugment", "AutoAugment", "TrivialAugment", "AugMix", "ColorJitter"),
    *("ScaleJitter", "ElasticTransform", "GaussianBlur", "GaussianNoise", "JPEG"),
)
"""How the names of the random steps begin."""
_CONTAINERS = "RandomChoice", "RandomOrder"
"""These only call other steps, each of which is judged by itself."""
_CROPS = "RandomCrop", "RandomResizedCrop"
_SWITCHES = "Flip", "Apply", "Grayscale", "Invert"
"""How the names end of steps that are random only in whether they apply."""

_active: ContextVar["_Hook | None"] = ContextVar("unaugmented", default=None)


@contextmanager
def unaugmented() -> Iterator[None]:
    """Skip the random steps that this thread runs in the block."""
    if _active.get() or not sys.modules.get("torch"):
        yield
        return
    token = _active.set(hook := _Hook())
    try:
        with hook.register():
            yield
    finally:
        _active.reset(token)


def worker_init(own: Callable[[int], None] | None) -> Callable[[int], None] | None:
    """Return a `worker_init_fn` by which a DataLoader's workers read as this thread does."""
    return partial(_start_worker, own) if _active.get() else own


def _start_worker(own: Callable[[int], None] | None, worker: int) -> None:
    _active.set(hook := _Hook())
    hook.register()
    if own:
        own(worker)


class _Hook:
    def __init__(self) -> None:
        self._padded: Any = None
        self._unpadded: Any = None

    def register(self) -> Any:
        return sys.modules["torch"].nn.modules.module.register_module_forward_hook(self)

    def __call__(self, step: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Return what replaces the step's output, or None to keep it."""
        name = _torchvision_name(type(step))
        if not (name and inputs and _active.get() is self):
            return None
        given = inputs if len(inputs) > 1 else inputs[0]
        if name == "Pad":
            self._padded, self._unpadded = output, given
        if name in _CROPS:  # padding just before a crop only gives it room to shift
            padded = self._padded[0] if isinstance(self._padded, tuple) else self._padded
            first = inputs[0][0] if isinstance(inputs[0], tuple) else inputs[0]
            return _resize(step)(self._unpadded if first is padded else given)
        return given if _is_random(step, name) else None


def _torchvision_name(kind: type) -> str:
    """Return a transform's name, or "" for any other class, since a subclass may do anything."""
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else ""


def _is_random(step: Any, name: str) -> bool:
    """Some steps are random only in name, as are those that turn EMNIST upright."""
    if name.endswith(_SWITCHES):
        return name.startswith("Random") and step.p < 1
    if name == "RandomRotation":
        return bool(step.degrees[0] != step.degrees[1])
    if name == "GaussianBlur":
        return bool(step.sigma[0] != step.sigma[1])
    return name.startswith(_RANDOM) and name not in _CONTAINERS


def _resize(crop: Any) -> Any:
    """Return a resize to the crop's size. A centre crop would hide a trigger in a corner."""
    version = sys.modules[type(crop).__module__.rpartition(".")[0]]
    options = {
        key: getattr(crop, key) for key in ("interpolation", "antialias") if key in vars(crop)
    }
    return version.Resize(crop.size, **options).forward
