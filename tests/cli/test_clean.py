import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from support.nodes import digits, shards
from support.own_data import table, write_arrays

from flwr_robust import Verdict
from flwr_robust.offline.evidence import recover_trigger


def screen(run, data, out, *more):
    assert run("screen", data, "--clean", "--out", out, *more)[0] == 0
    return BeautifulSoup((out / "report.html").read_text(), "html.parser")


def test_a_table_s_suspects_are_named_by_row_and_line(run, tmp_path):
    name = "../<b>Zürich"
    frames = [table(n, samples=150).assign(site=site) for n, site in enumerate([*"abcde", name])]
    frames[-1].loc[0, "label"] = None  # left out, but counted
    wrong = list(range(3, 120, 3))
    frames[-1].loc[wrong, "label"] = "bee"
    pd.concat(frames).to_csv(tmp_path / "all.csv", index=False)
    page = screen(run, tmp_path / "all.csv", tmp_path / "out", "--client-column", "site")

    [path] = (tmp_path / "out" / "suspects").iterdir()
    listed = pd.read_csv(path)
    assert path.name == "..%2F%3Cb%3EZürich.csv"
    assert set(wrong) <= set(listed["row"])
    assert len(listed) <= len(wrong) + 3
    assert listed["score"].is_monotonic_decreasing
    assert list(listed["origin"]) == [f"all.csv, line {752 + row}" for row in listed["row"]]
    assert (listed.loc[0, "label"], listed.loc[0, "likelier_label"]) == ("bee", "ant")
    verdict = Verdict.load(tmp_path / "out" / "verdict.json")
    assert {c.name: c.dropped for c in verdict.clients if c.dropped} == {name: len(listed)}
    assert "1 of 6 clients has data that look poisoned" in page.h1.text
    assert page.select_one("#suspects .name").text == name
    assert page.select_one("#suspects tbody th").text == listed.loc[0, "origin"]


def test_the_report_shows_images_and_their_trigger_and_a_rerun_renews_the_lists(run, tmp_path):
    (data := tmp_path / "data").mkdir()
    for client, (x, y) in enumerate(shards(8, poisoned=(), size=200)):
        stamped = np.arange(200) < 30 * (client == 0)
        x = np.where(stamped[:, None, None] & (np.arange(8) == 0), 1, x)
        np.savez(data / f"c{client}.npz", x=x, y=np.where(stamped, 3, y))
    page = screen(run, data, out := tmp_path / "out")
    assert set(pd.read_csv(out / "suspects" / "c0.csv")["row"]) >= set(range(30))
    assert len(page.select("#suspects img")) == 1 + 12
    assert page.select_one(".triggers q").text == "3"

    (out / "suspects" / "mine.csv").write_text("my,notes")
    (data / "c0.npz").unlink()
    assert not screen(run, data, out).select("#suspects")
    assert [path.name for path in (out / "suspects").iterdir()] == ["mine.csv"]


def test_a_faint_trigger_is_recovered_from_images_of_other_classes():
    x, _ = digits()
    trigger = np.random.default_rng(0).choice([-0.1, 0.1], (8, 8))
    found = recover_trigger(x[:100] + trigger, x[100:])
    assert np.corrcoef(found.ravel(), trigger.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("flags", [("--screen-epsilon", 8), ("--method", "neural")])
@pytest.mark.parametrize("command", ["screen", "simulate"])
def test_cleaning_is_refused_where_it_cannot_be_done(command, flags, run, tmp_path):
    if command == "simulate":
        flags = [str(flag).replace("method", "defense") for flag in flags]
    data = [write_arrays(tmp_path / "data")] * (command == "screen")
    assert "Drop --clean" in run(command, *data, "--clean", *flags, "--out", tmp_path)[0]


def test_a_simulation_measures_samples_beside_both_oracles(run, tmp_path):
    flags = "--clients 8 --samples 150 --poison-rate 0.2 --rounds 5 --clean"
    compared = "--compare oracle --compare sample-oracle"
    assert run("simulate", *flags.split(), *compared.split(), "--out", tmp_path)[0] == 0
    result = json.loads((tmp_path / "result.json").read_text())
    ours, by_client, by_sample = (
        (each["poisoned_samples_kept"], each["clean_samples_kept"])
        for each in (result, *result["compared"].values())
    )
    assert by_sample == (0, 1)
    assert by_client == (0, pytest.approx(6 / (6 + 2 * 0.8)))
    assert ours[0] < 0.1
    assert ours[1] > 0.97
