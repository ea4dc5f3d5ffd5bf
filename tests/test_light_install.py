"""What works without the extras, and what the rest says is missing.

CI also runs this file outside the checkout, on a wheel with no torch, so it imports no helper.
"""

import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from flwr_robust import Screened, ScreeningError, SettingsError, lazy, methods, screenable
from flwr_robust.harness.engines import LocalGrid

SITES = 8


def without(module):
    return pytest.mark.skipif(find_spec(module) is not None, reason=f"{module} is installed")


def installing(extra):
    return re.escape(f"needs it. Run: pip install 'flwr-robust[{extra}]'")


@pytest.fixture(autouse=True)
def _home(monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_ROBUST_HOME", str(tmp_path))


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr(
        lazy, "find_spec", lambda name: None if name == "torch" else find_spec(name)
    )


def site(number):
    """Four Gaussian classes. Site 0's labels are shifted."""
    means, rng = np.random.default_rng(0).normal(size=(4, 16)), np.random.default_rng(number + 1)
    y = rng.integers(4, size=100)
    return means[y] + rng.normal(size=(100, 16)), (y + (number == 0)) % 4


def screen(server=(), **options):
    app = screenable(ClientApp(), data=lambda c: site(c.node_config["partition-id"]), **options)
    with LocalGrid(app, num_nodes=SITES) as grid:
        return Screened(FedAvg(), expected_nodes=SITES, seed=0, **dict(server)).screen(grid)


def command(*arguments):
    line = [sys.executable, "-m", "flwr_robust.cli", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("options", [{}, {"features": np.tanh, "device": "cpu"}])
def test_the_default_method_removes_the_poisoned_site_and_reports(options, tmp_path):
    verdict = screen(**options)
    assert [client.name for client in verdict.clients if not client.trusted] == ["0"]
    assert list(tmp_path.glob("runs/*/*.html"))


def test_private_screening_spends_its_budget():
    assert screen({"screen_epsilon": 8}).epsilon == pytest.approx(8, abs=0.1)


@pytest.mark.parametrize(
    ("server", "options", "extra"),
    [
        ({"method": "neural"}, {}, "torch"),
        ({"method": "paper"}, {}, "torch"),
        ({}, {"features": "timm/resnet18.a1_in1k"}, "pretrained"),
        ({}, {"device": "cuda"}, "torch"),
    ],
)
def test_the_server_is_told_how_to_get_torch_on_the_nodes(server, options, extra, no_torch):
    with pytest.raises(ScreeningError, match=f"torch is missing.*{installing(extra)}"):
        screen(server, **options)


def test_an_unknown_request_is_not_blamed_on_torch(no_torch):
    with pytest.raises(ValueError, match="call register_method") as raised:
        methods.find_answers("+Glare")
    assert not isinstance(raised.value, SettingsError)


@without("torch")
def test_the_baselines_need_no_torch_on_the_server():
    from flwr_robust.baselines import SymmetricCrossEntropy

    assert SymmetricCrossEntropy(FedAvg(), reverse=2).reverse == 2


@without("torch")
def test_the_harness_names_its_extra():
    with pytest.raises(ModuleNotFoundError, match=installing("simulation")):
        from flwr_robust.harness import simulate  # noqa: F401
    assert re.fullmatch(f"Error: .*{installing('simulation')}\n", command("simulate").stderr)


@without("pyarrow")
def test_screening_files_names_its_extra(tmp_path):
    assert re.fullmatch(f"Error: .*{installing('screen')}\n", command("screen", tmp_path).stderr)


@without("torch")
def test_the_screen_extra_is_enough_to_screen_files(tmp_path):
    pd = pytest.importorskip("pandas")
    for number in range(SITES):
        x, y = site(number)
        pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(
            tmp_path / f"{number}.csv", index=False
        )
    done = command("screen", tmp_path)
    assert "7 trusted, 1 removed" in done.stdout, done.stderr
