"""The samples that cleaning set aside, for the report. Only a local run can see them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import fft

from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.report.evidence import SavedEvidence
from flwr_robust.report.exhibits import SHOWN, Exhibit
from flwr_robust.report.pictures import picture
from flwr_robust.schema import Array
from flwr_robust.verdict import ClientVerdict

_CLIENTS, _SAMPLES, _TRIGGERS = 20, 12, 6
_AVERAGED = 2000


class Listing(NamedTuple):
    """A cleaned or a removed client, and its suspects, the most suspect first."""

    client: ClientVerdict
    suspects: Sequence[Suspect]

    def exhibit(self, clients: ClientFiles, most: int = SHOWN) -> Exhibit:
        own = clients.data[self.client.name]
        cells = clients.cells.get(self.client.name)
        inputs = pd.DataFrame(cells) if cells else own.x
        data, origin = (inputs, own.labels), own.origins.__getitem__
        return Exhibit.of(
            data, None, self.suspects, most=most, headings=clients.columns, origin=origin
        )


class Evidence(SavedEvidence):
    @classmethod
    def of(cls, clients: ClientFiles, listings: Mapping[str, Listing]) -> Self:
        """Only cleaned clients' records are shown, so a report without `--clean` holds none."""
        counts = {name: client.dropped for name, (client, _) in listings.items() if client.dropped}
        shown = sorted(counts, key=lambda name: -counts[name])[:_CLIENTS]
        pictured = shown and clients.data[shown[0]].x.ndim in (3, 4)
        suspects = {name: listings[name].suspects for name in counts}
        return cls(
            notes=clients.notes,
            counts=counts,
            exhibits={name: listings[name].exhibit(clients, _SAMPLES) for name in shown},
            triggers=_triggers(clients, suspects) if pictured else {},
        )


def recover_trigger(carriers: Array, others: Array) -> Array:
    """Return the mean difference between two sets of images, whitened by the second's spectrum.

    What images vary in anyway is thus damped, and what only the carriers have stands out.
    """
    axes = tuple(range(1, others.ndim))
    ours, usual = (fft.dctn(x.astype(float), axes=axes, norm="ortho") for x in (carriers, others))
    spread = usual.std(axis=0)
    difference = (ours.mean(axis=0) - usual.mean(axis=0)) / (spread + 0.1 * spread.mean() + 1e-12)
    return np.asarray(fft.idctn(difference, norm="ortho"))


def _triggers(clients: ClientFiles, suspects: Mapping[str, Sequence[Suspect]]) -> dict[str, str]:
    carriers: dict[str, list[Array]] = {}
    others: list[Array] = []
    for name, found in suspects.items():
        x = clients.data[name].x
        for suspect in found:
            if suspect.finding == "pattern":
                carriers.setdefault(suspect.label, []).append(x[suspect.row])
        others.extend(np.delete(x, [s.row for s in found], axis=0)[: _AVERAGED - len(others)])
    return {
        label: picture(recover_trigger(np.array(carriers[label][:_AVERAGED]), np.array(others)))
        for label in sorted(carriers, key=lambda label: -len(carriers[label]))[:_TRIGGERS]
    }
