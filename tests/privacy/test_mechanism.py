"""The three legs of the guarantee: the accounting, the sensitivity, and the noise."""

import os
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from opacus.data_loader import DPDataLoader
from scipy import stats
from support.nodes import shards
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, WeightedRandomSampler

from flwr_robust.client.answers import respond
from flwr_robust.data.options import ClientOptions, Node
from flwr_robust.methods.linear.private.messages import (
    CLASS_PART,
    COUNT_PART,
    FEATURE_PART,
    FEATURES,
    TOTAL_PART,
    Classify,
    Pool,
)
from flwr_robust.methods.linear.private.statistics import nearest_mean
from flwr_robust.methods.trained.messages import Differentiate, Discriminator, Evaluate
from flwr_robust.privacy.accounting import cost_of, epsilon_of
from flwr_robust.privacy.noise import Noise
from flwr_robust.protocol.describe import DescribePrivately
from flwr_robust.protocol.wire import Release, decode, encode
from flwr_robust.schema import Schema


@pytest.mark.filterwarnings("ignore:Optimal order", "ignore:divide by zero")
@pytest.mark.parametrize("sigmas", [[1.0], [1.9, 0.95, 0.86], [12.0] * 90])
def test_accounting_agrees_with_opacus(sigmas):
    theirs = PRVAccountant()
    for sigma in sigmas:
        theirs.step(noise_multiplier=sigma, sample_rate=1.0)
    ours = epsilon_of(sum(Release(sigma=sigma).cost for sigma in sigmas), 1e-5)
    assert ours == pytest.approx(theirs.get_epsilon(1e-5, eps_error=0.02), abs=0.04)
    assert cost_of(ours, 1e-5) == pytest.approx(sum(sigma**-2 for sigma in sigmas))


def request_of(kind, shape, *, per_sample=True, sigma=1.0, size=1.0):
    """A request from a server that picks its numbers as large as `size`."""
    rng, release = np.random.default_rng(0), Release(sigma=sigma)
    scales = np.ones(shape[0] if len(shape) == 1 else 1)
    schema = Schema(
        shape, tuple("0123456789"), 0 * scales, scales / size**25, per_sample=per_sample
    )
    at = Discriminator(data=schema, seed=0, output="label", offset=np.float32([size - 1]), half=0)
    weights, means = size * rng.normal(size=10), size * rng.normal(size=(10, FEATURES))
    return {
        "census": DescribePrivately(release=release),
        "pool": Pool(data=schema, seed=0, release=release),
        "classify": Classify(data=schema, seed=0, classifier=nearest_mean(means), release=release),
        "evaluate": Evaluate(discriminator=at, release=release),
        "differentiate": Differentiate(discriminator=at, class_weights=weights, release=release),
    }[kind]


def answered(request, data, entropy, features=None):
    node = Node({}, lambda: data, has_privacy_mods=False, entropy=entropy)
    options = ClientOptions(
        features=features, min_class_count=3, allow_unprotected=True, batch_size=16
    )
    return respond(encode(request), node, options)


def released(request, data, entropy):
    return numbers_in(answered(request, data, entropy), request)


def numbers_in(payload, request):
    """All the numbers in a client's real reply, in units of their sensitivity."""
    reply = decode(payload, request.reply)
    parts = {
        DescribePrivately: lambda: [reply.data.counts],
        Pool: lambda: [reply.counts * COUNT_PART, reply.sums * FEATURE_PART],
        Classify: lambda: [reply.total * TOTAL_PART, reply.by_class * CLASS_PART],
        Evaluate: lambda: [reply.sums / 2**0.5, reply.counts / 2**0.5],
        Differentiate: lambda: [reply.value / 8**0.5, reply.gradient / 8**0.5],
    }[type(request)]()
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)


def same_noise(size):
    return np.random.default_rng(0).bytes(size)


KINDS = ["census", "pool", "classify", "evaluate", "differentiate"]


@pytest.mark.parametrize("kind", KINDS)
@given(
    shape=st.sampled_from([(8, 8), (9, 9, 3), (1,), (100,)]),
    value=st.sampled_from([0, 1, -1e3, 1e300, np.inf, np.nan]),
    label=st.sampled_from([0, 9, 10, -1, 10**9]),
    others=st.sampled_from([1, 2, 16]),
    per_sample=st.booleans(),
    size=st.sampled_from([1, 1e12]),
)
def test_no_sample_moves_a_reply_by_more_than_its_sensitivity(
    kind, shape, value, label, others, per_sample, size
):
    rng = np.random.default_rng(others)
    x, y = rng.normal(size=(others + 1, *shape)), np.zeros(others + 1, int)
    x[0], y[0] = value * np.sign(x[0]), label
    request = request_of(kind, shape, per_sample=per_sample, size=size)
    change = released(request, (x, y), same_noise) - released(request, (x[1:], y[1:]), same_noise)
    assert np.linalg.norm(change) <= 1 + 1e-4


class Lazy(list):
    """A dataset whose records may fail to load."""

    def __getitem__(self, index):
        record = super().__getitem__(index)
        if isinstance(record, str):
            raise OSError(record)
        return record


def padded(records):
    inputs, labels = zip(*records, strict=True)
    return pad_sequence([torch.as_tensor(x) for x in inputs], batch_first=True), labels


def weighted(records):
    odds = [500] + [1] * (len(records) - 1)
    return DataLoader(records, 4, sampler=WeightedRandomSampler(odds, len(records)))


def as_lists(records):
    pairs = [record if isinstance(record, tuple) else (None, None) for record in records]
    return [pair[0] for pair in pairs], [pair[-1] for pair in pairs]


HOLDERS = [
    Lazy,
    as_lists,
    weighted,
    lambda records: DataLoader(records, 4, shuffle=True, drop_last=True, collate_fn=padded),
    lambda records: DPDataLoader(Lazy([(TOKENS, 0), *records]), sample_rate=0.3),
]
TOKENS = np.arange(6)
ODD_RECORDS = [
    *((TOKENS, label) for label in (9, np.nan, 0.5, "NA", None, 1e300, [1, 1], "a" * 300)),
    *((x, 1) for x in (np.arange(41), TOKENS[:0], TOKENS + 99, TOKENS / 7, np.eye(6), "text")),
    (TOKENS, 1, 2),
    (TOKENS,),
    "patient 7's scan is damaged",
]


@pytest.mark.parametrize("kind", [*KINDS, "layout"])
def test_no_record_shows_in_a_reply_other_than_through_noise(kind):
    """Under equal noise, one more record of any kind changes numbers by 1 at most, and no more."""
    rng = np.random.default_rng([*KINDS, "layout"].index(kind))
    request = DescribePrivately() if kind == "layout" else request_of(kind, (6,))
    bag = torch.nn.EmbeddingBag.from_pretrained(torch.tensor(rng.normal(size=(50, 6))).float())

    def reply(data, features):
        payload = answered(request, data, same_noise, features)
        words = {key: part for key, part in payload.items() if not key.startswith("array")}
        if kind == "differentiate":  # its noisy value travels among the words
            del words["outline"]
        return words, numbers_in(payload, request)

    for hold, features in product(HOLDERS, (None, bag)):
        records = [(rng.integers(50, size=6), int(rng.integers(10))) for _ in range(5)]
        words, numbers = reply(hold(Lazy(records)), features)
        for odd in ODD_RECORDS:
            at = rng.choice([0, 2, 5])
            other_words, others = reply(hold(Lazy([*records[:at], odd, *records[at:]])), features)
            assert other_words == words
            assert np.linalg.norm(others - numbers) <= 1 + 1e-4


@pytest.mark.parametrize("kind", ["census", "pool", "classify"])
def test_an_ordinary_sample_uses_the_whole_sensitivity(kind):
    (x, y), request = shards(1)[0], request_of(kind, (8, 8))
    change = released(request, (x, y), same_noise) - released(request, (x[1:], y[1:]), same_noise)
    assert np.linalg.norm(change) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_number_in_a_reply_carries_the_noise_asked_for(kind):
    data, entropy = shards(1, size=10)[0], np.random.default_rng(1).bytes
    exact = released(request_of(kind, (8, 8), sigma=1e-6), data, entropy)
    repeats = max(1, 4000 // len(exact))
    request = request_of(kind, (8, 8), sigma=3)
    noise = np.array([released(request, data, entropy) - exact for _ in range(repeats)])
    assert stats.kstest(noise.ravel() / 3, "norm").pvalue > 1e-3
    assert (noise != 0).all()


def test_noise_follows_from_no_seed():
    def draw():
        np.random.seed(0)
        torch.manual_seed(0)
        return Noise(1, Node({}, list, False).entropy).add(np.zeros(8))

    assert Node({}, list, False).entropy is os.urandom
    assert not np.array_equal(draw(), draw())
