"""The model, training and testing."""

import numpy as np

from .data import Samples

Model = list[np.ndarray]


def build_model(features: int, classes: int) -> Model:
    return [np.zeros((features, classes), np.float32), np.zeros(classes, np.float32)]


def predict(model: Model, x: np.ndarray) -> np.ndarray:
    """Return each class's log-probability."""
    logits = x @ model[0] + model[1]
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def fit(model: Model, samples: Samples, *, epochs: int, learning_rate: float) -> Model:
    x, y = samples
    rng = np.random.default_rng()
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(x)), max(1, len(x) // 32)):
            error = np.exp(predict(model, x[batch]))
            error[np.arange(len(batch)), y[batch]] -= 1
            step = learning_rate * error / len(batch)
            model = [model[0] - x[batch].T @ step, model[1] - step.sum(axis=0)]
    return model


def loss_and_accuracy(model: Model, samples: Samples) -> tuple[float, float]:
    x, y = samples
    scores = predict(model, x)
    return float(-scores[np.arange(len(y)), y].mean()), float((scores.argmax(axis=1) == y).mean())
