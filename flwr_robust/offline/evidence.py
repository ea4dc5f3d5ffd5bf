"""What cleaning set aside, for the report of a local run, which alone can see the samples."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft

from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.schema import Array

_CLIENTS, _SAMPLES, _COLUMNS, _TRIGGERS = 20, 12, 8, 6
_AVERAGED = 2000
_SIDE = 128
_CHARACTERS = 300


class Sample(NamedTuple):
    """A suspect, with a `picture` as a data URL, or else its first `values`."""

    suspect: Suspect
    origin: str
    picture: str
    values: list[str]


@dataclass(frozen=True)
class Evidence:
    """The top suspects of the clients that lost most, and each patterned label's trigger."""

    samples: dict[str, list[Sample]]
    counts: dict[str, int]
    columns: list[str]
    triggers: dict[str, str]

    @classmethod
    def of(cls, clients: ClientFiles, suspects: Mapping[str, Sequence[Suspect]]) -> "Evidence":
        counts = {name: len(found) for name, found in suspects.items()}
        shown = sorted(counts, key=lambda name: -counts[name])[:_CLIENTS]
        shape = clients.data[shown[0]].x.shape[1:]
        pictured = len(shape) in (2, 3)

        def sample(name: str, suspect: Suspect) -> Sample:
            x, origin = clients.data[name].x[suspect.row], clients.data[name].origins[suspect.row]
            if isinstance(x, str):
                return Sample(suspect, origin, "", [x[:_CHARACTERS]])
            if pictured:
                return Sample(suspect, origin, _picture(x), [])
            return Sample(suspect, origin, "", [f"{value:g}" for value in x.ravel()[:_COLUMNS]])

        samples = {name: [sample(name, s) for s in suspects[name][:_SAMPLES]] for name in shown}
        columns = clients.columns or [f"x{index}" for index in range(int(np.prod(shape)))]
        columns = ["text"] if clients.data[shown[0]].is_text else columns
        triggers = _triggers(clients, suspects) if pictured else {}
        return cls(samples, counts, [] if pictured else columns[:_COLUMNS], triggers)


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
        label: _picture(recover_trigger(np.array(carriers[label][:_AVERAGED]), np.array(others)))
        for label in sorted(carriers, key=lambda label: -len(carriers[label]))[:_TRIGGERS]
    }


def _picture(image: Array) -> str:
    """Stretch to full contrast, in colour if there are three channels."""
    if image.ndim == 3:
        channels = np.moveaxis(image, 0, -1) if image.shape[0] <= image.shape[2] else image
        image = channels if channels.shape[2] == 3 else channels.mean(axis=2)
    values = image.astype(float) - image.min()
    picture = Image.fromarray((255 * values / (values.max() or 1)).astype(np.uint8))
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file := BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
