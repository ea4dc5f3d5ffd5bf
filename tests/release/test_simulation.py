"""`simulate` and `sweep`, as commands and from Python, with each of their options."""

import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from PIL import Image
from release import parts
from release.federation import command, digits, read_json

from flwr_robust import SettingsError, Verdict
from flwr_robust.harness import Runtime, Settings, simulate
from flwr_robust.harness.bounds import lower_bound, upper_rate
from flwr_robust.harness.engines import LocalGrid

TINY = {"clients": 10, "samples": 20, "rounds": 1, "depth": 0}
MEASURES = {
    *("test_accuracy", "attack_accuracy", "attack_loss", "poisoned_kept", "honest_kept"),
    *("poisoned_samples_kept", "poisoned_weight", "effective_poison_rate_estimate"),
    *("screening_rounds", "screening_bytes", "training_bytes", "screening_epsilon_spent"),
    *("epochs", "lower_bound", "upper_rate"),
}


def run(*more, **settings):
    """Give the command the settings as flags, check that it took them, and return its result."""
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in settings.items()
    ]
    assert command("simulate", *flags, *more, "--out", "out") == 0
    result = read_json(Path("out/result.json"))
    assert {key: result["settings"][key] for key in settings} == settings
    return result


def test_the_defence_matches_the_oracle():
    result = run(
        *("--compare", "oracle", "--compare", "none", "--engine", "local", "--device", "cpu"),
        dataset="digits",
        clients=12,
        samples=100,
        attack="label-flip",
        poisoned=0.17,
        poison_rate=1.0,
        defense="linear",
        model="mlp",
        width=24,
        depth=1,
        rounds=8,
        fraction=0.5,
        learning_rate=0.4,
        local_steps=2,
        batch_size=64,
        seed=4,
    )
    assert result.keys() >= {*MEASURES, "version", "history"}
    assert len(result["poisoned_clients"]) == 2
    assert (result["poisoned_kept"], result["honest_kept"]) == (0, 1)
    assert result["compared"]["none"]["poisoned_kept"] == 1
    assert result["test_accuracy"] == result["compared"]["oracle"]["test_accuracy"] > 0.5
    assert result["attack_loss"] == 0
    model = torch.load("out/model.pt", weights_only=True)
    assert (24, 64) in [tuple(value.shape) for value in model.values()]


def test_uneven_clients_and_buckets():
    federation = {"clients": 10, "samples": 200, "reuse": True, "unequal": True, "gamma": 2.0}
    defence = {"defense": "krum", "alpha": 0.1, "bucket_size": 2, "fraction": 1.0}
    result = run("--compare", "krum", **federation, **defence, rounds=1, depth=0)
    assert result["honest_kept"] == 1
    assert result["effective_poison_rate_estimate"] is None


def test_privacy_budgets():
    budgets = {"screen_epsilon": 8.0, "screen_delta": 1e-6, "train_epsilon": 50.0}
    result = run("--compare", "linear", **TINY | {"samples": 100}, **budgets)
    assert 0 < result["screening_epsilon_spent"] <= 8.01
    assert Verdict.load("out/verdict.json").delta == 1e-6


@pytest.mark.parametrize(
    "attack",
    [
        *("none", "label-flip", "random-flip", "targeted-flip", "backdoor"),
        *("clean-label-backdoor", "label-flip+backdoor"),
    ],
)
def test_attacks(attack):
    result = simulate(Settings(**TINY | {"samples": 80}, attack=attack, defense="median"))
    assert result.measures["poisoned_kept"] == (attack != "none")
    assert (result.measures["poisoned_weight"] > 0) == (attack != "none")


@pytest.mark.parametrize(
    "defense",
    [
        *("neural", "paper", "oracle", "none", "krum", "multi-krum", "geometric-median"),
        *("iterative-filtering", "lfighter", "sce", "median", "trimmed-mean"),
    ],
)
def test_defences(defense):
    screens = defense in ("neural", "paper")
    options = {"steps": 1} if screens else {}
    measures = simulate(Settings(**TINY, defense=defense, defense_options=options)).measures
    assert (measures["screening_rounds"] > 0) == screens
    assert measures["training_bytes"] > 0
    if not screens:
        assert measures["poisoned_kept"] == (defense != "oracle")


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Enlarged digits in the layout of each real data set, so that none is downloaded."""
    root = tmp_path_factory.mktemp("data")
    x, y = (part[:120] for part in digits())
    large = np.kron(255 * x, np.ones((4, 4))).astype(np.uint8)
    for name in ("MNIST", "FashionMNIST", "QMNIST"):
        (root / name / "raw").mkdir(parents=True)
    for name in (
        "MNIST/raw/train",
        "MNIST/raw/t10k",
        "FashionMNIST/raw/train",
        "FashionMNIST/raw/t10k",
    ):
        images = struct.pack(">4i", 2051, len(y), 28, 28) + large[:, 2:30, 2:30].tobytes()
        labels = struct.pack(">2i", 2049, len(y)) + y.astype(np.uint8).tobytes()
        (root / f"{name}-images-idx3-ubyte").write_bytes(images)
        (root / f"{name}-labels-idx1-ubyte").write_bytes(labels)
    rows = np.zeros((len(y), 8), ">i4")
    rows[:, 0], rows[:, 2] = y, np.arange(len(y)) % 5
    writers = struct.pack(">3i", 3074, len(y), 8) + rows.tobytes()
    (root / "QMNIST/raw/qmnist-train-labels-idx2-int").write_bytes(writers)
    for number, (image, label) in enumerate(zip(large, y, strict=True)):
        folder = root / "cifar10" / ("train" if number < 60 else "test") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGB").save(folder / f"{number}.png")
    return root


@pytest.mark.parametrize(
    ("dataset", "model"),
    [
        ("digits-table", "mlp"),
        ("mnist", "cnn"),
        ("fashion-mnist", "mlp"),
        ("writers", "mlp"),
        ("cifar10", "vgg13"),
    ],
)
def test_data_sets_and_models(data_dir, dataset, model):
    sizes = {"clients": 5, "samples": 8, "rounds": 1, "width": 16}
    result = run("--data-dir", data_dir, **sizes, dataset=dataset, model=model, defense="median")
    assert result["training_bytes"] > 0
    arrays = torch.load("out/model.pt", weights_only=True)
    kernels = [v for key, v in arrays.items() if key.endswith("weight") and v.ndim == 4]
    assert len(kernels) == {"mlp": 0, "cnn": 2, "vgg13": 10}[model]


def test_your_own_parts(tmp_path):
    parts.calls.clear()
    settings = Settings(
        dataset="release.parts:five_digits",
        attack="release.parts:shift",
        model="release.federation:softmax_regression",
        defense="release.parts:with_momentum",
        defense_options={"momentum": 0.5},
        alpha=0.25,
        clients=10,
        rounds=5,
    )
    result = simulate(settings, Runtime(data_dir=tmp_path / "mine", engine="local", device="cpu"))
    assert set(parts.calls) == {"mine", "poison", (0.5, 0.25)}
    assert result.measures["test_accuracy"] > 0.4


def test_a_mistyped_setting_is_refused():
    with pytest.raises(SettingsError):
        Settings(poison_rat=0.5)


def test_bounds():
    assert lower_bound(alpha=0.2, samples=25) == pytest.approx(0.25 / (2 * 5))
    assert lower_bound(alpha=0.2, samples=2500, gamma=1) > lower_bound(alpha=0.2, samples=2500)
    sizes = {"clients": 100, "dimension": 10, "failure": 0.05}
    rate = upper_rate(samples=30, **sizes)
    assert 0 < upper_rate(samples=300, **sizes) < rate < upper_rate(samples=30, gamma=1, **sizes)


def test_a_local_grid_gives_each_node_its_config_and_state():
    app = ClientApp()

    @app.query()
    def query(message, context):
        if context.node_config["name"] == "c":
            raise ValueError("no data today")
        memory = context.state.setdefault("memory", ConfigRecord({"calls": 0}))
        memory["calls"] += 1
        seen = ConfigRecord({**context.node_config, **context.run_config, **memory})
        return Message(RecordDict({"seen": seen}), reply_to=message)

    configs = [{"name": name} for name in "abc"]
    with LocalGrid(app, num_nodes=3, node_configs=configs, run_config={"lr": 0.1}) as grid:
        for _ in range(2):
            messages = [Message(RecordDict(), node, "query") for node in grid.node_ids]
            _, second, third = grid.send_and_receive(messages)
    expected = {"partition-id": 1, "num-partitions": 3, "name": "b", "lr": 0.1, "calls": 2}
    assert dict(second.content["seen"]).items() >= expected.items()
    assert third.error.code == 2


COMPARISON = """
title = "Every key"
seeds = [1, 2]
defenses = ["linear", "bucketed"]
x = "epochs"

[settings]
clients = 10
samples = 60
rounds = 1
depth = 0
fraction = 1.0

[grid]
epsilon = [100]

[variants]
bucketed = { defense = "krum", bucket_size = 2 }
"""


def test_a_sweep_writes_its_tables():
    Path("keys.toml").write_text(COMPARISON)
    flags = ["--engine", "local", "--device", "cpu", "--data-dir", "unused"]
    assert command("sweep", "keys.toml", *flags) == 0
    folder = Path("runs/keys")
    written = {path.name for path in folder.iterdir()}
    assert written >= {"results.csv", "summary.csv", "wilcoxon.csv", "figure.png", "report.html"}
    assert Path("runs/work").is_dir()
    results = pd.read_csv(folder / "results.csv")
    assert set(results.columns) >= MEASURES
    runs = set(zip(results["defense"], results["bucket_size"], results["seed"], strict=True))
    defences = [("linear", 1), ("krum", 2), ("oracle", 1)]
    assert runs >= {(*defence, seed) for defence in defences for seed in (1, 2)}


def test_quick_sweeps_of_the_other_kinds():
    kinds = ["separation", "spaces"]
    for kind in kinds:
        Path(f"{kind}.toml").write_text(f'kind = "{kind}"\n[settings]\nclients = 40\n')
    assert command("sweep", *(f"{kind}.toml" for kind in kinds), "--quick", "--out", "out") == 0
    for kind in kinds:
        [folder] = Path("out").glob(f"{kind}*")
        assert 0 < pd.read_csv(folder / "clients.csv")["client"].nunique() < 40
        assert (folder / "figure.png").exists()


@pytest.mark.parametrize("name", ["simulate", "sweep"])
def test_help_lists_the_flags_of_ray(name, capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert command(name, "--help") == 0
    shown = re.sub(r"\x1b\[[\d;]*m", "", capfd.readouterr().out)
    assert all(f"--ray-{flag}" in shown for flag in ("address", "cpus", "gpus", "actors"))
