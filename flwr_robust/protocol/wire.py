"""How requests and replies travel: as the flat mapping of a `get_properties` message.

Both Flower APIs can send and answer that message, and no app mistakes it for training.
A packet is JSON with its arrays beside it as raw bytes. Nothing is ever pickled.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flwr_robust.errors import DataError, explain
from flwr_robust.schema import Array, Schema
from flwr_robust.version import __version__

VERSION = 3
VERSION_KEY = "flwr-robust"
PACKAGE_KEY = "flwr-robust-package"
_SILENT_PACKAGES = {"1": "0.1.0", "2": "0.2.0"}
"""The releases that send no `PACKAGE_KEY`, by their protocol."""
ENCLOSURE = "flwr-robust-enclosure"
"""The record that the server adds to a training message, and that `screenable` takes out."""
MAX_BYTES = 2**28
MAX_VALUE = 1e15

Payload = dict[str, bool | bytes | float | int | str]


class Packet(BaseModel):
    """A request or a reply: a frozen pydantic model of JSON's types and numeric arrays.

    Example:
        >>> from flwr_robust.extend import Packet
        >>> class Count(Packet):
        ...     records: int
        >>> Count(records=120).records
        120
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )


P = TypeVar("P", bound=Packet)


class Release(Packet):
    """Asks for Gaussian noise of `sigma` times the answer's sensitivity."""

    sigma: float = Field(ge=1e-6, le=1e9)
    still_to_come: float = Field(default=0, ge=0)
    """The cost of this screening's later rounds: a node that cannot finish need not begin."""

    @property
    def cost(self) -> float:
        return 1 / self.sigma**2


class Request(Packet, Generic[P]):
    """A question that a node answers with a packet.

    Attributes:
        reply: The class of that packet.
        release: Under a privacy budget, the noise that the answer must have.

    Example:
        >>> from flwr_robust.extend import Packet, Request
        >>> class Count(Packet):
        ...     records: int
        >>> class HowMany(Request[Count]):
        ...     reply = Count
        ...     label: str
        >>> request = HowMany(label="cat")
    """

    reply: ClassVar[type[Any]]
    release: Release | None = None

    @property
    def agreed(self) -> Schema | None:
        """The schema by which the node is to read its data. It first checks that they fit."""
        return None

    @property
    def is_last(self) -> bool:
        """Whether the node need keep none of its records for a later request."""
        return False

    def check(self, reply: P) -> None:
        """Raise DataError if a well-formed reply does not fit this request.

        Args:
            reply: A node's reply. If it is refused, the node is left `unscreened`.
        """


def check_shape(array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise DataError(f"an array is misshapen: {array.shape}, not {shape}")


def check_array(array: Array, shape: tuple[int, ...]) -> None:
    """Raise DataError unless an array has this shape and values of a sane size."""
    check_shape(array, shape)
    if abs(array).max(initial=0) > MAX_VALUE:
        raise DataError("an array is of absurd magnitude")


def is_screening(payload: Mapping[str, object]) -> bool:
    """Tell screening's messages from an app's own use of `get_properties`."""
    return VERSION_KEY in payload


def kind_of(packet: type[Packet]) -> str:
    """Return a packet's name on the wire. One from outside cannot be taken for a built-in one."""
    return (
        packet.__name__ if packet.__module__.startswith("flwr_robust.") else f"+{packet.__name__}"
    )


def encode(packet: Packet) -> Payload:
    parts = pack(packet)
    _check_size(parts)
    return {VERSION_KEY: VERSION, PACKAGE_KEY: __version__, "kind": kind_of(type(packet)), **parts}


def decode(payload: Mapping[str, object], *kinds: type[P]) -> P:
    """Return the packet in a payload, or raise DataError unless it is a sound one of `kinds`."""
    check_version(payload)
    _check_size(payload)
    for kind in kinds:
        if kind_of(kind) == payload.get("kind"):
            try:
                return kind.model_validate(unpack(payload))
            except ValidationError as error:
                raise DataError(explain(error)) from error
    raise DataError(f"it is of the unexpected kind {payload.get('kind')!r:.40}")


def check_version(payload: Mapping[str, object]) -> None:
    if (version := payload.get(VERSION_KEY)) != VERSION:
        package = payload.get(PACKAGE_KEY, _SILENT_PACKAGES.get(str(version), "unknown"))
        raise DataError(
            f"it was sent by flwr-robust {package!s:.20} (protocol {version!r:.20}) "
            f"to flwr-robust {__version__} (protocol {VERSION}); "
            "install the same flwr-robust on the server and every node"
        )


def _check_size(payload: Mapping[str, object]) -> None:
    size = sum(len(part) for part in payload.values() if isinstance(part, (bytes, str)))
    if size > MAX_BYTES:
        raise DataError(
            f"a message of {size:,} bytes exceeds the limit of {MAX_BYTES:,}; "
            "use a smaller discriminator or fewer features"
        )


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
        if finite and dtype.kind == "f" and not np.isfinite(array).all():
            raise DataError("it holds non-finite values")
        return array

    try:
        return json.loads(parts["outline"], object_hook=restore)
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DataError(f"it is malformed ({error!r})") from error
