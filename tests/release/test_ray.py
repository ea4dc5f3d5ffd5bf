"""The Ray engine and its options. Every Ray here is one that the engine starts, on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from release.federation import read_json

from flwr_robust.harness import Runtime, Settings, simulate
from flwr_robust.harness.engines import RayGrid

pytestmark = pytest.mark.ray

SIZES = {"clients": 12, "samples": 100, "rounds": 3, "depth": 0}

# A process that is connected to Ray cannot join by address, so another one does.
JOIN = """
import sys
from importlib.metadata import entry_points

from flwr.clientapp import ClientApp
from flwr_robust.harness.engines import RayGrid

with RayGrid(ClientApp(), num_nodes=1, address=sys.argv[-1], cpus_per_actor=0.25):
    pass
[script] = entry_points(group="console_scripts", name="flwr-robust")
script.load()()
"""


def test_a_ray_grid_runs_an_app_and_others_join_its_ray():
    import ray

    app = ClientApp()

    @app.query()
    def query(message, context):
        seen = ConfigRecord({**context.node_config, **context.run_config})
        return Message(RecordDict({"seen": seen}), reply_to=message)

    with RayGrid(
        app,
        num_nodes=2,
        node_configs=[{"name": "a"}, {"name": "b"}],
        run_config={"lr": 0.1},
        cpus_per_actor=0.25,
        gpus_per_actor=0,
        num_actors=1,
    ) as grid:
        messages = [Message(RecordDict(), node, "query") for node in grid.node_ids]
        _, second = grid.send_and_receive(messages)
        expected = {"partition-id": 1, "num-partitions": 2, "name": "b", "lr": 0.1}
        assert dict(second.content["seen"]).items() >= expected.items()

        flags = [
            *(f"--{key}={value}" for key, value in SIZES.items()),
            *("--compare=linear", "--device=cpu", "--out=out", "--engine=ray"),
            *("--ray-cpus=0.25", "--ray-gpus=0", "--ray-actors=1"),
            *("--ray-address", ray.get_runtime_context().gcs_address),
        ]
        subprocess.run([sys.executable, "-c", JOIN, "simulate", *flags], check=True, timeout=900)
    result = read_json(Path("out/result.json"))
    assert (result["poisoned_kept"], result["honest_kept"]) == (0, 1)


def test_both_engines_give_the_same_result():
    local = simulate(Settings(**SIZES), Runtime(device="cpu")).measures
    remote = simulate(Settings(**SIZES), Runtime(device="cpu", engine="ray", ray_actors=1)).measures
    for measure in ("poisoned_kept", "honest_kept", "test_accuracy"):
        assert remote[measure] == pytest.approx(local[measure], abs=0.01)
