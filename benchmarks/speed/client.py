"""What screening costs one client: its time against an epoch of training, and its memory."""

from statistics import median
from time import perf_counter, process_time

import numpy as np
import torch
from flwr.app import Context
from flwr.clientapp import ClientApp
from torch import nn

from benchmarks.attacks import Samples
from benchmarks.federations.dealt import images
from benchmarks.speed.timing import Clock, TimedApp, partition, screen_all
from flwr_robust import screenable
from flwr_robust.client.changes import Watch
from flwr_robust.client.node import Node
from flwr_robust.data.options import ClientOptions
from flwr_robust.harness.models import cnn
from flwr_robust.harness.training import draw_epochs, train_locally, usual_loss

CLIENTS = 5
"""The reference. One more joins late."""


def epoch_seconds(model: nn.Module, data: Samples, device: str, clock: Clock) -> float:
    """Return the time of a second epoch, in batches of 32."""
    for _ in range(2):
        start, (x, y) = clock(), (torch.from_numpy(part).to(device) for part in data)
        batches = draw_epochs(len(y), epochs=1, batch_size=32, rng=np.random.default_rng(0))
        train_locally(model.to(device), x, y, batches, learning_rate=0.01, loss=usual_loss)
        next(model.parameters()).cpu()  # waits for a GPU
    return clock() - start


def watch_seconds(data: Samples, clock: Clock) -> float:
    """Return the time in which a node checks, after a round, that its data have not changed."""
    watch = Watch(Node({}, lambda: data, has_privacy_mods=False, noise_seed=0), ClientOptions())
    for _ in range(2):
        start = clock()
        watch.after_training()
    return clock() - start


def against_epoch(
    samples: int, side: int, dataset: str = "mnist", device: str = "cpu", *, wall: bool = False
) -> dict[str, float]:
    """The epoch is of the harness's CNN for small images, and of ResNet-18 for large ones."""
    from torchvision.models import resnet18

    def enlarged(x: np.ndarray) -> np.ndarray:
        colour = torch.from_numpy(x).expand(-1, 3, -1, -1)
        return np.asarray(nn.functional.interpolate(colour, side, mode="bilinear"))

    sites = images(dataset, CLIENTS + 1, samples, np.random.default_rng(0))
    data, clock = [(enlarged(s.x), s.y) for s in sites], perf_counter if wall else process_time
    screen_all(app := TimedApp(data, device, clock), CLIENTS + 1, late=1)
    model = cnn((3, side, side), 10) if side <= 32 else resnet18(num_classes=10)
    return {
        "screen": median(app.seconds[:CLIENTS]),
        "late": app.seconds[CLIENTS],
        "watch": watch_seconds(data[0], clock),
        "epoch": epoch_seconds(model, data[0], device, clock),
    }


def large_images(samples: int) -> None:
    """Only its peak memory counts. Each client's images of bytes are made when it is asked."""

    def data(context: Context) -> Samples:
        rng = np.random.default_rng(partition(context))
        return rng.integers(256, size=(samples, 3, 512, 512), dtype=np.uint8), np.arange(
            samples
        ) % 4

    screen_all(screenable(ClientApp(), data=data, device="cpu"), 3)
