"""The registry of screening methods.

A method has a server's side (`rounds`) and a nodes' side (`answers`). The built-in ones are
imported on first use, so that neither side loads the other's code, and `linear` needs no torch.
"""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, cast

from flwr_robust.errors import DataError, SettingsError
from flwr_robust.lazy import require
from flwr_robust.methods.base import Answers, Method
from flwr_robust.protocol.wire import Request, kind_of

METHODS: dict[str, str | type[Method]] = {
    "linear": f"{__name__}.linear.rounds:Linear",
    "neural": f"{__name__}.trained.neural:Neural",
    "paper": f"{__name__}.trained.paper:Paper",
}
_ANSWERS: list[Answers] = []
"""The nodes' side of each method that `register_method` added."""


def register_method(method: type[Method], answers: Answers) -> None:
    """Add a method under its `name`. Call this in both the ServerApp and the ClientApp.

    Args:
        method: The server's side: a subclass of `Method`.
        answers: The nodes' side: a module or an object with `REQUESTS`, the classes of the
            method's requests, and a function `answer(request, data, options, noise)`.

    Raises:
        SettingsError: If another method has this name, or a request with one of these names.

    Example:
        `Linear` under another name, which needs no requests of its own:

        >>> from types import SimpleNamespace
        >>> from flwr_robust import Linear
        >>> from flwr_robust.extend import register_method
        >>> class Mine(Linear):
        ...     name = "mine"
        >>> register_method(Mine, SimpleNamespace(REQUESTS=(), answer=None))
    """
    if METHODS.get(method.name, method) is not method:
        raise SettingsError(f"there is a method named {method.name!r} already; rename yours")
    taken = {kind_of(r): r for each in _ANSWERS for r in each.REQUESTS}
    for request in answers.REQUESTS:
        if taken.get(kind_of(request), request) is not request:
            raise SettingsError(
                f"there is a request named {request.__name__} already; rename yours"
            )
    METHODS[method.name] = method
    _ANSWERS.append(answers)


def method_class(name: str) -> type[Method]:
    """Return the class of the method that has this name."""
    if name not in METHODS:
        raise SettingsError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    entry = METHODS[name]
    return cast(type[Method], resolve_name(entry)) if isinstance(entry, str) else entry


def resolve_method(method: str | Method) -> Method:
    """Return the method to run for the `method` option of a strategy."""
    return method if isinstance(method, Method) else method_class(method)()


def find_answers(kind: object) -> tuple[type[Request[Any]], Answers]:
    """Return the class of a kind of request, and what answers it."""
    for answers in _candidates(kind):
        for request in answers.REQUESTS:
            if kind_of(request) == kind:
                return request, answers
    raise DataError(f"it is of the unknown kind {kind!r:.40}; call register_method on the node too")


def _candidates(kind: object) -> Iterator[Any]:
    """Yield what may answer this kind of request. Only a trained method's request loads torch."""
    yield from reversed(_ANSWERS)
    yield import_module(f"{__name__}.linear.answers")
    if hasattr(import_module(f"{__name__}.trained.messages"), str(kind)):
        require("torch", extra="torch", needed_by="screening with `neural` or `paper`")
        yield import_module(f"{__name__}.trained.answers")
