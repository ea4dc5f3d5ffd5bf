"""The strategies and `screenable` show their options to `help()`, editors and type checkers."""

import inspect
import re
from dataclasses import fields

import pytest

import flwr_robust
from flwr_robust import legacy, screenable
from flwr_robust.data.options import ClientOptions


def defaults(function):
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def documented(thing):
    [section] = re.findall(r"Args:\n(.*?)\n\n", inspect.getdoc(thing), flags=re.DOTALL)
    return set(re.findall(r"^    (\w+):", section, flags=re.MULTILINE))


@pytest.fixture
def robust_fedavg(api):
    return (legacy if api.legacy else flwr_robust).RobustFedAvg


def test_screened_shows_and_explains_every_option(api):
    shown = defaults(api.Screened)
    assert shown.keys() == documented(flwr_robust.Screened)
    assert (shown["method"], shown["wait"], shown["verdict"]) == ("linear", 120, None)


def test_robust_fedavg_shows_flowers_options_and_defaults_beside_those(api, robust_fedavg):
    screening, fedavg = defaults(api.Screened), defaults(api.flower.FedAvg)
    del screening["strategy"]
    assert defaults(robust_fedavg) == screening | fedavg
    assert documented(robust_fedavg) == fedavg.keys()
    parameters = inspect.signature(robust_fedavg).parameters.values()
    assert all(each.annotation is not each.empty for each in parameters)


def test_flowers_options_reach_flower(api, robust_fedavg):
    given = {name: 0.5 if "fraction" in name else 3 for name in defaults(api.flower.FedAvg)}
    inner = robust_fedavg(**given).strategy
    assert {name: getattr(inner, name) for name in given} == given


def test_screenable_shows_and_explains_every_option():
    shown = defaults(screenable)
    assert shown.keys() == documented(screenable)
    del shown["app"], shown["data"]
    assert shown == {option.name: option.default for option in fields(ClientOptions)}


def test_a_misspelt_option_is_refused(api, robust_fedavg):
    with pytest.raises(TypeError, match="expected_node"):
        robust_fedavg(expected_node=5)
    with pytest.raises(TypeError, match="fraction_evaluate"):
        api.Screened(api.flower.FedAvg(), fraction_evaluate=0)


def test_a_strategy_is_equal_only_to_itself(robust_fedavg):
    assert len({robust_fedavg(), robust_fedavg()}) == 2
