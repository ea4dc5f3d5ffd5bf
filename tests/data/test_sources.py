"""Streams and ready-made batches are read as training reads them, for one epoch."""

import itertools
import weakref

import datasets
import numpy as np
import pytest
import xgboost
from flwr.app import Context, RecordDict
from PIL import Image
from scipy import sparse
from support.nodes import Nodes, blobs, shards, tables
from torch.utils import data as td

from flwr_robust import DataError, RobustFedAvg, cleaned
from flwr_robust.client.quarantine import Cleaner
from flwr_robust.data import sample, streams
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.sources import is_stream, read
from flwr_robust.errors import SetupError
from flwr_robust.layout import Layout
from flwr_robust.protocol.cleaning import Suspect

X, Y = shards(1, poisoned=(), size=50)[0]

pytestmark = pytest.mark.filterwarnings("ignore:Downcasting")


def batches(x=X, y=Y, size=8):
    for start in range(0, len(y), size):
        yield x[start : start + size], y[start : start + size]


def loaded(load):
    return streams.rereadable(load(), load, None)


def contents(data):
    parts = [*read(data, 16, None)]
    inputs = [np.ravel(each).tolist() for part in parts for each in part.each_input()]
    return inputs, [label for part in parts for label in part.labels]


class Loading(Nodes):
    """Each node's data are a function, which is called anew as an app's `data` would be."""

    def load(self, context):
        return super().load(context)()


class PyDataset:
    """Stands in for Keras's, which raises no IndexError past its end."""

    def __init__(self, num_batches):
        self.num_batches = num_batches

    def __getitem__(self, index):
        return X[8 * index : 8 * index + 8], Y[8 * index : 8 * index + 8]

    def on_epoch_end(self):
        pass


class Flow(PyDataset):
    """Stands in for what `ImageDataGenerator.flow` returns: also an iterator, which never ends."""

    def __len__(self):
        return self.num_batches

    def __iter__(self):
        return self

    def __next__(self):
        pytest.fail("this would go on for ever")


class TensorFlowDataset:
    def __init__(self, cardinality):
        self.cardinality = lambda: np.int64(cardinality)

    def __iter__(self):
        return batches()


def hugging_face():
    return datasets.Dataset.from_dict({"image": X, "label": Y})


def as_in_quickstart_jax(x=X, y=Y, size=10):
    def apply(rows):
        images = [np.float32(each)[..., None] / 16 for each in rows["image"]]
        return {"image": images, "label": [np.int16(each) for each in rows["label"]]}

    images = [Image.fromarray(np.uint8(16 * each)) for each in x]
    rows = datasets.Dataset.from_dict({"image": images, "label": y}).with_format("numpy")
    return rows.batch(size, drop_last_batch=True).with_transform(apply)


EPOCHS = {
    "keras flow": lambda: Flow(7),
    "keras without a length": lambda: PyDataset(7),
    "tensorflow": lambda: TensorFlowDataset(-2),
    "generator": batches,
    "generator of records": lambda: zip(X, Y, strict=True),
    "one epoch of many": lambda: itertools.islice(itertools.cycle(batches()), 7),
    "quickstart-jax": as_in_quickstart_jax,
    "small batches of images": lambda: as_in_quickstart_jax(size=2),
    "rows of lists": lambda: hugging_face().batch(8),
    "generator of lists": lambda: hugging_face().iter(24),
    "streamed": lambda: hugging_face().to_iterable_dataset(),
    "streamed batches": lambda: hugging_face().to_iterable_dataset().batch(8),
}


@pytest.mark.parametrize("source", EPOCHS)
def test_each_pass_reads_one_epoch(source):
    data = loaded(EPOCHS[source])
    assert contents(data) == contents(data) == contents((X, Y))


def test_rows_of_batches_are_screened():
    nodes = Nodes([as_in_quickstart_jax(*shard) for shard in shards(6, poisoned=[0], size=60)])
    verdict = RobustFedAvg(seed=0).screen(nodes)
    assert nodes.untrusted(verdict) == {0}
    assert {client.examples for client in verdict.clients} == {60}


RECORDS = {
    "a label for each channel": {"x": np.ones((6, 3, 8, 8)), "y": [[1, 0, 1]] * 6},
    "masks": {"x": np.ones((6, 8, 8)), "y": np.ones((6, 8, 8), int)},
    "forecasts": {"x": np.ones((6, 8, 2)), "y": np.full((6, 8), 0.5)},
    "token ids": {"input_ids": np.ones((6, 8), int), "labels": np.ones((6, 8), int)},
    "tags": {"x": [["a"] * n for n in (6, 5, 7)], "y": [[1] * n for n in (6, 5, 7)]},
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_with_as_many_targets_as_inputs_is_no_batch(kind):
    rows = datasets.Dataset.from_dict(RECORDS[kind])
    assert not is_stream(rows)
    assert not is_stream(rows.with_format("numpy"))


def test_a_list_of_token_arrays_holds_records():
    assert not is_stream([{"input_ids": np.arange(8), "labels": np.arange(8)}] * 6)


def test_a_generator_is_never_held_whole():
    alive, most = weakref.WeakValueDictionary(), []

    def generate():
        for number in range(40):
            alive[number] = x = X + number
            most.append(len(alive))
            yield x, Y

    assert NodeData(loaded(generate), None).describe().examples == 40 * len(Y)
    assert max(most) < 12


def forever():
    while True:
        yield from batches()


@pytest.mark.parametrize(
    "load",
    [
        forever,
        lambda: itertools.cycle(batches()),
        lambda: PyDataset(None),
        lambda: TensorFlowDataset(-1),
    ],
)
def test_what_is_known_to_be_endless_is_refused_at_once(load):
    with pytest.raises(SetupError, match=r"never end.*steps_per_epoch"):
        next(read(loaded(load), 16, None))


class Endless(td.IterableDataset):
    def __iter__(self):
        return itertools.cycle(zip(X, Y, strict=True))


def streamed_table(x, y):
    columns = {f"c{number}": column for number, column in enumerate(x.T)}
    return datasets.Dataset.from_dict(columns | {"label": y}).to_iterable_dataset()


@pytest.mark.parametrize(
    ("limit", "load"),
    [
        ("MAX_RECORDS", lambda: (batch for batch in forever())),
        ("MAX_RECORDS", lambda: td.DataLoader(Endless(), 8)),
        ("MAX_VALUES", Endless),
        ("MAX_CELLS", lambda: streamed_table(X[:, 0], Y)),
    ],
)
def test_any_other_stream_is_refused_at_the_limit(limit, load, monkeypatch):
    monkeypatch.setattr(streams, limit, 200)
    with pytest.raises(SetupError, match=r" 200 .*may never end"):
        contents(loaded(load))
    assert contents([*batches()] * 5)[1] == contents((X, Y))[1] * 5


def test_the_verdict_says_what_is_wrong_with_a_stream():
    once = batches(*tables(1)[0])
    sound = [lambda table=table: batches(*table) for table in tables(5, poisoned=[0])]
    nodes = Loading([*sound, forever, lambda: once])
    verdict = RobustFedAvg(seed=0).screen(nodes)
    first, *_, endless, used = (nodes.judgement(verdict, node) for node in range(7))
    assert nodes.untrusted(verdict) == {0, 5, 6}
    assert [client.status for client in (first, endless, used)] == ["removed", *["unscreened"] * 2]
    assert "steps_per_epoch" in endless.reason
    assert "used up" in used.reason


def test_inputs_that_are_read_again_never_get_other_records_labels(monkeypatch):
    def view(permutation):
        data = NodeData(loaded(lambda: batches(X[rows := permutation(50)], Y[rows])), None)
        records = sample.Sample.of(lambda: data.raw(Layout()))
        inputs = records.view(lambda inputs: inputs)
        return sorted(inputs[records.labels == 0].tolist())

    classes = [sorted(X[np.equal(Y, label)].tolist()) for label in range(10)]
    assert view(np.random.default_rng(0).permutation) in classes
    monkeypatch.setattr(sample, "_KEPT_VALUES", 0)
    assert view(np.random.permutation) in classes  # which screening seeds
    with pytest.raises(SetupError, match="without shuffling"):
        view(np.random.default_rng(0).permutation)


def test_a_streamed_table_gets_the_scores_of_its_columns():
    data = [(x[:, :12], y) for x, y in tables(5, poisoned=[0], size=50)]
    forms = data, [*(streamed_table(*table).map(lambda row: row) for table in data[:2]), *data[2:]]
    plain, streamed = (RobustFedAvg(seed=0).screen(Nodes(form)).clients for form in forms)
    assert {c.name for c in streamed if not c.trusted} == {"site-0"}
    assert [c.score for c in streamed] == pytest.approx([c.score for c in plain], abs=0.02)


UNCLEANABLE = {
    "quantiles": xgboost.QuantileDMatrix,
    "generator": batches,
    "streamed table": streamed_table,
}


@pytest.mark.parametrize("form", UNCLEANABLE)
def test_data_that_cannot_be_cleaned_say_so_and_are_never_called_cleaned(form, caplog):
    x, y = blobs(9, 200, flip=0.3)
    sound = [lambda table=table: table for table in tables(6, size=200)]
    nodes = Loading(
        [lambda: (x, y), lambda: UNCLEANABLE[form](x[::-1], y[::-1]), *sound], clean=True
    )
    verdict = RobustFedAvg(seed=0).screen(nodes)
    arrays, other = (nodes.judgement(verdict, node) for node in (0, 1))
    assert (arrays.trusted, arrays.dropped > 30) == (True, True)
    assert (other.trusted, other.dropped, other.code) == (False, 0, "wrong-labels")
    assert caplog.text.count("This node will not clean") == 1
    assert any("at site-1 cannot be cleaned" in warning for warning in verdict.warnings)


@pytest.mark.parametrize("form", UNCLEANABLE)
def test_cleaned_names_what_it_cannot_take(form):
    context, (x, y) = Context(1, 1, {}, RecordDict(), {}), blobs(0)
    with Cleaner(context) as cleaner:
        cleaner.add((x, y), None, [Suspect(3, 1.0, "0", "pattern")])
    with pytest.raises(DataError, match="stream, ready-made batches or a QuantileDMatrix"):
        cleaned(context, UNCLEANABLE[form](x, y))


@pytest.mark.parametrize("missing", [0.1, 0.9])
def test_a_dmatrix_has_gaps_however_full_it_is(missing):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((50, 6)) < missing, np.nan, rng.integers(130, 150, (50, 6)))
    (batch,) = read(xgboost.DMatrix(x, Y), 50, None)
    np.testing.assert_array_equal(batch.inputs, x)


@pytest.mark.parametrize("density", [0.2, 0.8])
@pytest.mark.parametrize(("width", "largest"), [(6, 1), (300, 9)], ids=["flags", "counts"])
def test_a_sparse_dmatrix_has_zeros_however_full_it_is(width, largest, density):
    rng = np.random.default_rng(0)
    x = (rng.random((50, width)) < density) * rng.integers(1, largest + 1, (50, width))
    (batch,) = read(xgboost.DMatrix(sparse.csr_matrix(x), Y), 50, None)
    np.testing.assert_array_equal(batch.inputs, x)
