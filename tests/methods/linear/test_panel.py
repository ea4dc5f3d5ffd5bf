"""The linear method's verdict on made-up features: invariants, detection and awkward cases."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flwr_robust.methods.linear.messages import WIDTH, ClassSums
from flwr_robust.methods.linear.statistics import panel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RATE = 0.01


class World:
    """Gaussian classes in 32 dimensions, one of which only a trigger uses."""

    def __init__(self, seed=0, classes=5):
        self.rng = np.random.default_rng(seed)
        self.means = self.rng.normal(size=(classes, 32)) * (np.arange(32) > 0)
        self.mix = self.rng.normal(size=(32, WIDTH)) / 1000
        self.labels = [str(label) for label in range(classes)]

    def client(self, size=30, *, flip=0.0, trigger=0.0, only=None, style=0.0):
        y = self.rng.choice(only or len(self.means), size)
        x = self.means[y] + self.rng.normal(size=(size, 32)) + style * self.rng.normal(size=32)
        flipped, marked = round(flip * size), round(trigger * size)
        y[:flipped] = (y[:flipped] + 1) % len(self.means)
        x[:marked, 0] += 20
        y[:marked] = 1
        classes, counts = np.unique(y, return_counts=True)
        sums = ((classes[:, None] == y) @ x @ self.mix).astype(np.float32)
        return ClassSums(classes=classes, counts=counts, sums=sums)

    def clients(self, count, *arguments, **options):
        return [self.client(*arguments, **options) for _ in range(count)]

    def screen(self, clients):
        found, seated = panel.screen({str(i): c for i, c in enumerate(clients)}, self.labels, RATE)
        return [found[str(i)] for i in range(len(clients))], seated

    def removed(self, clients):
        return [i for i, finding in enumerate(self.screen(clients)[0]) if finding.removed]


def renumbered(client, numbers):
    order = np.argsort(classes := numbers[client.classes])
    return ClassSums(classes=classes[order], counts=client.counts[order], sums=client.sums[order])


@settings(max_examples=6)
@given(seed=st.integers(0, 99), honest=st.integers(4, 40), size=st.integers(3, 60))
def test_the_verdict_ignores_order_names_and_the_numbering_of_classes(seed, honest, size):
    world = World(seed)
    clients = [*world.clients(honest, size), world.client(size, flip=1), world.client(trigger=0.5)]
    expected = world.screen(clients)[0]

    order, numbers = world.rng.permutation(len(clients)), world.rng.permutation(5)
    names = world.rng.permutation(len(clients)).astype(str)
    disguised = {names[i]: renumbered(clients[i], numbers) for i in order}
    found, _ = panel.screen(disguised, np.argsort(numbers).astype(str).tolist(), RATE)

    for name, finding in zip(names, expected, strict=True):
        assert (found[name].removed, found[name].reason) == (finding.removed, finding.reason)
        assert found[name].score == pytest.approx(finding.score, abs=0.01)


@pytest.mark.parametrize("classes", [2, 5, 100])
@pytest.mark.parametrize("attack", [{"flip": 0.5}, {"trigger": 0.3}], ids=str)
def test_exactly_the_poisoned_are_removed(classes, attack):
    world = World(classes=classes)
    assert world.removed(world.clients(6, 60, **attack) + world.clients(34, 60)) == [*range(6)]


def test_two_attacks_at_once_each_get_their_own_reason():
    world = World()
    poisoned = world.clients(5, flip=1, only=[2]) + world.clients(5, trigger=0.3)
    findings, _ = world.screen(poisoned + world.clients(50))
    assert [finding.removed for finding in findings] == [True] * 10 + [False] * 50
    assert {str(f.reason) for f in findings[:5]} == {"Its samples labelled 3 resemble class 2."}
    assert all("labelled 1 have a pattern" in str(f.reason) for f in findings[5:10])
    assert all(f.removed == (f.score > 1) == (max(f.position) > 1) for f in findings)


def test_poison_that_outnumbers_the_honest_holders_of_its_class_is_still_the_odd_side():
    world = World()
    honest = [world.client(only=[i % 5]) for i in range(60)]
    poisoned = [world.client(trigger=1, only=[i % 5]) for i in range(18)]
    assert world.removed(poisoned + honest) == [*range(18)]


def test_honest_clients_are_kept_whatever_their_size_style_and_classes():
    world = World()
    sizes = world.rng.lognormal(4, 1.5, 40).astype(int) + 1
    mixes = [world.rng.permutation(5)[: 1 + i % 5].tolist() for i in range(40)]
    clients = [world.client(n, only=mix, style=0.2) for n, mix in zip(sizes, mixes, strict=True)]
    assert world.removed(clients) == []


def test_a_difference_can_be_certain_and_yet_too_small_to_matter():
    world = World()
    honest = world.clients(7, 50_000)
    assert world.removed([world.client(50_000, flip=0.01), *honest]) == []
    assert world.removed([world.client(50_000, flip=0.1), *honest]) == [0]


def test_guests_get_the_score_they_would_have_had_and_do_not_sway_each_other():
    world = World()
    clients = world.clients(4, flip=1) + world.clients(30)
    findings, seated = world.screen(clients)
    guests = [clients[-1], *world.clients(60, trigger=0.5)]
    judged = list(seated.judge(guests, world.labels, RATE))
    assert judged[0].score == pytest.approx(findings[-1].score, abs=0.05)
    assert all(finding.removed for finding in judged[1:])
    for guest, score in [(guests[1], judged[1].score), (clients[0], findings[0].score)]:
        (alone,) = seated.judge([guest], world.labels, RATE)
        assert alone.score == pytest.approx(score, rel=0.05)


def test_a_large_federation_is_judged_in_parts_by_a_sample_of_itself(monkeypatch):
    monkeypatch.setattr(panel, "ROOM", 50 * 5 * WIDTH)
    world = World()
    findings, seated = world.screen(world.clients(20, flip=1) + world.clients(140))
    assert len(seated.trust) == 50
    assert [finding.removed for finding in findings] == [True] * 20 + [False] * 140


@pytest.mark.parametrize(
    "make",
    [
        lambda world: [world.client()] * 8,
        lambda world: [world.client()] * 4 + world.clients(8),
        lambda world: world.clients(12, only=[3]),
        lambda world: world.clients(30, 1),
        lambda world: world.clients(4),
        lambda world: [c.model_copy(update={"sums": 0 * c.sums}) for c in world.clients(12)],
    ],
    ids=["identical", "copies", "one class", "one sample", "four clients", "blank"],
)
def test_awkward_federations_lose_nobody(make):
    world = World()
    findings, _ = world.screen(make(world))
    assert all(np.isfinite(finding.score) and not finding.removed for finding in findings)


@pytest.mark.parametrize("peers", [0, 8])
def test_a_client_that_shares_no_class_is_told_so(peers):
    world = World()
    loners = [world.client(only=[label]) for label in (2, 3, 4)]
    findings, _ = world.screen(loners + world.clients(peers, only=[0, 1]))
    assert all("Too few other clients" in str(f.reason) and not f.removed for f in findings[:3])
