"""Federations of three or four."""

import json

import numpy as np
import pytest
from support.nodes import shards

from flwr_robust import DataError, ScreeningError, SettingsError


def sites(count, poisoned=()):
    return shards(count, poisoned=poisoned, size=350)


@pytest.mark.parametrize("poisoned", [(), (1,)])
@pytest.mark.parametrize("count", [3, 4])
def test_the_expected_few_are_judged_and_train(api, count, poisoned):
    nodes, strategy = api.nodes(sites(count, poisoned)), api.RobustFedAvg(expected_nodes=count)
    nodes.train(strategy)
    assert nodes.untrusted(strategy.verdict) == set(poisoned)
    assert set(nodes.received["train"]) == set(range(count)) - set(poisoned)


def test_without_expected_nodes_five_are_awaited(api):
    with pytest.raises(ScreeningError, match=r"only 4 nodes connected.*needs 5.*expected_nodes"):
        api.nodes(sites(4)).train(api.RobustFedAvg(wait=0))


@pytest.mark.parametrize("fault", [DataError("unreadable"), OSError("no disk")])
def test_one_broken_node_ends_the_run_only_among_three(api, fault):
    nodes, strategy = api.nodes([fault, *sites(3)]), api.RobustFedAvg(expected_nodes=4)
    nodes.train(strategy)
    assert nodes.untrusted(strategy.verdict) == {0}
    with pytest.raises(ScreeningError, match="only 2 of 3 nodes can be screened"):
        api.nodes([fault, *sites(2)]).train(api.RobustFedAvg(expected_nodes=3))


def test_three_of_a_larger_federation_are_too_few(api):
    with pytest.raises(ScreeningError, match="needs 5"):
        api.nodes(sites(3)).train(api.RobustFedAvg(expected_nodes=5, wait=0))
    with pytest.raises(ScreeningError, match="only 3 of 5"):
        api.nodes([*sites(3), OSError(), OSError()]).train(api.RobustFedAvg(expected_nodes=5))


@pytest.mark.parametrize("poisoned", [(), (3,)])
def test_the_fourth_node_may_come_late(api, poisoned):
    nodes, strategy = api.nodes(sites(4, poisoned)), api.RobustFedAvg(expected_nodes=4, wait=0)
    nodes.offline = {3}
    nodes.train(strategy, 3, lambda number: nodes.offline.clear() if number == 1 else None)
    assert nodes.judgement(strategy.verdict, 3).status == ("removed" if poisoned else "trusted")


@pytest.mark.parametrize("method", ["neural", "paper"])
def test_the_trained_methods_refuse(api, method):
    with pytest.raises(SettingsError, match=f"{method} needs at least 5 nodes, not 4; use linear"):
        api.RobustFedAvg(method=method, expected_nodes=4)


def test_the_commands_take_three_clients(run, tmp_path):
    (folder := tmp_path / "sites").mkdir()
    for number, (x, y) in enumerate(sites(3, (2,))):
        np.savez(folder / f"site-{number}.npz", x=x, y=y)
    status, output = run("screen", folder, "--json", "--seed", 0)
    assert status == 0
    assert [c["id"] for c in json.loads(output)["clients"] if not c["trusted"]] == ["site-2"]

    status, _ = run("simulate", "--clients", 3, "--samples", 350, "--rounds", 2, "--out", tmp_path)
    assert status == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["poisoned_kept"], result["honest_kept"]) == (0, 1)
