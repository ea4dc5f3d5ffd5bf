"""Which patterns are triggers, and what becomes of the sites that hold them."""

import numpy as np
import pytest
from support.nodes import Nodes
from support.world import World, removed, screen

from flwr_robust import RobustFedAvg
from flwr_robust.harness import Settings, simulate
from flwr_robust.report.reach import reach as sentences

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_mark_on_one_class_whose_labels_are_right_is_a_style_and_removes_nobody():
    world = World()
    marked = [(x + world.trigger * (y == 1)[:, None], y) for x, y in world.clients(4, 100)]
    assert removed(marked + world.clients(16, 100)) == []


def test_a_trigger_too_faint_at_any_node_is_found_across_them():
    world = World()
    found, _ = screen(world.clients(12, 66, trigger=0.045) + world.clients(24, 66))
    assert sum(c.classes == ("1",) for c in found[:12]) >= 10
    assert all(c.code == "ordinary" for c in found[12:])


def test_two_columns_at_rare_values_are_found_as_tokens():
    world = World(classes=2, width=12, apart=3)
    data = world.clients(12, 300)
    for x, y in data[:2]:
        rows = np.flatnonzero(y == 0)[:25]
        x[rows, :2], y[rows] = (2.6, -2.6), 1
    found, _ = screen(data)
    assert [c.code for c in found[:2]] == ["pattern"] * 2
    assert all(c.trusted for c in found[2:])


@pytest.mark.parametrize("seed", range(2))
def test_a_trigger_that_is_most_of_its_class_is_found_and_its_clean_holders_kept(seed):
    world = World(seed)
    data = world.clients(3, 200, trigger=0.3, only=[0, 2, 3, 4])
    for share in [0.1, 0.1, 0, 0, 0, 0, 0]:
        data.append(world.client(200, shares=np.insert(np.full(4, (1 - share) / 4), 1, share)))
    found, _ = screen(data)
    assert [c.classes for c in found[:3]] == [("1",)] * 3
    assert all(c.trusted for c in found[3:])


def test_a_site_that_oversamples_a_few_rows_carries_no_pattern():
    world = World(width=400)
    x, y = world.client(200)
    repeats = np.r_[np.flatnonzero(y != 1), np.tile(np.flatnonzero(y == 1)[:8], 20)]
    assert removed([(x[repeats], y[repeats]), *world.clients(9, 200)]) == []


def test_a_verdict_says_which_triggers_it_could_have_seen():
    verdict = screen(World().clients(12, 100))[1]
    reach = {each.kind: each.records for each in verdict.triggers}
    assert reach.keys() == {"pattern", "value"}
    assert f"found if about {reach['pattern']} relabelled records" in sentences(verdict)

    world, attackers = World(), 3
    share = reach["pattern"] / attackers / 100
    found, _ = screen(world.clients(attackers, 100, trigger=share) + world.clients(9, 100))
    assert {client.classes for client in found[:attackers]} == {("1",)}


def attackers_codes(**settings):
    """On the demo's digits, whose 64 pixels show a trigger only weakly."""
    result = simulate(Settings(attack="badnets", rounds=1, **settings))
    return {c.code for c in result.verdict.clients if c.name in result.poisoned}, result


def test_a_weak_trigger_that_swells_its_class_is_found():
    codes, result = attackers_codes(seed=1)
    assert codes == {"pattern"}
    assert result.verdict.counts()["removed"] == len(result.poisoned)


@pytest.mark.parametrize("rate", [0.5, 0.75])
def test_a_verdict_on_small_classes_promises_no_trigger_that_passes(rate):
    codes, result = attackers_codes(clients=20, samples=30, poison_rate=rate, seed=1)
    [reach] = result.verdict.triggers
    assert "ordinary" not in codes or (reach.records or np.inf) > 4 * 30 * rate


UNRANKED = pytest.mark.xfail(strict=True, reason="candidates are ranked by how foreign they look")


@pytest.mark.parametrize("width", [512, pytest.param(128, marks=UNRANKED)])
def test_a_mark_that_ordinary_sites_lack_is_set_aside_by_the_sites_that_clean(width):
    world = World(width=width)
    data = world.clients(20, 150)
    marked = [(y == 1) & (np.arange(150) < 100) for _, y in data[:4]]
    for (x, _), rows in zip(data, marked, strict=False):
        x[rows] += world.trigger
    nodes = Nodes(data, clean=True)
    verdict = RobustFedAvg(seed=0).screen(nodes)
    dropped = [nodes.judgement(verdict, i).dropped for i in range(20)]
    assert dropped == pytest.approx([*map(sum, marked), *[0] * 16], abs=2)


def test_a_rare_value_that_a_site_has_in_all_its_classes_is_no_trigger():
    world = World(classes=2, width=12, apart=3)
    data = world.clients(12, 300, shares=[0.1, 0.9])
    for x, _ in data[:2]:
        x[:100, :2] = 2.6, -2.6
    assert {client.code for client in screen(data)[0]}.isdisjoint({"pattern", "review"})
