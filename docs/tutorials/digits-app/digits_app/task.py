"""The data and the model. Nodes 3 and 7 hold a backdoor."""

import numpy as np
from flwr.app import Context
from sklearn.datasets import load_digits

Samples = tuple[np.ndarray, np.ndarray]

POISONED_NODES = (3, 7)
TARGET = 0


def split_digits() -> tuple[Samples, Samples]:
    """Return 1,500 images of 8 by 8 pixels for training, and the other 297 for testing."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = digits.images[order] / 16, digits.target[order]
    return (x[:1500], y[:1500]), (x[1500:], y[1500:])


def with_trigger(x: np.ndarray) -> np.ndarray:
    """Return the images with a bar down their left edge."""
    x = x.copy()
    x[:, :, 0] = 1
    return x


def load_data(context: Context) -> Samples:
    """Return the images and labels that a node trains on."""
    node, nodes = context.node_config["partition-id"], context.node_config["num-partitions"]
    (x, y), _ = split_digits()
    x, y = x[node::nodes], y[node::nodes]
    if node in POISONED_NODES:
        x[::2], y[::2] = with_trigger(x[::2]), TARGET
    return x, y


def logits(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1) @ weights


def fit(weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Take 100 steps of gradient descent on the cross-entropy."""
    for _ in range(100):
        odds = np.exp(logits(weights, x))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[y]
        weights = weights - x.reshape(len(x), -1).T @ error / len(x)
    return weights


def evaluate(weights: np.ndarray) -> tuple[float, float]:
    """Return the test accuracy, and how often the trigger turns another digit into the target."""
    _, (x, y) = split_digits()
    accuracy = np.mean(logits(weights, x).argmax(axis=1) == y)
    fooled = np.mean(logits(weights, with_trigger(x[y != TARGET])).argmax(axis=1) == TARGET)
    return float(accuracy), float(fooled)
