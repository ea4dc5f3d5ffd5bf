"""A node's fingerprint, which changes when its data have changed enough to be judged again."""

import math
from contextlib import suppress
from dataclasses import dataclass
from logging import ERROR

import numpy as np
from flwr.common import log

from flwr_robust.client.node import Node
from flwr_robust.data.inventory import Inventory, changes, shared
from flwr_robust.data.options import ClientOptions, TrainingData
from flwr_robust.data.records import some_of
from flwr_robust.data.sample import random_state_kept
from flwr_robust.data.streams import rereadable
from flwr_robust.errors import SettingsError
from flwr_robust.privacy.accounting import Ledger
from flwr_robust.protocol.describe import FEWEST_RECORDS

SPOT_CHECK, FEWEST_CHECKED = 0.1, 256
"""Where records are decoded one by one, each round rereads this share, and at least this many."""
UNKNOWN = "unknown"
"""The fingerprint of data that cannot be read. It matches none, so the node is judged again."""
_INVENTORY = "inventory"
"""In a node's memory: the records from which its present fingerprint was taken."""


@dataclass(frozen=True)
class Watch:
    """Keeps the fingerprint until five records differ, so that it reveals no single record."""

    node: Node
    options: ClientOptions

    def fingerprints(self, data: TrainingData) -> tuple[str, str]:
        """Return the fingerprint, and the one before it if the data have only grown since."""
        before, now = self._recall(), self._inventory(data)
        if before is not None and not self._differ(before, now):
            return self._fingerprint(before), ""
        if now:
            self.node.memory[_INVENTORY] = now.to_bytes()
        grown = before and len(before) - shared(before.records, now.records) < FEWEST_RECORDS
        return self._fingerprint(now), self._fingerprint(before) if before and grown else ""

    def after_training(self) -> str:
        """Return the fingerprint of what has just trained, or nothing if privacy forbids it."""
        if self._is_guarded():
            return ""
        try:
            with random_state_kept():
                data, before = self._load(), self._recall()
                if before and self._passes_spot_check(before, data):
                    return self._fingerprint(before)
                return self.fingerprints(data)[0]
        except Exception as error:  # the app's code may raise anything
            log(ERROR, "The data cannot be compared with those that were judged", exc_info=error)
            return UNKNOWN

    def _passes_spot_check(self, before: Inventory, data: TrainingData) -> bool:
        size = max(math.ceil(SPOT_CHECK * len(before)), FEWEST_CHECKED)
        order = np.random.default_rng([*self.node.entropy(16)]).permutation(len(before))
        if (some := some_of(data, self.options.columns, order, size)) is None:
            return False
        return bool(np.isin(self._inventory(some).records, before.records).all())

    def _differ(self, before: Inventory, now: Inventory) -> bool:
        """Whether more has changed than from one load to the next, as under an unseeded split."""
        if np.array_equal(before.records, now.records):  # the usual case, and far quicker
            return False
        if changes(before.records, now.records) < FEWEST_RECORDS:
            return False
        anew = self._inventory(self._load())
        # Compare the most telling digests that are stable between two loads: augmentation changes
        # every record, and shuffling every position. The change must exceed the `usual` one by
        # four of its Poisson standard deviations.
        for reading in ("records", "placed_targets", "targets"):
            first, second, third = (getattr(each, reading) for each in (before, now, anew))
            if (usual := changes(second, third)) <= len(now) / 3:
                break
        return changes(first, second) >= FEWEST_RECORDS + usual + 4 * math.sqrt(usual)

    def _load(self) -> TrainingData:
        return rereadable(self.node.load(), self.node.load, self.options.columns)

    def _recall(self) -> Inventory | None:
        stored = self.node.memory.get(_INVENTORY)
        return None if stored is None else Inventory.from_bytes(stored)

    def _inventory(self, data: TrainingData) -> Inventory:
        return Inventory.of(data, self.options.columns, self.node.lasting_key)

    def _fingerprint(self, inventory: Inventory) -> str:
        return inventory.fingerprint(self.node.lasting_key)

    def _is_guarded(self) -> bool:
        """Whether the node has a privacy budget or privacy mods, and so sends nothing exact."""
        with suppress(SettingsError):  # a budget that is set wrongly is still a budget
            protected = self.node.has_privacy_mods and not self.options.allow_unprotected
            return protected or Ledger.configured(self.node.config) is not None
        return True
