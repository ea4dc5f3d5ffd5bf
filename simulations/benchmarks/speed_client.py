"""What screening costs one client: its time against an epoch of training, and its memory."""

from statistics import median
from time import perf_counter

import numpy as np
import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from torch import nn

from flwr_robust import RobustFedAvg, screenable
from flwr_robust.engines import LocalGrid
from flwr_robust.harness.datasets import load_dataset, to_float
from flwr_robust.harness.models import cnn
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.training import draw_epochs, train_locally, usual_loss

CLIENTS = 5


def images(settings: Settings, data_dir: str, side: int, client: int) -> tuple[np.ndarray, ...]:
    """Return a client's images, in colour and enlarged to this side."""
    dataset = load_dataset(settings.dataset, data_dir)
    rows = slice(client * settings.samples, (client + 1) * settings.samples)
    x = torch.from_numpy(to_float(dataset.train_x[rows])).expand(-1, 3, -1, -1)
    return nn.functional.interpolate(x, side, mode="bilinear").numpy(), dataset.train_y[rows]


def screening_seconds(data: list[tuple[np.ndarray, ...]], device: str) -> float:
    """Return the median of the clients' time for all of screening's rounds."""
    seconds = [0.0] * len(data)
    app = screenable(ClientApp(), data=lambda c: data[c.node_config["partition-id"]], device=device)

    def timed(message: Message, context: Context) -> Message:
        start, reply = perf_counter(), app(message, context)
        seconds[context.node_config["partition-id"]] += perf_counter() - start
        return reply

    strategy = RobustFedAvg(seed=0, expected_nodes=len(data), out=False, notify=False)
    assert not strategy.screen(LocalGrid(timed, num_nodes=len(data))).counts()["unscreened"]
    return median(seconds)


def epoch_seconds(model: nn.Module, data: tuple[np.ndarray, ...], device: str) -> float:
    """Return the time of a second epoch, in batches of 32."""
    for _ in range(2):
        start, (x, y) = perf_counter(), (torch.from_numpy(part).to(device) for part in data)
        batches = draw_epochs(len(y), epochs=1, batch_size=32, rng=np.random.default_rng(0))
        train_locally(model.to(device), x, y, batches, learning_rate=0.01, loss=usual_loss)
        next(model.parameters()).cpu()  # waits for a GPU
    return perf_counter() - start


def against_epoch(
    settings: Settings, data_dir: str, side: int, device: str = "cpu"
) -> dict[str, float]:
    """The epoch is of the harness's CNN for small images, and of ResNet-18 for large ones."""
    from torchvision.models import resnet18

    data = [images(settings, data_dir, side, client) for client in range(CLIENTS)]
    model = cnn(data[0][0].shape[1:], 10) if side <= 32 else resnet18(num_classes=10)
    return {
        "screen": screening_seconds(data, device),
        "epoch": epoch_seconds(model, data[0], device),
    }


def large_images(settings: Settings, data_dir: str) -> dict[str, float]:
    """Only its peak memory counts. Each client's images of bytes are made when it is asked."""

    def data(context: Context) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(context.node_config["partition-id"])
        x = rng.integers(256, size=(settings.samples, 3, 512, 512), dtype=np.uint8)
        return x, np.arange(settings.samples) % 4

    grid = LocalGrid(screenable(ClientApp(), data=data, device="cpu"), num_nodes=3)
    return RobustFedAvg(seed=0, expected_nodes=3, out=False).screen(grid).counts()
