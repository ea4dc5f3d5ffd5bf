"""Whole simulations on a pretend GPU: features, F_i, gradients and training all run on it."""

import logging

import numpy as np
import pytest
import torch
from support.pretend_gpu import DEVICE, pretend_gpu

from flwr_robust.harness.batching import batched
from flwr_robust.harness.clients import SimulatedClients, client_app
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.simulation import Simulation

CASES = {
    "image features": ({"model": "cnn"}, "stack", "convolution_backward"),
    "table features": ({"dataset": "digits-table"}, "copysign", "threshold_backward"),
    "F_i and gradients": (
        {"defense": "paper", "defense_options": {"steps": 1}, "alpha": 0.1},
        "sigmoid_backward",
        "threshold_backward",
    ),
}


def simulation(settings, device, *, together):
    federation = Federation.load(settings)
    clients = SimulatedClients(federation, settings, device)
    app = client_app(lambda _: clients, device=device)
    grid = LocalGrid(batched(app, clients) if together else app, num_nodes=len(federation))
    return Simulation(settings, federation, grid, grid.node_ids, device=device)


@pytest.mark.filterwarnings("ignore:.*meta parameter")
@pytest.mark.parametrize("together", [False, True], ids=["one by one", "together"])
@pytest.mark.parametrize(("options", "screens", "trains"), CASES.values(), ids=CASES)
def test_a_device_does_the_work_and_gives_the_cpus_result(
    options, screens, trains, together, caplog
):
    caplog.set_level(logging.DEBUG, "flwr_robust.harness.engines")
    settings = Settings(clients=8, samples=40, rounds=1, fraction=1, **options)
    reference = simulation(settings, "cpu", together=False)
    expected = reference.screen().verdict

    with pretend_gpu() as operations:
        on_device = simulation(settings, str(DEVICE), together=together)
        verdict = on_device.screen().verdict
        assert operations[screens], caplog.text
        operations.clear()
        arrays = on_device.train(verdict).arrays
        assert operations[trains]
        assert bool(operations["bmm"] or operations["baddbmm"]) == together
    assert "raised" not in caplog.text

    # Rounding can flip an eigenvector, along which the same noise then acts the other way.
    noise = 0.15 if verdict.method == "linear" else 1e-4
    for found, wanted in zip(verdict.clients, expected.clients, strict=True):
        assert found.trusted == wanted.trusted
        assert found.score == pytest.approx(wanted.score, rel=0.01, abs=noise)
    for name, wanted in reference.train(expected).arrays.items():
        np.testing.assert_allclose(arrays[name].numpy(), wanted.numpy(), atol=1e-5)


def test_the_pretend_gpu_keeps_a_gpus_rules():
    with pretend_gpu():
        there = torch.tensor([1.0, 2.0], device=DEVICE)
        assert (there * 2).cpu().tolist() == [2, 4]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            there.numpy()
