import gc
import logging
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side

# Collect garbage rarely: imports and messages make a million objects, but few cycles.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],  # the machine may be busy
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that start Ray or Flower's processes take turns, as each can fill the machine."""
    for item in items:
        if any(map(item.get_closest_marker, ("deployment", "flwr_run", "ray"))):
            item.add_marker(pytest.mark.xdist_group("processes"))


@pytest.fixture(autouse=True)
def _flowers_log():
    """The commands quieten Flower's log for the rest of their process."""
    logging.getLogger("flwr").setLevel(logging.INFO)


@pytest.fixture(autouse=True, scope="session")
def _verdicts_out_of_the_home_folder(tmp_path_factory):
    os.environ["FLWR_ROBUST_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    """The tests' nodes are all there from the start."""
    monkeypatch.setattr("flwr_robust.server.transport.SETTLE", 0)


@pytest.fixture
def run(monkeypatch, capfd):
    """Run the command, and return its exit status or error, and what it printed."""
    from flwr_robust.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["flwr-robust", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capfd.readouterr().out

    return run
