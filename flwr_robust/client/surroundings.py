"""Finding out whether an app protects its clients with Flower's privacy mods.

Flower offers no way to ask, so this file looks inside its objects and its call stack.
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Context
from flwr.clientapp import ClientApp

_PRIVACY_MOD = re.compile(r"flwr\.client(app)?\.mod\.(localdp|centraldp|secure_aggregation)")


def has_privacy_mods(app: ClientApp) -> bool:
    """Whether a DP or SecAgg mod wraps the app or one of its handlers."""
    handlers = app._registered_funcs.values()
    return _any_private([*app._mods, *(mod for handler in handlers for mod in _mods_of(handler))])


def caller() -> tuple[Context | None, bool]:
    """Return the Context of the message being handled, and whether its app has privacy mods.

    A NumPyClient is handed neither, but the ClientApp that called it has both.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not ClientApp.__call__.__code__:
        frame = frame.f_back
    if frame is None:
        return None, False
    return frame.f_locals["context"], has_privacy_mods(frame.f_locals["self"])


def _mods_of(handler: Any) -> Iterator[Any]:
    while inspect.isfunction(handler) and "_mod" in handler.__code__.co_freevars:
        enclosed = inspect.getclosurevars(handler).nonlocals
        yield enclosed["_mod"]
        handler = enclosed["_ffn"]


def _any_private(mods: Iterable[Any]) -> bool:
    kinds = [kind for mod in mods for kind in (getattr(mod, "func", mod), *type(mod).__mro__)]
    return any(_PRIVACY_MOD.match(getattr(kind, "__module__", "")) for kind in kinds)
