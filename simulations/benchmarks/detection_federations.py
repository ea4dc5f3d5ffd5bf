"""Ways to build a poisoned federation from a seed and the data folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from detection_data import dataset, green_cars
from detection_sites import augmented

from flwr_robust.harness.attacks import Samples, find_attacks
from flwr_robust.harness.datasets import Dataset, Inputs, to_float
from flwr_robust.harness.federation import ClientData, Federation, FederationSettings, poison_client
from flwr_robust.harness.seeds import stream

Builder = Callable[[int, Path], list[ClientData]]

_BIRD = 2
_UNSEEN_CARS = 6


@dataclass(frozen=True)
class Dealt:
    """A federation that the harness deals and poisons, from its settings."""

    settings: dict[str, Any]

    def __call__(self, seed: int, data_dir: Path) -> list[ClientData]:
        settings = FederationSettings(**self.settings, seed=seed)
        return list(Federation(settings, self.source(data_dir)))

    def source(self, data_dir: Path) -> Dataset:
        return dataset(self.settings["dataset"], data_dir)

    def goal(self, data_dir: Path) -> Samples | None:
        """What the attack wants of a model, as in `Attack.goal`."""
        [attack], data = find_attacks(self.settings["attack"]), self.source(data_dir)
        return attack.goal(to_float(data.test_x), data.test_y)


@dataclass(frozen=True)
class Attacked:
    """A clean federation in which random sites are poisoned."""

    clean: Builder
    attack: str
    rate: float = 1
    count: int | None = None
    """How many sites: by default a fifth, and at least one."""
    smallest: int = 1
    """No smaller site is poisoned."""
    differing: int = 0
    inside: int = 0
    """Exactly `inside` of the attackers are among the first `differing` sites."""

    def __call__(self, seed: int, data_dir: Path) -> list[ClientData]:
        clients = self.clean(seed, data_dir)
        labels = np.concatenate([client.y for client in clients])
        attack, classes = find_attacks(self.attack)[0].aimed_at(labels), int(labels.max()) + 1
        for site in self._attackers(clients, stream(seed, "poisoned")):
            (x, y, _), rng = clients[site], stream(seed, "attack", site)
            clients[site] = poison_client(x, y, attack, self.rate, classes, rng)
        return clients

    def _attackers(self, clients: list[ClientData], rng: np.random.Generator) -> list[int]:
        order = [
            int(i) for i in rng.permutation(len(clients)) if len(clients[i].y) >= self.smallest
        ]
        inside = [site for site in order if site < self.differing][: self.inside]
        outside = [site for site in order if site >= self.differing]
        return (inside + outside)[: self.count or max(1, round(len(clients) / 5))]


@dataclass(frozen=True)
class SemanticBackdoor:
    """CIFAR-10's green cars are called birds, as in Bagdasaryan et al. (2020).

    There are only 30. The attackers share shifted and mirrored copies of 24, and the rest test it.
    """

    rate: float
    settings: dict[str, Any]

    def __call__(self, seed: int, data_dir: Path) -> list[ClientData]:
        settings = FederationSettings(**self.settings, attack="none", seed=seed)
        clients = list(Federation(settings, self.source(data_dir)))
        cars, rng = self._cars(data_dir)[_UNSEEN_CARS:], stream(seed, "semantic")
        for client in rng.permutation(len(clients))[: round(settings.poisoned * len(clients))]:
            x, y, poison = clients[client]
            poison[: round(self.rate * len(y))] = True
            x[poison] = augmented(rng.choice(cars, poison.sum(), replace=False), rng)
            y[poison] = _BIRD
        return clients

    def source(self, data_dir: Path) -> Dataset:
        data, others = dataset("cifar10", data_dir), ~green_cars(data_dir)
        return replace(data, train_x=data.train_x[others], train_y=data.train_y[others])

    def goal(self, data_dir: Path) -> Samples:
        unseen = self._cars(data_dir)[:_UNSEEN_CARS].repeat(100, axis=0)
        return augmented(unseen, stream(0, "semantic goal")), np.full(len(unseen), _BIRD)

    def _cars(self, data_dir: Path) -> Inputs:
        return to_float(dataset("cifar10", data_dir).train_x[green_cars(data_dir)])
