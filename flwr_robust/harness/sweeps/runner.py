"""Running a sweep, and storing finished work by a digest of all that determines it."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord

from flwr_robust.errors import DataError
from flwr_robust.files import atomic_path, make_writable
from flwr_robust.harness import defenses
from flwr_robust.harness.federation import Federation, FederationSettings
from flwr_robust.harness.launch import kept_warm, launched, prepare
from flwr_robust.harness.results import FORMAT_VERSION, Measures, write_json
from flwr_robust.harness.samples import as_numbers
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import Progress, Screening, Training, quietly
from flwr_robust.harness.traffic import Traffic
from flwr_robust.verdict import Verdict

_TRAINING_ONLY = {
    *("model", "width", "depth", "rounds", "fraction", "learning_rate"),
    *("local_steps", "local_epochs", "batch_size", "bucket_size", "train_epsilon"),
}


class Store:
    """Finished runs, verdicts and models. Files are written atomically, to survive a kill."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def measures(self, settings: Settings) -> Measures | None:
        """A finished run's measures."""
        path = self._path("runs", settings.model_dump())
        if not path.exists():
            return None
        with _reading(path):
            return dict(_read(path)["measures"])

    def finish(self, settings: Settings, measures: Measures) -> None:
        content = {"settings": settings.model_dump(), "measures": measures}
        write_json(self._path("runs", settings.model_dump()), content)

    def screening(self, settings: Settings, screen: Callable[[], Screening]) -> Screening:
        """Screen once for all runs that differ only in how they train."""
        if settings.drops_samples:  # each run's nodes must make their own quarantines
            return screen()
        path = self._path("verdicts", settings.model_dump(exclude=_TRAINING_ONLY))
        if not path.exists():
            verdict, traffic, _ = screen()
            write_json(path, {"verdict": verdict.model_dump(mode="json"), "traffic": traffic})
        with _reading(path):
            stored = _read(path)
            return Screening(Verdict.model_validate(stored["verdict"]), Traffic(*stored["traffic"]))

    def training(self, causes: object, train: Callable[[], Training]) -> Training:
        """Train once for all runs with the same `causes`, which are all that fix the model."""
        path = self._path("models", causes)
        weights = path.with_suffix(".npz")
        if not (path.exists() and weights.exists()):
            arrays, traffic = train()
            with atomic_path(weights) as draft:
                np.savez(draft, *arrays.to_numpy_ndarrays())
            write_json(path, {"keys": list(arrays), "traffic": traffic})
        with _reading(weights), weights.open("rb") as file:
            values = list(map(Array, np.load(file, allow_pickle=False).values()))
        with _reading(path):
            stored = _read(path)
            model = ArrayRecord(dict(zip(stored["keys"], values, strict=True)))
            return Training(model, Traffic(*stored["traffic"]))

    def _path(self, kind: str, causes: object) -> Path:
        digest = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()
        return self.folder / kind / f"{digest[:24]}.json"


def trusted_data_digest(federation: Federation, screening: Screening) -> str:
    """Equal for two runs if the same clients train, with the same weights and the same samples."""
    digest = hashlib.sha256(str(len(federation)).encode())
    trusted = sorted((int(c.name), c.weight) for c in screening.verdict.clients if c.trusted)
    for client, weight in trusted:
        dropped = [*screening.dropped.get(client, ())]
        x, y = (np.delete(part, dropped, axis=0) for part in federation[client][:2])
        # An array of texts holds only their addresses, so hash what the model is given.
        digest.update(f"{client} {weight:.12g}".encode() + as_numbers(x).tobytes() + y.tobytes())
    return digest.hexdigest()


def _read(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    if content["version"] != FORMAT_VERSION:
        raise ValueError("another version")
    return content


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # what a damaged archive raises depends on which byte it is
        raise DataError(
            f"{path} is damaged, or from another version. Delete it to redo that work."
        ) from error


def run_sweep(
    plans: Sequence[Settings], folder: Path, runtime: Runtime, *, progress: Progress = quietly
) -> list[Measures]:
    """Return each plan's measures, running those that `folder` does not hold yet."""
    make_writable(folder)
    store = Store(folder)
    for settings in plans:
        if settings.seed == plans[0].seed and store.measures(settings) is None:
            prepare(settings, runtime)
    finished: list[Measures] = []
    with kept_warm(runtime) as warm:
        for settings in plans:
            progress("runs", len(finished), len(plans))
            finished.append(store.measures(settings) or _run(settings, warm, store))
    progress("runs", len(finished), len(plans))
    return finished


def _run(settings: Settings, runtime: Runtime, store: Store) -> Measures:
    with launched(settings, runtime) as simulation:
        screening = store.screening(settings, simulation.screen)
        data = trusted_data_digest(simulation.federation, screening)
        causes = [data, _training_settings(settings)]
        training = store.training(causes, lambda: simulation.train(screening.verdict))
    measures = simulation.measure(screening, training)
    store.finish(settings, measures)
    return measures


def _training_settings(settings: Settings) -> dict[str, object]:
    """Return the settings that shape a model, apart from those that shape the trusted data.

    Runs that agree in both share a model. So a perfect verdict reuses the oracle's, which is the
    same under every attack.
    """
    ignored = {*FederationSettings.model_fields, "features", "clean"} - {"dataset", "seed"}
    if defenses.is_screened(settings):
        ignored |= {"defense", "alpha", "defense_options", "screen_epsilon", "screen_delta"}
    return settings.model_dump(exclude=ignored)
