"""Applying a model to many clients, each with parameters of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.func import vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def for_each_client(function: Callable[..., Tensor], *stacks: Any) -> Tensor:
    """Return `function`'s result on each row of the stacks, stacked."""
    with _WeightsFirst():
        # Given a callable with no name, vmap prints it on every call, tensors and all.
        results: Tensor = vmap(lambda *rows: function(*rows))(*stacks)
    return results


class _WeightsFirst(TorchFunctionMode):
    """Computes x W' as (W x')'.

    Under vmap, the usual order leaves each gradient transposed in memory, and turning it back
    takes as long as computing it.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is not functional.linear:
            return function(*args, **(kwargs or {}))
        inputs, weight, bias = args
        return (weight @ inputs.mT).mT + bias
