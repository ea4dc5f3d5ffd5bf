"""Running a sweep, with no work done twice."""

from collections.abc import Sequence
from pathlib import Path

from flwr_robust.harness import defenses
from flwr_robust.harness.federation import FederationSettings
from flwr_robust.harness.launch import kept_warm, launched, prepare
from flwr_robust.harness.results import Measures
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import Progress, quietly
from flwr_robust.harness.sweeps.store import Store, trusted_data_digest


def run_sweep(
    plans: Sequence[Settings], folder: Path, runtime: Runtime, *, progress: Progress = quietly
) -> list[Measures]:
    """Return each plan's measures, running those that `folder` does not hold yet."""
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
        data = trusted_data_digest(simulation.federation, screening.verdict)
        causes = [data, _training_settings(settings)]
        training = store.training(causes, lambda: simulation.train(screening.verdict))
    measures = simulation.measure(screening, training)
    store.finish(settings, measures)
    return measures


def _training_settings(settings: Settings) -> dict[str, object]:
    """What shapes a model besides the trusted clients' data.

    A perfect verdict thus reuses the oracle's model, and the oracle's serves every attack.
    """
    ignored = {*FederationSettings.model_fields} - {"dataset", "seed"}
    if defenses.is_screened(settings):
        ignored |= {"defense", "alpha", "defense_options", "screen_epsilon", "screen_delta"}
    return settings.model_dump(exclude=ignored)
