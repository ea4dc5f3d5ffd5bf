"""The samples that a simulation deals to its clients, and the forms that they take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_robust.data.inputs import VOCABULARY, bag_of_words

Inputs = NDArray[Any]
Labels = NDArray[np.int64]

MAX_CLASSES = 1000
_HELD_OUT = 0.165  # leaves 1,500 of the 1,797 digits for training


@dataclass(frozen=True, eq=False)
class Dataset:
    """The samples that a simulation deals to its clients, and those on which it tests the model.

    To use your own, write a function from the data folder to a `Dataset`, and name it in
    `Settings(dataset="module:function")`.

    Attributes:
        train_x: Images as (samples, channels, height, width), in uint8 or as floats in [0, 1]. Or
            a table as (samples, columns), or texts as an array of objects.
        train_y: Classes, counted from zero. A regression's targets are floats, in `target_units`.
        test_x: The test inputs, in the form of `train_x`.
        test_y: Their labels.
        writers: Who made each training sample. If given, each writer is a client.
        clients: Clients' names and sizes, if the training samples are already in their order.
        class_names: The name of each class, for the verdict's reasons.
        notes: What was left out in reading the data.
        target_units: For a regression, the median that was subtracted from its targets, and the
            spread by which they were then divided.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.harness import Dataset
        >>> x = np.random.default_rng(0).normal(size=(600, 5))
        >>> y = (x[:, 0] > 0).astype(np.int64)
        >>> dataset = Dataset(x[:500], y[:500], x[500:], y[500:])
        >>> dataset.shape, dataset.num_classes
        ((5,), 2)
    """

    train_x: Inputs
    train_y: Labels
    test_x: Inputs
    test_y: Labels
    writers: Labels | None = None
    clients: dict[str, int] | None = None
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    target_units: tuple[float, float] | None = None

    @property
    def num_classes(self) -> int:
        """The number of a model's outputs, which is 1 for a regression."""
        return 1 if self.target_units else int(max(self.train_y.max(), self.test_y.max())) + 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input to a model."""
        return as_numbers(self.train_x[:1]).shape[1:]


def is_text(x: Inputs) -> bool:
    return bool(x.dtype == object)


def as_numbers(x: Inputs) -> Inputs:
    """What a model takes: texts as bags of words, and anything else as it is."""
    if not is_text(x):
        return x
    return np.array([*map(bag_of_words, x)], np.float32).reshape(len(x), VOCABULARY)


def as_classes(y: NDArray[Any]) -> Labels:
    """Return classes as they are, and a regression's values as 1 above the median and 0 below."""
    return (y > 0).astype(np.int64) if y.dtype.kind == "f" else y


def to_float(x: Inputs) -> NDArray[np.float32]:
    """A float32 copy of the inputs, with bytes scaled to [0, 1]. Texts stay as they are."""
    if is_text(x):
        return x
    values = x.astype(np.float32)
    return values / np.float32(255) if x.dtype == np.uint8 else values


def hold_out(x: Inputs, y: Labels) -> Dataset:
    """Set a sixth of the samples aside for testing."""
    order = np.random.default_rng(0).permutation(len(y))
    test, train = np.split(order, [int(np.ceil(_HELD_OUT * len(y)))])
    return Dataset(x[train], y[train], x[test], y[test])
