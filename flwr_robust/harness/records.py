"""Moving a model into and out of Flower's records, more quickly than Flower does."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray
from torch import Tensor, nn


class Loader:
    """Loads Flower's records into `module`.

    Parsing a record takes longer than a small client's training. A round sends every client the
    same one, so the last record's tensors are kept and copied.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.state: dict[str, Tensor] = module.state_dict()
        """The module's own tensors, which change as it trains."""
        self._source: dict[str, bytes] = {}
        self._loaded: dict[str, Tensor] = {}

    def load(self, record: ArrayRecord) -> None:
        source = {name: array.data for name, array in record.items()}
        if source and source == self._source:  # quick: identical objects are not compared
            for name, tensor in self.state.items():
                tensor.copy_(self._loaded[name])
        else:
            self._module.load_state_dict(record.to_torch_state_dict())
            self._loaded = {name: tensor.clone() for name, tensor in self.state.items()}
            self._source = source


def to_record(state: Mapping[str, Tensor]) -> ArrayRecord:
    """Return what `ArrayRecord(state)` returns."""
    record = ArrayRecord()
    for name, tensor in state.items():
        record[name] = _to_array(tensor.contiguous().numpy(force=True))
    return record


def _to_array(values: NDArray[Any]) -> Array:
    dtype, header = _describe(values.dtype, values.shape)
    return Array(dtype, values.shape, "numpy.ndarray", b"".join((header, values.data)))


@lru_cache(maxsize=1024)
def _describe(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str, bytes]:
    header = BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return str(dtype), header.getvalue()
