"""A device that keeps a GPU's rules but computes on the CPU, so that placement can be tested.

Its tensors do not mix with the CPU's, and NumPy cannot read them. They claim to be on "meta",
which every build of torch has, but they hold real values.
"""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten


@contextmanager
def pretend_gpu():
    """Give `DEVICE` its rules, and yield a count of the operations that run on it."""
    with _Constructors(), _Operations() as mode:
        yield mode.seen


class Seen(Counter):
    """The operations by name. `copied` has the shape of each tensor that came back to the host."""

    def __init__(self):
        super().__init__()
        self.copied = []


class _OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, **layout, dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise RuntimeError("a tensor outlived its device")

    def tolist(self):
        return self.cpu().tolist()


class _Constructors(TorchFunctionMode):
    """`torch.tensor` drops the values of a meta tensor before any operation sees them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return args[0][torch.tensor(args[1], dtype=torch.long)]
        if function is torch.Tensor.numpy and kwargs.get("force"):
            return args[0].detach().cpu().numpy()
        return function(*args, **kwargs)


class _Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = Seen()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        target = kwargs.get("device")
        if target != DEVICE and not any(isinstance(tensor, _OnDevice) for tensor in tensors):
            return operation(*args, **kwargs)
        may_mix = operation in (aten.copy_.default, aten._to_copy.default) or (
            operation in (aten.index.Tensor, aten.index_put.default) and args[0].device == DEVICE
        )
        if not may_mix and any(t.ndim and not isinstance(t, _OnDevice) for t in tensors):
            raise RuntimeError(f"{operation} got tensors on two devices")

        if operation is aten.bincount.default and len(tensors) > 1:
            raise RuntimeError("a weighted bincount has no deterministic form on CUDA")

        self.seen[operation.overloadpacket.__name__] += 1
        plain_args, plain_kwargs = tree_map_only(_OnDevice, lambda t: t.held, (args, kwargs))
        result = operation(*plain_args, **plain_kwargs | ({"device": "cpu"} if target else {}))
        if operation is aten.copy_.default and not isinstance(args[0], _OnDevice):
            target = args[0].device
        if target not in (None, DEVICE):
            self.seen.copied.append(tuple(result.shape))
            return result
        result = tree_map_only(torch.Tensor, _OnDevice, result)
        return return_and_correct_aliasing(operation, args, kwargs, result)
