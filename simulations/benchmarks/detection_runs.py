"""Screening one federation through the real strategy and client code, and keeping the result."""

import hashlib
import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from math import ceil
from pathlib import Path

import numpy as np
from detection_cases import Case
from detection_data import cache_dir
from detection_embeddings import cached_embeddings
from detection_mixed import mixed_federation
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg, screenable
from flwr_robust.engines import LocalGrid
from flwr_robust.files import atomic_path
from flwr_robust.harness.federation import ClientData
from flwr_robust.harness.seeds import stream

FIRST_SEED = 1000
"""Published figures use the seeds from here on. Tuning must use others."""
_MIXED = Case("mixed", "none", mixed_federation, 0)


@dataclass(frozen=True)
class Outcome:
    """One client's verdict, beside the truth about it."""

    status: str
    score: float
    reason: str
    detectable: float | None
    size: int
    poisoned_share: float

    @property
    def kept(self) -> bool:
        return self.status == "trusted"


Run = list[Outcome]


@dataclass(frozen=True)
class Runs:
    """Makes each run once, and reads it from `out` after that."""

    data_dir: Path
    out: Path

    def of_case(self, case: Case, seed: int, screening_seed: int | None = None) -> Run:
        screening = seed if screening_seed is None else screening_seed

        def screen() -> Run:
            with cached_embeddings(cache_dir(self.data_dir)) if case.features else nullcontext():
                return self._screen(case.build(seed, self.data_dir), screening, case)

        return self._remembered(f"{case.name} | data {seed} | screening {screening}", screen)

    def clean(self, seed: int) -> Run:
        """A clean federation of a random kind."""
        return self.of_case(_MIXED, seed)

    def planted(self, seed: int) -> Run:
        """The same, with wrong labels at one client. It is empty if none claims to be judged."""

        def screen() -> Run:
            clients, rng = mixed_federation(seed, self.data_dir), stream(seed, "planted")
            reach = {i: c.detectable for i, c in enumerate(self.clean(seed)) if c.kept}
            judged = [(i, share) for i, share in reach.items() if share is not None]
            if not judged:
                return []
            victim, share = judged[rng.integers(len(judged))]
            labels = np.unique(np.concatenate([client.y for client in clients]))
            clients[victim] = mislabel(clients[victim], share * rng.uniform(1, 1.2), labels, rng)
            return self._screen(clients, seed, _MIXED)

        return self._remembered(f"mixed | planted | seed {seed}", screen)

    def _screen(self, clients: list[ClientData], seed: int, case: Case) -> Run:
        app = screenable(
            ClientApp(),
            data=lambda context: clients[int(context.node_config["partition-id"])][:2],
            task=case.task,
            features=case.features,
            min_class_count=case.min_class_count,
            device="cpu",
        )
        with LocalGrid(app, num_nodes=len(clients)) as grid:
            verdict = RobustFedAvg(seed=seed, expected_nodes=len(clients), out=False).screen(grid)
        said = sorted(verdict.clients, key=lambda client: int(client.name))
        return [
            Outcome(c.status, c.score, c.reason, c.detectable, len(y), poison.mean())
            for c, (_, y, poison) in zip(said, clients, strict=True)
        ]

    def _remembered(self, name: str, make: Callable[[], Run]) -> Run:
        path = self.out / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            record = {"run": name, "clients": [asdict(client) for client in make()]}
            with atomic_path(path) as draft:
                draft.write_text(json.dumps(record))
        return [Outcome(**client) for client in json.loads(path.read_text())["clients"]]


def mislabel(
    client: ClientData, share: float, labels: np.ndarray, rng: np.random.Generator
) -> ClientData:
    """At least `share` of the labels become the next of `labels`, or else random other ones."""
    poison = rng.permutation(len(client.y)) < max(1, ceil(share * len(client.y)))
    steps = 1 if rng.random() < 0.5 else rng.integers(1, len(labels), len(client.y))
    wrong = labels[(np.searchsorted(labels, client.y) + steps) % len(labels)]
    return ClientData(client.x, np.where(poison, wrong, client.y), poison)
