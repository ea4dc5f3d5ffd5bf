"""Training data in every form that apps keep them give the same samples."""

import numpy as np
import pandas as pd
import pytest
import torch
from support.nodes import Nodes, shards
from torch.utils.data import DataLoader, TensorDataset

from flwr_robust import DataError, RobustFedAvg
from flwr_robust.data.node_data import CLIP, NodeData
from flwr_robust.offline.agreement import agree

X, Y = shards(1)[0]
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(Y))
CPU = torch.device("cpu")


def rows(input_key, label_key, **extra):
    return [{input_key: x, label_key: y, **extra} for x, y in zip(X, Y, strict=True)]


def standardised(data, **options):
    samples = NodeData(data, CPU, **options)
    schema, _ = agree({"only": samples.describe()})
    inputs, classes = zip(*samples.batches(schema), strict=True)
    return torch.cat(inputs), torch.cat(classes)


FORMS = {
    "tensors": PAIRS.tensors,
    "lists": (X.tolist(), Y.tolist()),
    "dataset": PAIRS,
    "training loader": DataLoader(PAIRS, batch_size=32, shuffle=True, drop_last=True),
    "dict batches": DataLoader(rows("img", "Label", id=3), batch_size=7),
    "bytes": ((X * 16).astype(np.uint8), Y),
    "big-endian": (X.astype(">f4"), Y.astype(">i4")),
    "channels first": (X[:, None], Y),
    "channels last": (X[..., None], Y),
    "float labels in a column": (X, Y[:, None].astype(float)),
    "one-hot labels": (X, np.eye(10)[Y]),
    "word labels": (X, np.array(list("abcdefghij"))[Y]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form):
    inputs, classes = standardised(FORMS[form], batch_size=33)
    np.testing.assert_allclose(inputs[:, 0], (X - X.mean()) / X.std(), atol=1e-5)
    np.testing.assert_array_equal(classes, Y)


def test_a_data_frame_may_mix_column_types():
    frame = pd.get_dummies(pd.DataFrame({"size": X[:, 3, 3], "kind": Y.astype(str)}))
    assert standardised((frame, pd.Series(Y)))[0].shape == (100, 11)


def test_unusual_keys_need_columns():
    data = rows("scan", "diagnosis")
    with pytest.raises(DataError, match="columns="):
        standardised(data)
    assert len(standardised(data, columns=("scan", "diagnosis"))[0]) == len(X)


def test_a_column_whose_offset_dwarfs_its_spread_stays_accurate():
    noise = np.random.default_rng(0).normal(size=(100, 1))
    inputs, _ = standardised((1.7e9 + noise, Y), batch_size=9)
    np.testing.assert_allclose(inputs, (noise - noise.mean()) / noise.std(), atol=1e-2)


def test_no_sample_has_unbounded_influence():
    schema, _ = agree({"only": NodeData((X, Y), CPU).describe()})
    inputs, _ = next(NodeData((X * 1e9, Y), CPU).batches(schema))
    assert inputs.max() == CLIP


def test_a_withheld_class_leaves_no_trace():
    rare = np.r_[X, np.full((2, 8, 8), 9, np.float32)], np.r_[Y, 10, 10]
    withheld = NodeData(rare, CPU, min_class_count=3).describe()
    assert repr(withheld) == repr(NodeData((X, Y), CPU).describe())
    assert "10" in NodeData(rare, CPU, min_class_count=2).describe().labels


def test_a_frozen_module_lets_token_sequences_be_screened():
    def tokens(x):  # a word for each inked position, and padding elsewhere
        return np.where(x.reshape(-1, 64) > 0.5, np.arange(1, 65), 0)

    torch.manual_seed(0)
    body = torch.nn.EmbeddingBag(65, 48, mode="sum", padding_idx=0)
    nodes = Nodes([(tokens(x), y) for x, y in shards()], features=body)
    assert nodes.untrusted(RobustFedAvg(seed=0, expected_nodes=12).screen(nodes)) == {0, 1}


def test_a_client_with_other_weights_in_its_module_is_told_so():
    def described(seed):
        torch.manual_seed(seed)
        return NodeData((X, Y), CPU, features=torch.nn.Linear(8, 2)).describe()

    _, misfits = agree({"a": described(0), "b": described(0), "c": described(1)})
    assert list(misfits) == ["c"]
    assert "same weights" in str(misfits["c"])
