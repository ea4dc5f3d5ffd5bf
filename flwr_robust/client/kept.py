"""A node's encoded records, kept from `Describe` for the rest of one screening.

A SuperNode starts a process for every message, which would otherwise load, decode and embed them
all again. They lie in the node's memory, which Flower hands only to the SuperNode itself.
"""

import sys
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flwr_robust.arrays import Device, is_tensor, on_gpu, to_numpy
from flwr_robust.client.node import Node
from flwr_robust.data.batch import Batch
from flwr_robust.data.inputs import Kind
from flwr_robust.data.node_data import NodeData, node_device, pick_device
from flwr_robust.data.options import ClientOptions
from flwr_robust.data.records import reads_alike
from flwr_robust.labels import BLANK
from flwr_robust.layout import Layout
from flwr_robust.protocol.wire import pack, unpack
from flwr_robust.schema import Description, Schema

LIMIT = 2**26
"""Bytes. A node with more reads again for each message, since its memory travels with each."""
_PREFIX = "kept/"


def keep(data: NodeData, node: Node) -> NodeData:
    """Describe the data, and keep what that pass encodes. The result needs no second pass."""
    if not _may_keep(node) or not reads_alike(data.data, data.columns):
        return data
    parts: list[dict[str, Any]] = []
    size = 0

    def copy(batch: Batch) -> None:
        nonlocal size
        size += batch.inputs.nbytes + batch.positions.nbytes + sum(map(len, batch.labels))
        if size <= LIMIT:
            parts.append(_part(batch))

    description = data.describe(copy)
    if size <= LIMIT:
        has_gpu = data.device is not None and data.device.type != "cpu"
        kept = {"description": description, "dropped": data.dropped, "has_gpu": has_gpu}
        packed = pack(kept | {"parts": parts})
        node.memory.update({_PREFIX + key: value for key, value in packed.items()})
    return replace(data, description=description)


def recall(node: Node, options: ClientOptions, schema: Schema | None) -> NodeData | None:
    """Return the kept records, if they give the very answers that reading again would."""
    if not (packed := {key.removeprefix(_PREFIX): node.memory[key] for key in _keys(node.memory)}):
        return None
    kept = unpack(packed, finite=False)
    fields = _with_tuples(kept["description"])
    description = Description(**fields | {"layout": Layout(**fields["layout"])})
    if schema and description.embedding and {*description.labels} - ({*schema.labels} - {BLANK}):
        return None  # `features` would get smaller batches, and may round them differently
    # It may have been `data` that imported torch, and so found the GPU.
    device = pick_device(options.device) if kept["has_gpu"] else node_device(options.device)
    return _Kept(
        [_batch(part, device, description.layout) for part in kept["parts"]],
        device,
        dropped=kept["dropped"],
        task=description.task,
        entropy=node.entropy,
        description=description,
    )


def forget(memory: MutableMapping[str, Any]) -> None:
    for key in _keys(memory):
        del memory[key]


@dataclass(frozen=True)
class _Kept(NodeData):
    """Its `data` are batches that have been selected, labelled and encoded already."""

    @property
    def embedding(self) -> str:
        return self.describe().embedding

    def _shown(self) -> Iterator[Batch]:
        yield from self.data

    def _encoded(self, batch: Batch, kind: Kind | None = None) -> Batch:
        return batch


def _may_keep(node: Node) -> bool:
    """Only `screenable` sees training begin, and so can forget after an abandoned screening.

    A simulation holds all its nodes' memories at once, which would double its data.
    """
    return node.wrapped and not _is_simulated(node)


def _is_simulated(node: Node) -> bool:
    """Our engines seed their nodes, and Flower's runs them on Ray."""
    ray = sys.modules.get("ray")
    return node.noise_seed is not None or (ray is not None and ray.is_initialized())


def _keys(memory: MutableMapping[str, Any]) -> list[str]:
    return [key for key in memory if key.startswith(_PREFIX)]


def _with_tuples(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {key: _with_tuples(value) for key, value in stored.items()}
    return tuple(map(_with_tuples, stored)) if isinstance(stored, list) else stored


def _part(batch: Batch) -> dict[str, Any]:
    """Copy a batch with its axes in their order in memory, which decides how sums round."""
    values = to_numpy(batch.inputs)
    axes = np.argsort(-np.abs(values.strides), kind="stable")
    return {
        "positions": batch.positions,
        "labels": batch.labels,
        "inputs": values.transpose(axes).copy(),
        "axes": np.argsort(axes).tolist(),
        "is_tensor": is_tensor(batch.inputs),
        "on_gpu": on_gpu(batch.inputs),
    }


def _batch(part: dict[str, Any], device: Device, layout: Layout) -> Batch:
    inputs = part["inputs"].transpose(part["axes"])
    if part["is_tensor"] and device:
        inputs = sys.modules["torch"].from_numpy(inputs.copy("K"))
        inputs = inputs.to(device) if part["on_gpu"] else inputs
    return Batch(part["positions"], inputs, part["labels"], part["labels"], {}, layout=layout)
