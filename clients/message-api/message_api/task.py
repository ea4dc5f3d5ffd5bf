"""The model, its batches, training and testing."""

import torch
from flwr.app import Context
from torch import nn
from torch.utils.data import DataLoader, StackDataset

from .data import load_data

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build_model(context: Context) -> nn.Module:
    features, classes = context.run_config["num-features"], context.run_config["num-classes"]
    return nn.Sequential(
        nn.Linear(int(features), 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, int(classes))
    )


def train_loader(context: Context) -> DataLoader:
    (x, y), _ = load_data(context)
    return DataLoader(StackDataset(img=x, label=y), 32, shuffle=True)


def test_loader(context: Context) -> DataLoader:
    _, (x, y) = load_data(context)
    return DataLoader(StackDataset(img=x, label=y), 256)


def fit(model: nn.Module, loader: DataLoader, *, epochs: int, learning_rate: float) -> None:
    model.to(DEVICE).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=learning_rate)
    for _ in range(epochs):
        for batch in loader:
            if len(batch["label"]) == 1:  # on which BatchNorm cannot train
                continue
            optimizer.zero_grad()
            logits = model(batch["img"].to(DEVICE))
            nn.functional.cross_entropy(logits, batch["label"].to(DEVICE)).backward()
            optimizer.step()


@torch.no_grad()
def accuracy(model: nn.Module, loader: DataLoader) -> float:
    model.to(DEVICE).eval()
    hits = [model(batch["img"].to(DEVICE)).argmax(1).cpu() == batch["label"] for batch in loader]
    return torch.cat(hits).float().mean().item()
