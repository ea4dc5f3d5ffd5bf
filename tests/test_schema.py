import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_robust import DataError
from flwr_robust.labels import absurd_labels, ordered
from flwr_robust.offline.agreement import agree
from flwr_robust.schema import Description, check_classes
from flwr_robust.server.policy import training_weights

DIGITS = [str(label) for label in range(10)]


def described(table):
    return Description(table.shape[1:], ("0",), (len(table),), table.mean(0), table.std(0))


def tables(seed, count=9):
    rng = np.random.default_rng(seed)
    return [rng.normal(rng.normal(size=4), 1, (20, 4)) for _ in range(count)]


@given(st.integers(0, 999), st.lists(st.integers(-8, 8), min_size=4, max_size=4))
def test_scales_follow_the_columns_units(seed, exponents):
    units = 10.0 ** np.array(exponents)
    plain, _ = agree({str(i): described(table) for i, table in enumerate(tables(seed))})
    scaled, misfits = agree({str(i): described(t * units) for i, t in enumerate(tables(seed))})
    assert not misfits
    np.testing.assert_allclose(scaled.centre, plain.centre * units)
    np.testing.assert_allclose(scaled.scale, plain.scale * units)


@pytest.mark.parametrize("factor", [1e3, 1e-3, np.array([1, 1, 1e9, 1])])
def test_an_absurd_client_has_no_say_in_the_schema(factor):
    clients = {str(i): described(table) for i, table in enumerate(tables(0))}
    alone, _ = agree(clients)
    beside, misfits = agree({"odd": described(tables(1)[0] * factor), **clients})
    assert list(misfits) == ["odd"]
    np.testing.assert_array_equal([beside.centre, beside.scale], [alone.centre, alone.scale])


def test_constant_and_rare_columns_get_usable_scales():
    data = tables(0)
    for table in data:
        table[:, 0], table[:, 1] = 0.1, 0
    data[0][0, 1] = 7
    schema, misfits = agree({str(i): described(table) for i, table in enumerate(data)})
    assert not misfits
    assert schema.scale[0] > 1e-3
    assert 1 < 7 / schema.scale[1] < 8


@pytest.mark.parametrize(
    ("odd", "absurd"),
    [
        (["10"], False),
        (["3", "255"], True),
        (["-1", "2"], True),
        (["seven"], True),
        (list(map(str, range(0, 999, 20))), True),
    ],
)
def test_labels_are_absurd_only_far_from_the_others(odd, absurd):
    held = {str(i): DIGITS for i in range(8)} | {"odd": odd}
    assert list(absurd_labels(held)) == (["odd"] if absurd else [])


@pytest.mark.parametrize(
    "held",
    [
        [[str(label)] for label in range(0, 1000, 9)],
        [["1"]] * 8 + [["-1"]] * 2,
        [["0", "1"]] * 15 + [["-1", "0", "1"]] * 5,
        [["cat", "dog"]] * 5 + [["axolotl"]],
    ],
)
def test_rare_classes_are_not_absurd(held):
    assert not absurd_labels({str(i): labels for i, labels in enumerate(held)})


@pytest.mark.parametrize(("exponent", "size"), [(1, 1), (1, 30), (2, 30)])
def test_a_long_tail_of_classes_is_not_absurd(exponent, size):
    odds = 1 / np.arange(1, 1001) ** exponent
    draws = np.random.default_rng(0).choice(1000, (100, size), p=odds / odds.sum())
    held = {str(i): set(map(str, labels)) for i, labels in enumerate(draws)}
    assert not absurd_labels(held)
    assert list(absurd_labels(held | {"odd": ["1", "1000000"]})) == ["odd"]


def test_numbers_sort_by_value_and_words_follow():
    assert ordered(["10", "b", "9", "a", "-1"]) == ("-1", "9", "10", "a", "b")


def test_whole_number_regression_targets_are_refused():
    with pytest.raises(DataError, match="bin them"):
        check_classes(labels=200, examples=200)


@given(st.lists(st.integers(1, 500), min_size=5), st.integers(1, 10**9))
def test_one_client_cannot_buy_half_of_the_average(sizes, claim):
    weights = training_weights([*sizes, claim], "capped")
    assert weights[-1] < sum(weights) / 2
    assert all(0 < weight <= size for weight, size in zip(weights, [*sizes, claim], strict=True))
