"""The checks that `linear` runs, a file each, and their registry."""

from flwr_robust.checks.base import Check
from flwr_robust.checks.labels import Labels
from flwr_robust.checks.patterns import Patterns
from flwr_robust.checks.tokens import Tokens
from flwr_robust.errors import SettingsError

CHECKS: dict[str, Check] = {check.name: check for check in (Labels(), Patterns(), Tokens())}


def register_check(check: Check) -> None:
    """Have `linear` run this check too. Call this in both the ServerApp and the ClientApp.

    Args:
        check: An instance of your subclass of `Check`.

    Raises:
        SettingsError: If a check of another class has its name.

    Example:
        >>> from flwr_robust.extend import Check, register_check
        >>> def defend_with(check: Check) -> None:  # `Check` has an example of one
        ...     register_check(check)
    """
    if type(CHECKS.setdefault(check.name, check)) is not type(check):
        raise SettingsError(f"there is a check named {check.name!r} already; rename yours")
