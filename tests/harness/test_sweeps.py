"""Sweeps: configs, sharing, resuming and what they write."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from flwr_robust.errors import SettingsError
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.launch import simulate
from flwr_robust.harness.samples import Dataset
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import Screening, Simulation, given_verdict
from flwr_robust.harness.sweeps import tables
from flwr_robust.harness.sweeps.experiment import Experiment
from flwr_robust.harness.sweeps.outputs import run_experiment
from flwr_robust.harness.sweeps.runner import run_sweep, trusted_data_digest
from flwr_robust.harness.traffic import Traffic

CONFIGS = sorted((Path(__file__).parents[2] / "simulations/experiments").glob("*.toml"))
SMALL = {"clients": 20, "rounds": 2, "width": 16}


@pytest.fixture
def calls(monkeypatch):
    """Counts each defence's screenings and trainings."""
    counts = Counter()

    def count(stage):
        original = getattr(Simulation, stage)

        def counted(self, *args):
            counts[stage, self.settings.defense] += 1
            return original(self, *args)

        monkeypatch.setattr(Simulation, stage, counted)

    count("screen")
    count("train")
    return counts


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_config_runs_at_a_tiny_size(config, tmp_path):
    experiment = Experiment.load(config).shrunk()
    table, *_, figure = run_experiment(experiment, tmp_path, Runtime(), work=tmp_path)
    rows = pd.read_csv(table)
    if experiment.kind == "comparison":
        assert rows["label"].tolist() == experiment.labels
        assert rows["test_accuracy"].between(0, 1).all()
    else:
        assert rows.groupby("poisoned")["client"].nunique().tolist() == [8, 2]
        assert rows["y"].std() > 0
    assert Image.open(figure).width > 500


def test_runs_share_verdicts_and_models_without_changing_results(tmp_path, calls):
    plans = [
        Settings(**SMALL | {"rounds": rounds}, samples=60, attack=attack, defense=defense)
        for rounds in (2, 3)
        for attack in ("label-flip", "backdoor")
        for defense in ("oracle", "linear", "none")
    ]
    measures = run_sweep(plans, tmp_path, Runtime())
    assert calls["screen", "linear"] == 2
    assert [calls["train", name] for name in ("oracle", "linear", "none")] == [2, 0, 4]
    assert measures[-2] == simulate(plans[-2]).measures


def test_stored_work_on_texts_is_found_by_their_words_and_not_their_addresses():
    settings = Settings(clients=3, samples=2, attack="none", defense="none")

    def digest(texts):
        labels = np.arange(6) % 2
        federation = Federation(settings, Dataset(texts, labels, texts, labels))
        verdict = given_verdict(settings, federation, range(3))
        return trusted_data_digest(federation, Screening(verdict, Traffic()))

    first, same, other = (np.array([f"{w} {n}" for n in range(6)], object) for w in "aab")
    assert digest(first) == digest(same) != digest(other)


def test_one_command_runs_several_configs_and_they_share_their_work(tmp_path, calls, run):
    configs = [tmp_path / f"{attack}.toml" for attack in ("label-flip", "backdoor")]
    for config in configs:
        config.write_text(f"settings = {{attack = '{config.stem}', clients = 20, rounds = 2}}")
    assert run("sweep", *configs, "--out", tmp_path / "out")[0] == 0
    for config in configs:
        [row] = pd.read_csv(tmp_path / "out" / config.stem / "results.csv").itertuples()
        assert row.attack == config.stem
    assert calls["train", "oracle"] == 1
    assert "same name" in run("sweep", configs[0], configs[0])[0]


def test_an_interrupted_sweep_neither_loses_nor_repeats_a_run(tmp_path, calls):
    plans = [Settings(**SMALL, defense="none", seed=seed) for seed in range(4)]

    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sweep(plans, tmp_path / "resumed", Runtime(), progress=interrupt)
    resumed = run_sweep(plans, tmp_path / "resumed", Runtime())
    assert calls["train", "none"] == 4
    assert resumed == run_sweep(plans, tmp_path / "whole", Runtime())


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("seed = [1]", "Did you mean 'seeds'"),
        ("[grid]\npoison_rat = [1]", "Did you mean 'poison_rate'"),
        ("[settings]\ndefense = 'krum'", "`defenses`"),
        ("[grid]\nsamples = 5", "list"),
        ("[grid]\nsamples = [5, 5]", "none twice"),
        ("[grid]\nalpha = [0.1, 0.4]", "below 1/3"),
        ("[variants]\nkrum = {alpha = 0.1}", "unused"),
        ("defenses = ['paper']\n[variants.paper]\ndefense_options = {step = 1}", "'steps'"),
        ("defenses = ['krumm']", "Did you mean 'krum'"),
        ("[grid", "TOML"),
    ],
)
def test_a_mistake_in_a_config_is_found_before_any_run(text, remedy, tmp_path, calls):
    (config := tmp_path / "config.toml").write_text(text)
    with pytest.raises(SettingsError, match=remedy):
        run_experiment(Experiment.load(config), tmp_path, Runtime(), work=tmp_path)
    assert not calls


def test_tables_pair_seeds_and_keep_labels_as_text(tmp_path):
    results = pd.DataFrame(
        {"label": label, "seed": seed, "test_accuracy": seed / 10 + lead * (1 + seed)}
        for label, lead, seeds in (("linear", 0.001, range(5)), ("=krum", 0, range(4, -1, -1)))
        for seed in seeds
    ).assign(attack_accuracy=0.0)
    tests = tables.wilcoxon_table(results, [], ["linear"]).set_index("measure")
    assert tests["p_value"].to_dict() == {"test_accuracy": 1 / 32, "attack_accuracy": 1}
    summary = tables.summary_table(results, [], ["test_accuracy"])
    assert summary["standard_error"].iloc[1] == pytest.approx((0.025 / 5) ** 0.5)
    assert "'=krum" in tables.write_csv(summary, tmp_path / "summary.csv").read_text()
