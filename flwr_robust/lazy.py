"""Imports that wait until first use, and the error for a package that an extra would install."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec

from flwr_robust.errors import SetupError


def how_to_install(module: str | None, *, extra: str, needed_by: str) -> str:
    """Return the message for a missing module, with the command that installs it."""
    return f"{module} is missing, and {needed_by} needs it. Run: pip install 'flwr-robust[{extra}]'"


def require(module: str, *, extra: str, needed_by: str) -> None:
    """Raise a SetupError, which a node passes on to the server, unless `module` is installed."""
    if find_spec(module) is None:
        raise SetupError(how_to_install(module, extra=extra, needed_by=needed_by))


def lazy_names(package: str, modules: Mapping[str, str]) -> Callable[[str], object]:
    """Return a package's `__getattr__`, which takes each name from its submodule in `modules`.

    A name that maps to itself is that submodule.
    """

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = import_module(f"{package}.{modules[name]}")
        except ModuleNotFoundError as error:  # only the harness's names need an extra
            message = how_to_install(error.name, extra="simulation", needed_by=f"{package}.{name}")
            raise ModuleNotFoundError(message, name=error.name) from error
        return module if modules[name] == name else getattr(module, name)

    return load
