"""The apps in clients/, on Flower's own simulation engine."""

import re

import pytest
from support.apps import APPS, copy_app
from support.flower import simulate

from flwr_robust import Verdict


@pytest.mark.flwr_run
@pytest.mark.parametrize("name", APPS)
def test_the_demo_removes_its_poisoned_node_and_learns(name, tmp_path):
    log = simulate(copy_app(name, tmp_path), tmp_path, nodes=6, run_config={"num-rounds": 2})

    [output] = (tmp_path / "runs").iterdir()
    statuses = {c.name: c.status for c in Verdict.load(output / "verdict.json").clients}
    assert statuses == {"0": "removed"} | dict.fromkeys("12345", "trusted")
    assert "Verdict: 5 trusted, 1 removed, 0 unscreened" in log
    assert re.findall(r"eceived (\d+) results and (\d+) failures", log) == [("5", "0")] * 4
    *_, accuracy = re.findall(r"(?:'accuracy': |\(2, )(0\.\d+)", log)  # each API has its format
    assert float(accuracy) > 0.8
    assert list(output.glob("model.*"))
