"""The files that the release wrote still open and resume."""

import csv

import numpy as np
import pytest
import torch
from release import parts
from release.federation import (
    LINEAR,
    NODES,
    PAPER,
    POISONED,
    PRIVATE,
    SCHEMA,
    Federation,
    command,
    read_json,
    shards,
    site,
    softmax_regression,
    untrusted,
    weights,
)

from flwr_robust import ClientVerdict, SettingsError, Verdict
from flwr_robust.harness import Settings

HONEST = sorted(set(range(NODES)) - POISONED)
FINISHED = pytest.mark.parametrize(
    ("api", "folder", "options"),
    [("message", "message-linear", LINEAR), ("legacy", "legacy-private", PRIVATE)],
    ids=["message-linear", "legacy-private"],
)


def decisions(verdict):
    return {c.id: (c.name, c.status, c.score, c.reason) for c in verdict.clients}


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {(row["label"], row["seed"]): row for row in csv.DictReader(file)}


def test_a_verdict_opens_with_every_field(saved):
    stored, verdict = read_json(saved / "verdict.json"), Verdict.load(saved / "verdict.json")

    def same(value, written):
        return (list(value) if isinstance(written, list) else value) == written

    for key in stored.keys() - {"version", "clients"}:
        assert same(getattr(verdict, key), stored[key]), key
    for client, written in zip(verdict.clients, stored["clients"], strict=True):
        assert isinstance(client, ClientVerdict)
        for key, value in written.items():
            assert same(getattr(client, key), value), key
    verdict.save(saved / "again.json")
    assert decisions(Verdict.load(saved / "again.json")) == decisions(verdict)


@pytest.mark.parametrize("form", [str, Verdict.load], ids=["file", "object"])
def test_a_verdict_is_reused_without_screening(saved, api, form):
    nodes = Federation(api)
    model, _ = nodes.run(nodes.screened(verdict=form(saved / "verdict.json")))
    assert not nodes.received["get_properties"]
    assert sorted(nodes.received["train"]) == HONEST
    assert model == pytest.approx(weights(Verdict.load(saved / "verdict.json")))


def test_nodes_that_a_reused_verdict_lacks_are_screened(saved):
    nodes = Federation(data=shards(NODES + 2, {*POISONED, 13}))
    verdict = nodes.screen(verdict=saved / "verdict.json")
    assert site(verdict, 12).trusted
    assert untrusted(verdict) == {*POISONED, 13}


@FINISHED
def test_a_checkpoint_resumes_with_its_verdict_and_model(saved, api, folder, options):
    before, nodes = Verdict.load(saved / folder / "verdict.json"), Federation(api)
    strategy = nodes.screened(checkpoint=saved / folder, **options)
    model, metrics = nodes.run(strategy, rounds=3)
    assert not nodes.received["get_properties"]
    assert sorted(nodes.received["train"]) == HONEST  # the third round alone
    assert decisions(strategy.verdict) == decisions(before)
    assert strategy.verdict.epsilon == pytest.approx(before.epsilon)
    assert model == pytest.approx(3 * weights(before))
    assert set(metrics) == ({1, 2, 3} if api == "message" else {3})


@FINISHED
def test_a_checkpoint_admits_a_late_node_and_resumes_again(saved, api, folder, options):
    before = Verdict.load(saved / folder / "verdict.json")
    data = shards(NODES + 2, {*POISONED, 13})
    nodes = Federation(api, data)
    strategy = nodes.screened(checkpoint=saved / folder, **options)
    nodes.run(strategy, rounds=3)
    after = strategy.verdict
    assert untrusted(after) == {*POISONED, 13}
    assert site(after, 13).status == "removed"
    assert sorted(nodes.received["train"]) == [*HONEST, 12]

    nodes = Federation(api, data)
    model, _ = nodes.run(nodes.screened(checkpoint=saved / folder, **options), rounds=4)
    assert not nodes.received["get_properties"]
    assert model == pytest.approx(2 * weights(before) + 2 * weights(after))


def test_a_checkpoint_refuses_another_method(saved):
    with pytest.raises(SettingsError):
        Federation().screen(checkpoint=saved / "message-linear", method="paper", **LINEAR)


def test_an_interrupted_screening_goes_on_from_its_step(saved):
    fresh = Federation(discriminator=softmax_regression)
    fresh.screen(**PAPER)
    nodes = Federation("legacy", discriminator=softmax_regression)
    strategy = nodes.screened(checkpoint=saved / "legacy-paper-interrupted", **PAPER)
    model, _ = nodes.run(strategy)
    spared = len(fresh.received["get_properties"]) - len(nodes.received["get_properties"])
    assert spared >= 5 * NODES  # ten steps were done
    assert untrusted(strategy.verdict) >= POISONED
    assert model == pytest.approx(weights(strategy.verdict))


@pytest.mark.parametrize(("budget", "affordable"), [(10, False), (20, True)])
def test_a_ledger_remembers_what_was_spent(saved, budget, affordable):
    """It holds one screening at epsilon 8, and two cost about 12.3."""
    ledger = saved / "ledger.json"
    spent = read_json(ledger)["cost"]
    config = {"screen-epsilon": budget, "screen-delta": 1e-5, "screen-ledger": str(ledger)}
    verdict = Federation(configs={5: config}).screen(screen_epsilon=8, schema=SCHEMA)
    assert (site(verdict, 5).status != "unscreened") == affordable
    if affordable:
        assert spent < read_json(ledger)["cost"] <= 2.001 * spent
    else:
        assert read_json(ledger)["cost"] == spent


@pytest.mark.parametrize(
    ("path", "word"),
    [
        ("verdict.json", "site-11"),
        ("message-linear", "site-11"),
        ("legacy-private", "site-11"),
        ("run", "oracle"),
        ("sweep", "oracle"),
    ],
)
def test_a_report_is_made_from_what_was_saved(saved, tmp_path, path, word):
    assert command("report", saved / path, "--out", tmp_path / "page.html") == 0
    assert word in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_run_can_be_repeated_from_its_settings(saved, tmp_path):
    old = read_json(saved / "run" / "result.json")
    settings = Settings(**old["settings"])
    sizes = {key: getattr(settings, key) for key in ("clients", "samples", "rounds", "depth")}
    assert command("simulate", *(f"--{key}={value}" for key, value in sizes.items())) == 0

    latest = tmp_path / "runs" / "latest"
    new = read_json(latest / "result.json")
    assert new.keys() >= old.keys()
    assert new["settings"].keys() >= old["settings"].keys()
    assert new["compared"].keys() >= old["compared"].keys()
    assert new["poisoned_clients"] == old["poisoned_clients"]
    assert (latest / "report.html").exists()
    shapes = []
    for folder in (saved / "run", latest):
        clients = Verdict.load(folder / "verdict.json").clients
        assert {c.name for c in clients if not c.trusted} == set(old["poisoned_clients"])
        model = torch.load(folder / "model.pt", weights_only=True)
        shapes.append({key: value.shape for key, value in model.items()})
    assert shapes[0] == shapes[1]


def test_a_sweep_resumes_without_repeating_a_run(saved):
    config, folder = saved / "sweep.toml", saved / "sweep"
    before = rows(folder / "results.csv")
    (folder / "results.csv").unlink()
    parts.calls.clear()
    assert command("sweep", config, "--out", folder) == 0
    assert not parts.calls
    assert rows(folder / "results.csv").keys() == before.keys()

    config.write_text(config.read_text().replace("seeds = [1]", "seeds = [1, 2]"))
    assert command("sweep", config, "--out", folder) == 0
    after = rows(folder / "results.csv")
    assert parts.calls
    assert after.keys() >= {(label, seed) for label, _ in before for seed in "12"}
    for key, row in before.items():
        assert after[key].keys() >= row.keys()
        for measure in ("test_accuracy", "attack_accuracy", "poisoned_kept", "screening_bytes"):
            assert np.isclose(float(after[key][measure]), float(row[measure]))
