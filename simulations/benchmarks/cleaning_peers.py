"""Centralised detectors, given all the clients' samples and the features that screening reads."""

from typing import Any

import numpy as np
import torch
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData
from flwr_robust.harness.federation import ClientData
from flwr_robust.methods.linear import features
from flwr_robust.schema import agree


class Given(PyTorchClassifier):
    """ART reads a classifier's activations. Here they are its inputs."""

    def __init__(self, width: int, classes: int) -> None:
        model = torch.nn.Sequential(torch.nn.Linear(width, classes))
        super().__init__(model, torch.nn.CrossEntropyLoss(), (width,), classes)

    def get_activations(self, x: np.ndarray, *_: Any, **__: Any) -> np.ndarray:
        return x


def pooled_detectors(clients: list[ClientData], backbone: str | None) -> dict[str, np.ndarray]:
    """Return the samples that each detector flags, in its best setting as judged by the truth."""
    x, y, poison = map(np.concatenate, zip(*clients, strict=True))
    data = NodeData((x, y), torch.device("cpu"), load_features(backbone))
    inputs = torch.cat([batch for batch, _ in data.batches(agree({"": data.describe()})[0])])
    power = features.power(inputs) / len(y) if inputs.ndim > 2 else torch.zeros(0)
    views = features.content(inputs).numpy(), features.texture(inputs, power).numpy()
    classes, hot = int(y.max()) + 1, np.eye(y.max() + 1)[y]
    share = max(poison[y == label].mean() for label in range(classes))

    def clusters(view: np.ndarray, analysis: str) -> np.ndarray:
        defence = ActivationDefence(Given(view.shape[1], classes), view, hot)
        settings = {"nb_clusters": 2, "nb_dims": 10, "reduce": "PCA", "cluster_analysis": analysis}
        return np.array(defence.detect_poison(**settings)[1]) == 0

    def spectral(view: np.ndarray) -> np.ndarray:
        defence = SpectralSignatureDefense(
            Given(view.shape[1], classes), view, hot, expected_pp_poison=float(share)
        )
        return np.array(defence.detect_poison()[1]) == 0

    def best(*tried: np.ndarray) -> np.ndarray:
        return max(tried, key=lambda flagged: flagged[poison].mean() - flagged[~poison].mean())

    model = LogisticRegression(C=0.1, max_iter=200)
    chances = cross_val_predict(model, views[0], y, cv=5, method="predict_proba")
    filters = "prune_by_noise_rate", "confident_learning", "predicted_neq_given"
    return {
        "cleanlab": best(*(find_label_issues(y, chances, filter_by=f, n_jobs=1) for f in filters)),
        "activation clustering": best(
            *(clusters(view, how) for view in views for how in ("smaller", "distance"))
        ),
        "spectral signatures": best(*map(spectral, views)),
    }
