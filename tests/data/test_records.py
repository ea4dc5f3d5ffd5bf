"""Each record is read once and in order, and a bad one is left out or named."""

from pathlib import Path

import numpy as np
import pytest
import torch
from opacus.data_loader import DPDataLoader
from release import federation
from support.nodes import Nodes, shards
from torch.utils import data as td

from flwr_robust import DataError, Neural, RobustFedAvg, ScreeningError, Verdict
from flwr_robust.data.inventory import Inventory
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.sources import read
from flwr_robust.offline.agreement import agree

CPU = torch.device("cpu")
ALL = list(range(50))
X, Y = np.arange(50.0)[:, None], np.arange(50) % 2
PAIRS = td.TensorDataset(torch.tensor(X), torch.tensor(Y))


class Drawing(td.Sampler):
    def __init__(self, among, count):
        self.among, self.count = among, count

    def __iter__(self):
        return iter(torch.randperm(self.among)[: self.count].tolist())


class Stream(td.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


def loader(**options):
    return td.DataLoader(PAIRS, **options)


def without_nones(records):
    return td.default_collate([record for record in records if record is not None])


IN_BATCHES = td.BatchSampler(td.RandomSampler(PAIRS), 8, drop_last=True)
SOURCES = {
    "arrays": ((X, Y), ALL),
    "weighted": (loader(sampler=td.WeightedRandomSampler([0, 500] + [1] * 48, 50)), ALL[1:]),
    "opacus": (DPDataLoader(PAIRS, sample_rate=0.1), ALL),
    "batch sampler": (loader(batch_sampler=IN_BATCHES), ALL),
    "indexed by lists": (loader(sampler=IN_BATCHES, batch_size=None), ALL),
    "subset": (loader(sampler=td.SubsetRandomSampler([40, 7, 7, 22]), batch_size=2), [7, 22, 40]),
    "own subset": (loader(sampler=Drawing(20, 20), batch_size=8), ALL[:20]),
    "own draws": (loader(sampler=Drawing(50, 20), batch_size=8), ALL),
    "stream": (Stream(), ALL),
    "filtering collate": (
        td.DataLoader([None, *list(PAIRS)[1:]], 8, collate_fn=without_nones),
        ALL[1:],
    ),
}


@pytest.mark.parametrize("form", [tuple, lambda pair: td.TensorDataset(*map(torch.tensor, pair))])
def test_large_images_come_in_small_batches(form):
    data = form((np.zeros((20, 512, 512), np.uint8), np.arange(20)))
    batches = [*read(data, 256, None)]
    assert [len(batch.labels) for batch in batches] == [8, 8, 4]
    assert [row for batch in batches for row in batch.positions] == [*range(20)]


@pytest.mark.parametrize("source", SOURCES)
def test_each_record_is_read_once_in_order_and_knows_its_position(source):
    given, expected = SOURCES[source]
    data, random_state = NodeData(given, CPU, batch_size=8), torch.get_rng_state()
    schema, _ = agree({"only": data.describe()})
    positions, inputs, _ = map(np.concatenate, zip(*data.positioned(schema, None), strict=True))
    assert positions.tolist() == expected
    np.testing.assert_allclose(inputs * schema.scale + schema.centre, X[expected], atol=1e-4)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_positions_skip_what_is_withheld_or_left_out():
    y = Y.astype(float)
    y[3], y[[10, 30]] = 2, np.nan
    data = NodeData((X, y), CPU, min_class_count=2, batch_size=8)
    schema, _ = agree({"only": data.describe()})
    positions = np.concatenate([batch[0] for batch in data.positioned(schema, None)])
    assert positions.tolist() == sorted(set(ALL) - {3, 10, 30})


def screen(data, **options):
    nodes = Nodes(data, **options)
    return RobustFedAvg(seed=0, expected_nodes=len(data)).screen(nodes)


def changed(values, where, value):
    values = np.array(values, dtype=object if isinstance(value, str | None) else float)
    values[where] = value
    return values


def test_records_without_a_class_are_left_out_with_a_note():
    data, marks = shards(8, poisoned=[0]), ["NA", None, np.nan, -100, 255, -1]
    for i, mark in enumerate(marks, 2):
        data[i] = data[i][0], changed(data[i][1], [17, 40], mark)
    verdict = screen(data)
    assert [client.trusted for client in verdict.clients] == [False] + [True] * 7
    noted = ["left out: 2 of 100." in c.reason for c in verdict.clients]
    assert noted == [False] * 2 + [True] * 6
    assert "left out of screening at site-2, site-3" in verdict.warnings[-1]


def test_a_late_node_gets_the_same_note():
    *data, (x, y) = shards(7, poisoned=())
    nodes, strategy = Nodes([*data, (x, changed(y, 5, 255))]), RobustFedAvg(seed=0)
    nodes.offline = {6}
    strategy.screen(nodes)
    nodes.offline.clear()
    late = strategy.screen(nodes).clients[6]
    assert late.trusted
    assert "'255' were left out" in late.reason


@pytest.mark.parametrize(
    ("held", "ignored"),
    [
        ([0, 1, -100], {"-100"}),
        ([0, 255], set()),
        (list(range(256)), set()),
        ([-1, 0, 1], set()),
        (["EU", "AS", "NA"], set()),
    ],
)
def test_a_marker_is_a_class_where_it_could_be_one(held, ignored):
    y = np.repeat(held, 2)
    described = NodeData((np.arange(len(y)), y), CPU).describe()
    schema, misfits = agree(dict.fromkeys("abcde", described))
    assert not misfits
    assert set(described.labels) - set(schema.labels) == ignored


class Damaged(list):
    def __getitem__(self, index):
        if index == 17:
            raise OSError("image file is truncated")
        return super().__getitem__(index)


HARMFUL = {
    "non-finite": lambda x, y: (changed(x, (17, 1), np.inf), y),
    "absurd magnitude": lambda x, y: (changed(x, (17, 1), 1e12), y),
    "absurd labels": lambda x, y: (x, changed(y, 17, 9999)),
    "classes: nan": lambda x, y: (x, changed(y, slice(17, None), np.nan)),
    "fractional": lambda x, y: (x, changed(y, 17, 0.5)),
    "longer than 200": lambda x, y: (x, changed(y, 17, "a" * 201)),
    "must be numbers": lambda x, y: [*zip(changed(x, (17, 1), "n/a"), y, strict=True)],
    "misshapen": lambda x, y: [(row[: 63 + (i != 17)], y[i]) for i, row in enumerate(x)],
    "truncated": lambda x, y: Damaged(zip(x, y, strict=True)),
}


@pytest.mark.parametrize("cause", HARMFUL)
def test_a_record_that_could_harm_training_is_named(cause):
    *sound, last = ((x.reshape(-1, 64), y) for x, y in shards(5, poisoned=()))
    described = {str(i): NodeData(data, CPU).describe() for i, data in enumerate(sound)}
    try:
        described["odd"] = NodeData(HARMFUL[cause](*last), CPU, batch_size=8).describe()
        reason = str(agree(described)[1]["odd"])
    except (DataError, ScreeningError) as error:
        reason = str(error)
    assert cause in reason
    assert "record 17" in reason


def triples():
    return [list(zip(x, np.arange(len(y)) % 2, y, strict=True)) for x, y in shards(6, poisoned=[0])]


@pytest.mark.parametrize("options", [{}, {"screen_epsilon": 50}, {"method": Neural(steps=1)}])
def test_no_method_guesses_which_of_two_fields_is_the_label(options, caplog):
    with pytest.raises(ScreeningError, match="only 0 of 6 nodes can be screened"):
        RobustFedAvg(seed=0, expected_nodes=6, **options).screen(Nodes(triples()))
    assert "unclear which is the label" in caplog.text


def test_columns_take_positions():
    verdict = screen(triples(), columns=(0, 2))
    assert [client.trusted for client in verdict.clients] == [False] + [True] * 5
    assert not verdict.warnings


def balanced(count):
    x, y = shards(1, poisoned=(), size=1700)[0]
    by_class = np.array([np.flatnonzero(y == label)[: 10 * count] for label in range(10)])
    return [(x[part.ravel()], y[part.ravel()]) for part in np.split(by_class, count, axis=1)]


def test_a_node_that_repairs_shifted_labels_returns():
    (x, y), *rest = balanced(6)
    nodes = Nodes([(x, (y + 1) % 10), *rest])
    strategy = RobustFedAvg(seed=0, expected_nodes=6, rescreen_every=1)

    def repair(server_round):
        if server_round == 1:
            nodes.data[0] = x, y

    _, metrics = nodes.train(strategy, rounds=2, each_round=repair)
    assert [metrics[number]["screening-removed"] for number in (1, 2)] == [1, 0]


def test_a_fingerprint_ignores_order_and_form():
    x, y = balanced(6)[0]
    forms = (x, y), (x[::-1], y[::-1]), [*zip(x, y, strict=True)], (x, (y + 1) % 10)
    first, *others = (Inventory.of(form, None, b"key").fingerprint(b"key") for form in forms)
    assert [other == first for other in others] == [True, True, False]


def test_a_released_verdict_knows_a_removed_client_by_its_name_and_judges_any_other_afresh():
    old = Verdict.load(Path(federation.__file__).with_name("saved") / "verdict.json")
    data = federation.shards()
    nodes = federation.Federation(data=[*data, data[0], data[5]], configs={13: {"name": "site-1"}})
    codes = {client.id: client.code for client in nodes.screen(verdict=old).clients}
    assert [codes[node] for node in sorted(codes)[-2:]] == ["wrong-labels", "returned"]
