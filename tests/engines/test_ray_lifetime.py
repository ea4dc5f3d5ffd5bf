"""Starting and ending a Ray of the grid's own."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import ray
from flwr.clientapp import ClientApp

from flwr_robust.errors import SettingsError
from flwr_robust.harness.engines import RayGrid

pytestmark = pytest.mark.ray

ENDLESS_RUN = """
import time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr_robust.harness.engines import RayGrid

app = ClientApp()

@app.train()
def train(message, context):
    print("training", flush=True)
    time.sleep(3600)

with RayGrid(app, num_nodes=1) as grid:
    grid.send_and_receive([Message(RecordDict(), grid.node_ids[0], "train")])
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ray_stays_on_this_machine_and_ctrl_c_leaves_no_process():
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    run = psutil.Popen(
        [sys.executable, "-u", "-c", ENDLESS_RUN],
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )
    try:
        assert any("training" in line for line in run.stdout)
        family = run.children(recursive=True)
        commands = " ".join(word for process in family for word in process.cmdline())
        hosts = {link.laddr.ip for process in family for link in process.net_connections("tcp")}
    finally:
        os.killpg(run.pid, signal.SIGINT)
        run.communicate(timeout=120)

    assert "raylet" in commands
    assert "dashboard.py" not in commands
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    for _ in range(60):
        _, family = psutil.wait_procs([each for each in family if is_alive(each)], timeout=0.5)
    assert not family


def test_a_dead_or_malformed_address_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "127.0.0.1", "127.0.0.1:port", ""):
            with pytest.raises(SettingsError, match="No Ray cluster answers"):
                RayGrid(ClientApp(), num_nodes=2, address=address)
    assert not ray.is_initialized()
