"""The registry of screening methods. Adding one takes a folder, and its entries here.

Entries are imported on first use, so that a node loads no rounds or statistics, and the server
no answers and so no torch.
"""

from importlib import import_module
from inspect import getmembers, isfunction, signature
from pkgutil import resolve_name
from typing import Any, cast

from flwr_robust.errors import DataError, SettingsError
from flwr_robust.methods.base import Answers, Method
from flwr_robust.protocol.wire import Request

METHODS = {
    "linear": "linear.rounds:Linear",
    "neural": "trained.neural:Neural",
    "paper": "trained.paper:Paper",
}
_PRIVATE_VARIANTS = {"linear": "linear.private.rounds:PrivateLinear"}
"""What stands in for a method under a privacy budget. It takes the same options."""
_ANSWERS = ("linear.answers", "linear.private.answers", "trained.answers")
"""The modules that answer requests on a node. Only the last needs torch."""


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise SettingsError(f"unknown method {name!r}; choose from {', '.join(METHODS)}")
    return _load(METHODS[name])


def resolve_method(method: str | Method, *, private: bool) -> Method:
    """Return the method to run for the `method` option of a strategy."""
    if not isinstance(method, Method):
        method = method_class(method)()
    for name, entry in _PRIVATE_VARIANTS.items():
        if private and isinstance(method, exact := method_class(name)):
            for step, own in getmembers(type(method), isfunction):
                if not step.startswith("_") and getattr(exact, step, own) is not own:
                    raise SettingsError(
                        f"{type(method).__name__} overrides `{step}`, but under a privacy budget "
                        f"{name} is another algorithm; use {exact.__name__}, or drop screen_epsilon"
                    )
            variant = _load(entry)
            return variant(**{key: getattr(method, key) for key in signature(variant).parameters})
    return method


def find_answers(kind: object) -> tuple[type[Request[Any]], Answers]:
    """Return the class of a kind of request, and the module that answers it."""
    for name in _ANSWERS:
        answers = cast(Answers, import_module(f"{__name__}.{name}"))
        for request in answers.REQUESTS:
            if request.__name__ == kind:
                return request, answers
    raise DataError(f"it is of the unexpected kind {kind!r:.40}")


def _load(entry: str) -> type[Method]:
    return cast(type[Method], resolve_name(f"{__name__}.{entry}"))
