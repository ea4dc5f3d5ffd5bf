"""A simulated federation: who holds which samples, and who is poisoned."""

from collections.abc import Iterator
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flwr_robust.errors import SettingsError
from flwr_robust.harness import partitions
from flwr_robust.harness.attacks import Attack, check_fit, find_attacks
from flwr_robust.harness.datasets import DEFAULT_DATA_DIR, load_dataset
from flwr_robust.harness.samples import Dataset, Inputs, Labels, as_classes, to_float
from flwr_robust.harness.seeds import stream
from flwr_robust.offline.readers.options import ReadOptions

MIN_CLIENTS = 3
MAX_CLIENTS = 1_000_000
MAX_SAMPLES = 100_000_000
_DEFAULT_CLIENTS = 250
_DEFAULT_SAMPLES = 30


class FederationSettings(ReadOptions):
    """The settings that fix the clients' data. `Settings` describes them."""

    inputs: None = Field(default=None, exclude=True)  # only `screen` takes it
    dataset: str = "digits"
    clients: int | None = Field(default=None, ge=MIN_CLIENTS, le=MAX_CLIENTS)
    samples: int | None = Field(default=None, ge=1, le=MAX_SAMPLES)
    unequal: bool = False
    gamma: float | None = Field(default=None, gt=0)
    reuse: bool = False
    attack: str = "label-flip"
    poisoned: float = Field(default=0.2, ge=0, lt=1)
    poison_rate: float = Field(default=1.0, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


class ClientData(NamedTuple):
    """One client's samples. `poison` marks the poisoned ones, which excludes an attack's cover."""

    x: NDArray[np.float32]
    y: Labels
    poison: NDArray[np.bool_]


def poison_client(
    x: Inputs, y: Labels, attack: Attack, rate: float, num_classes: int, rng: np.random.Generator
) -> ClientData:
    """A poisoned copy of one client's samples, which must already be in random order."""
    x, y, poison = x.copy(), y.copy(), np.zeros(len(y), dtype=bool)
    poison[np.flatnonzero(attack.eligible(y))[: attack.poison_count(y, rate)]] = True
    x[poison], y[poison] = attack.poison(x[poison], y[poison], num_classes, rng)
    return ClientData(attack.add_cover(x, y, poison, rng), y, poison)


class Federation:
    """A sequence of clients' data, each made on demand from the central data set.

    `x, y, poison = federation[7]` gives client 7's.
    """

    def __init__(self, settings: FederationSettings, dataset: Dataset) -> None:
        self.settings = settings
        self.dataset = dataset
        self.num_classes = dataset.num_classes
        self.attacks = tuple(a.aimed_at(dataset.train_y) for a in find_attacks(settings.attack))
        check_fit(settings.attack, dataset)
        partition = _partition(settings, dataset)
        self.sizes = np.array([len(indices) for indices in partition])
        self._indices, self._ends = np.concatenate(partition), np.cumsum(self.sizes)
        # Several attacks share the poisoned clients equally.
        order = stream(settings.seed, "poisoned").permutation(len(self))
        chosen = order[: round(settings.poisoned * len(self)) if self.attacks else 0]
        self.attackers: dict[int, Attack] = {
            int(client): self.attacks[turn % len(self.attacks)]
            for turn, client in enumerate(chosen)
        }

    @classmethod
    def load(
        cls, settings: FederationSettings, data_dir: str | Path = DEFAULT_DATA_DIR
    ) -> "Federation":
        """Build the federation on the data set that the settings name."""
        options = ReadOptions(**settings.model_dump(include=set(ReadOptions.model_fields)))
        return cls(settings, load_dataset(settings.dataset, data_dir, options))

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[ClientData]:
        return (self[client] for client in range(len(self)))

    def __getitem__(self, client: int) -> ClientData:
        end = self._ends[client]
        indices = self._indices[end - self.sizes[client] : end]
        x, y = to_float(self.dataset.train_x[indices]), self.dataset.train_y[indices]
        if attack := self.attackers.get(client % len(self)):
            rng = stream(self.settings.seed, "attack", client % len(self))
            return poison_client(x, y, attack, self.settings.poison_rate, self.num_classes, rng)
        return ClientData(x, y, np.zeros(len(y), dtype=bool))

    @cached_property
    def poison_counts(self) -> NDArray[np.int64]:
        """How many poisoned samples each client holds."""
        counts = np.zeros(len(self), dtype=np.int64)
        for client in self.attackers:
            counts[client] = self[client].poison.sum()
        return counts

    @property
    def poisoned(self) -> NDArray[np.bool_]:
        """Who holds poison. A client with no sample that its attack can use stays honest."""
        return self.poison_counts > 0


def _partition(settings: FederationSettings, dataset: Dataset) -> list[partitions.Indices]:
    rng = stream(settings.seed, "partition")
    if dataset.clients is not None:
        return _as_given(settings, list(dataset.clients.values()), rng)
    if dataset.writers is not None:
        return _one_writer_each(settings, partitions.by_writer(dataset.writers, rng))
    available, samples = len(dataset.train_y), settings.samples or _DEFAULT_SAMPLES
    clients = settings.clients or max(5, min(_DEFAULT_CLIENTS, available // samples))
    sizes = np.full(clients, samples)
    if settings.unequal:
        sizes = partitions.unequal_sizes(clients, samples, rng)
    needed = int(sizes.sum())
    if needed > MAX_SAMPLES:
        raise SettingsError(f"The limit is {MAX_SAMPLES:,} samples. Lower --clients or --samples.")
    if needed > available and not settings.reuse:
        raise SettingsError(
            f"{clients:,} clients need {needed:,} samples, but {settings.dataset} has "
            f"{available:,}. Lower --clients or --samples, or pass --reuse."
        )
    # Twice the need, so that skewed clients do not exhaust a class.
    copies = ceil(2 * needed / available) if settings.reuse else 1
    deck = partitions.shuffled_deck(available, copies, rng)
    if settings.gamma is None:
        return partitions.iid(deck, sizes)
    return partitions.dirichlet(deck, sizes, as_classes(dataset.train_y), settings.gamma, rng)


def _as_given(
    settings: FederationSettings, sizes: list[int], rng: np.random.Generator
) -> list[partitions.Indices]:
    """Keep the user's own split, and only shuffle each client's samples."""
    if settings.clients or settings.gamma is not None or settings.unequal or settings.reuse:
        raise SettingsError(
            "These data are split already. Drop --clients, --gamma, --unequal and --reuse."
        )
    if len(sizes) < MIN_CLIENTS:
        raise SettingsError(f"Only {len(sizes)} clients are usable. Supply {MIN_CLIENTS} or more.")
    hands = partitions.iid(np.arange(sum(sizes)), np.array(sizes))
    return [rng.permutation(hand)[: settings.samples] for hand in hands]


def _one_writer_each(
    settings: FederationSettings, writers: list[partitions.Indices]
) -> list[partitions.Indices]:
    if settings.gamma is not None or settings.unequal or settings.reuse:
        raise SettingsError("Writers hold their own samples. Drop --gamma, --unequal and --reuse.")
    if (settings.clients or 0) > len(writers):
        raise SettingsError(f"There are only {len(writers)} writers. Lower --clients.")
    return [indices[: settings.samples] for indices in writers[: settings.clients]]
