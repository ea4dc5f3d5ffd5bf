"""Running the user's `features`: any function, or a torch module, which is left as it was."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from flwr_robust.arrays import Device, Values, is_tensor, mean_state, to_device
from flwr_robust.data.batch import Batch, as_inputs
from flwr_robust.data.inputs import Kind, resized
from flwr_robust.data.model_files import require_library
from flwr_robust.data.options import Features
from flwr_robust.errors import SetupError

_SIDE = 224
"""Images that vary in size are resized to this many pixels a side."""


def load_features(features: Features | None) -> Callable[..., Any] | None:
    """Return the function or module that the option `features` stands for."""
    if not isinstance(features, str | os.PathLike):
        return features
    require_library("torch")
    from flwr_robust.data.pretrained import load_pretrained

    return load_pretrained(os.fspath(features))


@dataclass(frozen=True)
class Embedding:
    """Turns each of a batch's inputs into a row."""

    features: Any
    device: Device

    def __call__(self, batch: Batch, kind: Kind) -> Values:
        inputs = resized(batch, _SIDE) if kind == "images" else batch.inputs
        if kind != "images" and not batch.is_numeric:
            inputs = inputs.tolist()
        rows = self._run(inputs, batch) if self.is_module else self.features(inputs)
        return as_inputs(_pooled(rows, batch)).reshape(len(batch.labels), -1)

    @property
    def is_module(self) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(self.features, torch.nn.Module)

    @property
    def digest(self) -> str:
        """Identifies a module by its weights: clients with different ones cannot be compared."""
        if not self.is_module:
            return "a function"
        if isinstance(own := getattr(self.features, "digest", None), str):
            return own
        digest, byte = hashlib.sha256(), sys.modules["torch"].uint8
        for tensor in chain(self._body.parameters(), self._body.buffers()):
            digest.update(tensor.detach().cpu().flatten().view(byte).numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def _body(self) -> Any:
        """The module, without a Hugging Face model's head, which is random on each node."""
        return self.features.base_model if _is_hugging_face(self.features) else self.features

    @cached_property
    def _module(self) -> Any:
        """The module on this device. It is copied if need be, so that the user's is not moved."""
        tensors = chain(self._body.parameters(), self._body.buffers())
        in_place = all(
            t.device.type == self.device.type and self.device.index in (None, t.device.index)
            for t in tensors
            if self.device
        )
        return self._body if in_place else deepcopy(self._body).to(self.device)

    def _run(self, inputs: Any, batch: Batch) -> Any:
        import torch

        module, options = self._module, {}
        # Under `cuda`, a module stays on whichever GPU it is, and its inputs must follow it.
        tensors = chain(module.parameters(), module.buffers())
        device = next((tensor.device for tensor in tensors), self.device)
        if isinstance(inputs, list) and _is_hugging_face(module):
            raise SetupError(
                "A Hugging Face model takes token ids, not text. Tokenize the data, or pass the "
                "model's name as `features`."
            )
        if isinstance(inputs, list) and hasattr(module, "tokenize_texts"):
            inputs = module.tokenize_texts(inputs)
        if not isinstance(inputs, list):
            inputs = to_device(inputs, device)
            if inputs.is_floating_point():
                precisions = (p.dtype for p in module.parameters() if p.is_floating_point())
                inputs = inputs.to(next(precisions, torch.float32))
        if batch.attended is not None and _takes_mask(module):
            options["attention_mask"] = to_device(batch.attended, device).long()
        modes = {part: part.training for part in module.modules()}
        try:
            with torch.no_grad():
                return module.eval()(inputs, **options)
        finally:
            for part, mode in modes.items():
                part.training = mode


def _is_hugging_face(module: Any) -> bool:
    return hasattr(module, "base_model_prefix")


def _takes_mask(module: Any) -> bool:
    return "attention_mask" in inspect.signature(module.forward).parameters


def _pooled(output: Any, batch: Batch) -> Any:
    """Return a Hugging Face model's mean last hidden state, or the first of several outputs."""
    if isinstance(output, Mapping) and "last_hidden_state" in output:
        return mean_state(output["last_hidden_state"], batch.attended)
    if isinstance(output, Mapping):
        return next(iter(output.values()))
    return output[0] if isinstance(output, tuple) and is_tensor(output[0]) else output
