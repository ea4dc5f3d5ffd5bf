"""The errors this package raises on purpose. Each message names a cause and a remedy."""


class FlwrRobustError(Exception):
    """The base class of every expected error. Its message names a cause and a remedy.

    Example:
        >>> from flwr_robust import FlwrRobustError, RobustFedAvg
        >>> try:
        ...     RobustFedAvg(method="median")
        ... except FlwrRobustError as error:
        ...     print(error)  # doctest: +ELLIPSIS
        unknown method 'median'; choose from linear, neural, paper...
    """


class SettingsError(FlwrRobustError, ValueError):
    """An option, or a combination of options, cannot work.

    Example:
        >>> from flwr_robust import RobustFedAvg
        >>> RobustFedAvg(expected_nodes=2)
        Traceback (most recent call last):
        flwr_robust.errors.SettingsError: 2 nodes are too few; use at least 3
    """


class SetupError(SettingsError):
    """A mistake in a node's options. It quotes no data and no path, so the server is told of it."""


class DataError(FlwrRobustError, ValueError):
    """Data, a file or a message cannot be used.

    Example:
        >>> from flwr_robust import Verdict
        >>> Verdict.load("missing.json")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        flwr_robust.errors.DataError: missing.json is not a verdict...
    """


class UnfitDataError(DataError):
    """A node's records are unusable. Only the `fault`, a code, leaves the node."""

    def __init__(self, details: str, fault: str) -> None:
        super().__init__(details)
        self.fault = fault


class ScreeningError(FlwrRobustError, RuntimeError):
    """The federation cannot be screened, or cannot be trained after screening.

    Example:
        >>> from flwr_robust import RobustFedAvg
        >>> RobustFedAvg().verdict  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        flwr_robust.errors.ScreeningError: there is no verdict yet...
    """


class NodeError(ScreeningError):
    """What a node raises in place of an error whose message must stay in its own log."""


def fault_of(error: DataError) -> str:
    return error.fault if isinstance(error, UnfitDataError) else "unusable"


def explain(error: BaseException) -> str:
    """Return an exception's cause in one line."""
    from pydantic import ValidationError  # imported late to keep `--help` quick

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        return f"{field}: {first['msg']}".removeprefix(": ").replace("Value error, ", "")
    return " ".join(str(error).split()) or type(error).__name__
