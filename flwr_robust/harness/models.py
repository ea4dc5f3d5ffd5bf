"""The models that simulated federations train."""

from collections.abc import Callable
from itertools import pairwise
from math import ceil, gcd, prod

import numpy as np
import torch
from torch import Tensor, nn

from flwr_robust.errors import SettingsError
from flwr_robust.harness.samples import Dataset, Inputs, as_numbers, is_text, to_float
from flwr_robust.harness.settings import Settings
from flwr_robust.options import look_up

Shape = tuple[int, ...]
Architecture = Callable[[Shape, int], nn.Module]
"""Builds a model from the shape of one input and the number of classes."""

_CALIBRATION_SAMPLES = 500
_LEADING_DEVIATION = 8.0


class Classifier(nn.Module):
    """A fixed standardisation of the inputs, then `body`, which is what a federation trains."""

    mean: Tensor
    scale: Tensor

    def __init__(self, body: nn.Module, samples: Inputs) -> None:
        super().__init__()
        self.body = body
        for name, values in zip(("mean", "scale"), _standardisation(samples), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def standardised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.body(self.standardised(x))
        return logits


def build_model(settings: Settings, dataset: Dataset) -> Classifier:
    """The run's model with its initial weights, which the seed fixes."""
    built_in: dict[str, Architecture] = {
        "mlp": lambda shape, classes: mlp(shape, classes, [settings.width] * settings.depth),
        "cnn": cnn,
        "vgg13": lambda shape, classes: vgg13(shape, classes, settings.width),
    }
    architecture = look_up("model", settings.model, built_in)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        body = architecture(dataset.shape, dataset.num_classes)
        _check_fit(body, dataset)
    step = max(1, len(dataset.train_x) // _CALIBRATION_SAMPLES)
    model = Classifier(body, dataset.train_x[::step])
    if dataset.target_units:  # saved with the model, whose output is in these
        model.register_buffer("target_units", torch.tensor(dataset.target_units))
    return model


def mlp(shape: Shape, classes: int, hidden: list[int]) -> nn.Module:
    sizes = [prod(shape), *hidden]
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return _initialised(nn.Flatten(), *layers, nn.Linear(sizes[-1], classes))


def cnn(shape: Shape, classes: int) -> nn.Module:
    """Two small convolutions and one hidden layer."""
    channels, height, width = _image_shape(shape, smallest=4)
    return _initialised(
        *(nn.Conv2d(channels, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * (height // 4) * (width // 4), 64), nn.ReLU()),
        nn.Linear(64, classes),
    )


def vgg13(shape: Shape, classes: int, width: int) -> nn.Module:
    """VGG13's convolutions with group norm, since a few skewed samples give no batch statistics.

    `width` is the second block's number of channels, which is 128 in the original.
    """
    channels, _, _ = _image_shape(shape, smallest=1)
    layers: list[nn.Module] = []
    for before, after in pairwise(
        (channels, ceil(width / 2), width, 2 * width, 4 * width, 4 * width)
    ):
        for inputs in (before, after):
            norm = nn.GroupNorm(gcd(8, after), after)
            layers += [nn.Conv2d(inputs, after, 3, padding=1), norm, nn.ReLU()]
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, classes))
    return _initialised(*layers, *head)


@torch.no_grad()
def _check_fit(body: nn.Module, dataset: Dataset) -> None:
    inputs, classes = torch.zeros(2, *dataset.shape), dataset.num_classes
    remedy = f"It must map inputs of shape {tuple(inputs.shape[1:])} to {classes} logits."
    try:
        logits = body.eval()(inputs)
    except RuntimeError as error:
        raise SettingsError(f"The model fails on this data: {error}. {remedy}") from error
    if logits.shape != (2, classes):
        raise SettingsError(f"The model's output has shape {tuple(logits.shape[1:])}. {remedy}")
    body.train()


def _initialised(*layers: nn.Module) -> nn.Module:
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    # A CPU pools and convolves up to three times as fast in this layout.
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def _image_shape(shape: Shape, *, smallest: int) -> Shape:
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise SettingsError(f"Inputs of shape {shape} do not suit convolutions. Use --model mlp.")
    return shape


def _standardisation(samples: Inputs) -> tuple[Inputs, Inputs]:
    """A mean and a scale that give the leading principal component a fixed deviation.

    That component limits the learning rate, so one rate then suits very different data sets.
    """
    x = as_numbers(to_float(samples)).astype(np.float64)
    mean, units = x.mean(axis=0), np.ones(x.shape[1:])
    if x.ndim == 2 and not is_text(samples):  # a table's columns each have their own unit
        usual_values = np.median(x, axis=0)
        deviations = x.std(axis=0)
        # Rarely varying columns would otherwise dwarf the rest in the few rows where they do.
        units = np.maximum(deviations, np.abs(x - usual_values).max(axis=0) / 3)
        units[units == 0] = np.inf
    rows = ((x - mean) / units).reshape(len(x), -1)
    leading = np.sqrt(np.linalg.eigvalsh(rows @ rows.T)[-1] / len(rows))
    return mean, units * (leading or 1) / _LEADING_DEVIATION
