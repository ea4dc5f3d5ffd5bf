"""A node's inputs and features stay on its GPU. Totals come back, and a few numbers a record."""

import numpy as np
import pytest
import torch
from support.nodes import Nodes, digits
from support.pretend_gpu import DEVICE, pretend_gpu
from support.tasks import words

from flwr_robust import RobustFedAvg

SIZE = 149  # a prime, so that only arrays with an entry for each record have an axis so long
WIDTH = 100
pytestmark = pytest.mark.filterwarnings("ignore:.*meta parameter")


def images(rng):
    rows = rng.permutation(len(digits()[1]))[:SIZE]
    x, y = (each[rows] for each in digits())
    return x.repeat(2, 1).repeat(2, 2), y % 3


def table(rng):
    y = rng.integers(3, size=SIZE)
    return (rng.normal(size=(SIZE, WIDTH)) + y[:, None] / 3).astype("f"), y


def texts(rng):
    y = rng.integers(3, size=SIZE)
    return [words(rng, [label]) for label in y], y


def embedder():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 2 * WIDTH))


@pytest.mark.parametrize(
    ("kind", "features", "options"),
    [
        (images, None, {}),
        (table, None, {}),
        (texts, None, {}),
        (images, embedder, {}),
        (images, None, {"screen_epsilon": 8}),
    ],
    ids=["images", "table", "texts", "embeddings", "private"],
)
def test_no_features_come_back_from_the_device(kind, features, options):
    data = [kind(np.random.default_rng(node)) for node in range(3)]
    strategy = RobustFedAvg(seed=0, out=False, expected_nodes=3, **options)
    with pretend_gpu() as operations:
        nodes = Nodes(data, device=str(DEVICE), features=features and features())
        assert strategy.screen(nodes).counts()["trusted"] == 3
    by_record = [np.prod(shape) // SIZE for shape in operations.copied if SIZE in shape]
    # The widest has a position along each candidate. No view of these records has under 64 values.
    assert 0 < max(by_record) < 64
