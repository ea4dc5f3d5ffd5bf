"""Upgrading what earlier releases stored, as plain dicts, before it is validated."""

from typing import Any

_VERSION_1_OPENINGS = {
    "The operator excluded it.": "excluded",
    "The operator trusts it.": "overruled",
    "It was removed before, under another id.": "returned",
}
_REPORTED_ONLY = "The verdict is only reported: every node trains."
"""Before 0.3.0, this warning alone said that a verdict was not enforced."""


def upgrade_verdict(stored: Any) -> Any:
    """Return a verdict in version 2, with a code for every client and with `enforced`."""
    if _is_version(1, stored):
        stored = stored | {"version": 2, "clients": [*map(_with_code, stored["clients"])]}
    if _is_version(2, stored) and isinstance(warnings := stored.get("warnings"), list | tuple):
        return {"enforced": _REPORTED_ONLY not in warnings} | stored
    return stored


def upgrade_screening(stored: Any) -> Any:
    """Return a screening checkpoint in version 3, or the very same object if it is no older."""
    if _is_version(1, stored) and isinstance(stored["clients"], dict):
        stored = _flattened(stored)
    if not _is_version(2, stored):
        return stored
    # `linear` kept means of small groups of records, which can reveal them. It learns again.
    erased = dict.fromkeys(("reference", "unfinished")) if stored.get("method") == "linear" else {}
    return stored | erased | {"version": 3}


def upgrade_training(stored: Any) -> Any:
    """Return a training checkpoint in version 2, which says if it lacks the strategy's state."""
    if not isinstance(stored, dict) or stored.get("version") != 1:
        return stored
    return stored | {"version": 2, "strategy": None}


def is_unkeyed(fingerprint: str) -> bool:
    """Whether it is an unkeyed checksum from before 0.3.0, which nodes no longer send."""
    return len(fingerprint) in (16, 24)


def _flattened(stored: Any) -> Any:
    """Return a screening checkpoint in version 2, which has codes and one flat state a method."""
    clients = {node: _with_code(client) for node, client in stored["clients"].items()}
    upgraded = stored | {"version": 2, "clients": clients}
    for key in ("reference", "unfinished"):
        if snapshot := stored.get(key):
            state = dict(snapshot["memory"])
            state |= state.pop(stored["method"], {})
            upgraded[key] = {"data": snapshot["data"], "state": state}
    return upgraded


def _is_version(version: int, stored: Any) -> bool:
    if not isinstance(stored, dict) or stored.get("version") != version:
        return False
    return isinstance(stored.get("clients"), list | tuple | dict)


def _with_code(client: Any) -> Any:
    if isinstance(client, dict):
        for opening, code in _VERSION_1_OPENINGS.items():
            if str(client.get("reason")).startswith(opening):
                return {"code": code} | client
    return client
