"""Checking what users type, with one-line errors that suggest the fix."""

import pkgutil
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ConfigDict, ValidationError

from flwr_robust.errors import SettingsError

T = TypeVar("T")

_LISTED = 40


class Options(BaseModel):
    """Frozen, hashable options that are checked when they are made."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        for key in values:
            if key not in type(self).model_fields:
                raise unknown("setting", key, type(self).model_fields)
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), SettingsError):
                raise cause from None
            rule = first["msg"].removeprefix("Input ")
            raise SettingsError(f"{first['loc'][0]} {rule}, not {first['input']!r}.") from None


def unknown(kind: str, name: str, known: Collection[str]) -> SettingsError:
    """The error for a name that is not among the known ones."""
    close = get_close_matches(name, list(known), n=1)
    choices = ", ".join(islice(known, _LISTED)) + " and others" * (len(known) > _LISTED)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {choices}."
    return SettingsError(f"Unknown {kind} {name!r}. {remedy}")


def look_up(kind: str, name: str, built_in: Mapping[str, T]) -> T:
    """Find a built-in by its name, or import the user's own, written `module:attribute`."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise unknown(kind, name, built_in)
    try:
        return cast(T, pkgutil.resolve_name(name))
    except (AttributeError, ImportError, ValueError) as error:
        raise SettingsError(
            f"Cannot import the {kind} {name!r} ({error}). Put its folder on PYTHONPATH."
        ) from error
