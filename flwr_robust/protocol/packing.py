"""Nested values as JSON with their arrays beside it as raw bytes. Nothing is ever pickled."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from flwr_robust.errors import DataError


def pack(value: object) -> dict[str, bytes]:
    """Return the parts of a value made of models, dataclasses, JSON's types and numeric arrays."""
    parts: dict[str, bytes] = {}

    def plain(item: Any) -> object:
        if isinstance(item, np.ndarray):
            key = f"array-{len(parts)}" if item.size else "empty"
            if item.size:  # Flower cannot count the bytes of a record that holds an empty value
                parts[key] = item.tobytes()
            return {"$array": key, "dtype": item.dtype.str, "shape": item.shape}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, BaseModel):
            return dict(item)
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}

    outline = json.dumps(value, default=plain).encode()
    return {"outline": outline, **parts}


def unpack(parts: Mapping[str, Any], *, finite: bool = True) -> Any:
    """Return what `pack` was given, with dicts for objects. Arrays are views of the parts."""

    def restore(item: dict[str, Any]) -> object:
        if "$array" not in item:
            return item
        dtype = np.dtype(item["dtype"])
        if dtype.kind not in "biuf":
            raise DataError(f"arrays must be numeric, not {dtype}")
        array = np.frombuffer(parts.get(item["$array"], b""), dtype).reshape(item["shape"])
        if finite and not np.isfinite(array).all():
            raise DataError("it holds non-finite values")
        return array

    try:
        return json.loads(parts["outline"], object_hook=restore)
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DataError(f"it is malformed ({error!r})") from error
