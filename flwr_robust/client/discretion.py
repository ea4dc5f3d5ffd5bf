"""Keeping an error's message on the node, since it may quote a record or a path."""

from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR

from flwr.common import log

from flwr_robust.errors import NodeError, SettingsError, SetupError, explain


@contextmanager
def discreetly(*, private: bool = False) -> Iterator[None]:
    """Log a failure, and raise in its place an error that may leave the node.

    That names the error's class, unless `private`, since even the class can depend on a record.
    """
    try:
        yield
    except NodeError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SetupError) and not private:
            raise
        log(ERROR, "Screening failed, and the server is not told why", exc_info=error)
        words = type(error).__name__
        if private:
            words = "the details are private"
        elif isinstance(error, SettingsError):
            words = "its options cannot work, as when `features` names no usable model"
        raise NodeError(f"{words}; the node's own log has the cause") from None


@contextmanager
def openly() -> Iterator[None]:
    """Mark code whose SettingsErrors are known to quote no data and no path."""
    try:
        yield
    except SettingsError as error:
        raise SetupError(explain(error)) from None
