"""The same simulation as a Flower App, on Flower's own simulation engine by plain `flwr run`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from support.flower import Flower, free_port, is_listening

from flwr_robust.harness.settings import Settings

APP = Path(__file__).resolve().parents[1] / "app"


def stock(settings: Settings, data_dir: str) -> dict[str, float]:
    """Run the app to its end, with an actor on each core, and time its phases by its log."""
    with TemporaryDirectory() as folder, Flower(Path(folder)) as flower:
        out = Path(folder, "out")
        config = settings.model_dump(exclude_unset=True, exclude={"clients"})
        config |= {"data-dir": Path(data_dir).resolve(), "out": out, "device": "cpu"}
        federation = f"num-supernodes={settings.clients} client-resources-num-cpus=1"

        start, port = perf_counter(), free_port()
        flower.env["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(port)
        link = flower.start("flower-superlink", "--insecure", "--simulation", "--port", port)
        link.wait_until(lambda: is_listening("127.0.0.1", port), "listen")
        run = flower.run(APP, config, "--federation-config", federation)

        def when(pattern: str) -> float:
            run.wait_for(pattern)
            return perf_counter() - start

        screening, first = when(r"Screening \d+ nodes"), when(r"\[ROUND 1/")
        trained, saved = when("Strategy execution finished"), when("Saved the results")
        flower.finish(run)
        result = json.loads((out / "result.json").read_text())
    return {
        "run_seconds": saved,
        "before_screening": screening,
        "screening": first - screening,
        "round": (trained - first) / settings.rounds,
        "rounds": settings.rounds,
        **{name: result[name] for name in ("poisoned_kept", "honest_kept")},
    }
