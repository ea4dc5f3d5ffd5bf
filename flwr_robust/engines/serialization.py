"""Messages on their way between the processes of one simulation.

Arrays travel beside the pickle, as NumPy buffers. Ray writes those straight to its object store,
and an array that many messages share is written once.
"""

import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import Array
from numpy.typing import NDArray

Buffers = dict[int, NDArray[np.uint8]]
_Label = tuple[str, tuple[int, ...], str, int]


@dataclass(frozen=True)
class Packed:
    skeleton: bytes
    buffers: Buffers


def pack(value: object) -> Packed:
    stream = BytesIO()
    packer = _Packer(stream)
    packer.dump(value)
    return Packed(stream.getvalue(), packer.buffers)


def unpack(packed: Packed, shared: Buffers | None = None) -> Any:
    return _Unpacker(BytesIO(packed.skeleton), packed.buffers | (shared or {})).load()


def take_shared(batches: Sequence[Packed]) -> Buffers:
    """Move out of `batches` the buffers that several of them hold, such as the round's model."""
    holders = Counter(key for packed in batches for key in packed.buffers)
    return {
        key: packed.buffers.pop(key)
        for packed in batches
        for key in list(packed.buffers)
        if holders[key] > 1
    }


class _Packer(pickle.Pickler):
    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.buffers: Buffers = {}

    def persistent_id(self, value: object) -> _Label | None:
        if type(value) is not Array:
            return None
        self.buffers[id(value.data)] = np.frombuffer(value.data, np.uint8)
        return value.dtype, value.shape, value.stype, id(value.data)


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: BytesIO, buffers: Buffers) -> None:
        super().__init__(stream)
        self._data = {key: buffer.tobytes() for key, buffer in buffers.items()}

    def persistent_load(self, label: _Label) -> Array:
        dtype, shape, stype, key = label
        return Array(dtype, tuple(shape), stype, self._data[key])
