import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from support.nodes import digits, shards
from support.own_data import table, write_arrays
from support.verdicts import HONEST, client, verdict

from flwr_robust import Verdict
from flwr_robust.offline.evidence import Evidence, recover_trigger


def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def screen(run, data, out, *more):
    assert run("screen", data, "--clean", "--out", out, *more)[0] == 0
    return read(out / "report.html")


def test_a_table_s_suspects_are_named_by_row_and_line(run, tmp_path):
    name = "../<b>Zürich"
    frames = [table(n, samples=150).assign(site=site) for n, site in enumerate([*"abcde", name])]
    frames[-1].loc[0, "label"] = None  # left out, but counted
    wrong = list(range(3, 120, 3))
    frames[-1].loc[wrong, "label"] = "bee"
    pd.concat(frames).to_csv(tmp_path / "all.csv", index=False)
    page = screen(run, tmp_path / "all.csv", tmp_path / "out", "--client-column", "site")

    [path] = (tmp_path / "out" / "suspects").glob("*.csv")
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

    for source in tmp_path / "out", tmp_path / "out" / "verdict.json":
        assert run("report", source)[0] == 0
        again = read(tmp_path / "out" / "report.html")
        assert again.select("#suspects, #notes") == page.select("#suspects, #notes")
    assert "without a label" in again.select_one("#notes").text
    assert run("report", source, "--out", tmp_path / "to share.html")[0] == 0
    assert not read(tmp_path / "to share.html").select("#suspects, #notes")


def test_the_report_shows_images_and_their_trigger_and_a_rerun_renews_the_lists(run, tmp_path):
    (data := tmp_path / "data").mkdir()
    for number, (x, y) in enumerate(shards(8, poisoned=(), size=200)):
        stamped = np.arange(200) < 30 * (number == 0)
        x = np.where(stamped[:, None, None] & (np.arange(8) == 0), 1, x)
        np.savez(data / f"c{number}.npz", x=x, y=np.where(stamped, 3, y))
    page = screen(run, data, out := tmp_path / "out")
    assert set(pd.read_csv(out / "suspects" / "c0.csv")["row"]) >= set(range(30))
    assert len(page.select("#suspects img")) == 12
    assert [each.text for each in page.select("#triggers .name, .triggers q")] == ["c0", "3"]
    assert run("report", out)[0] == 0
    assert read(out / "report.html").select("img") == page.select("img")

    (out / "suspects" / "mine.csv").write_text("my,notes")
    (data / "c0.npz").unlink()
    assert not screen(run, data, out).select("#suspects")
    assert [path.name for path in (out / "suspects").iterdir()] == ["mine.csv"]
    assert not (out / "evidence.json").exists()


def test_a_removed_sites_records_are_on_its_own_page_and_not_in_the_report(run, tmp_path):
    frames = [table(n, samples=150).assign(site=site) for n, site in enumerate("abcdef")]
    frames[-1].loc[:99, "label"] = "bee"
    pd.concat(frames).to_csv(tmp_path / "all.csv", index=False)
    out = tmp_path / "out"
    assert run("screen", tmp_path / "all.csv", "--client-column", "site", "--out", out)[0] == 0
    assert not read(out / "report.html").select("#suspects")
    assert "No node took part" in read(out / "report.html").select_one("#sent").text

    assert run("report", out, "--client", "f")[0] == 0
    page = read(out / read(out / "notice-f.html").select_one("#records pre").text)
    lines = {int(each.text.split()[-1]) for each in page.select("tbody th")}
    wrong = np.flatnonzero(frames[-1].label != table(5, samples=150).label)
    assert len(lines ^ set(752 + wrong)) <= 5


def test_another_verdicts_page_does_not_replace_a_folders_report(run, tmp_path):
    for name in "verdict.json", "march.json":
        verdict(*HONEST).save(tmp_path / name)
    assert run("report", tmp_path / "march.json") == (0, f"Saved {tmp_path}/report-march.html\n")


@pytest.mark.parametrize("section", ["suspects", "notes"])
def test_a_page_that_holds_the_only_copy_of_its_samples_is_not_replaced(run, tmp_path, section):
    """Release 0.2.0 wrote no evidence.json."""
    verdict(client("a", 0.1, id="a")).save(tmp_path / "verdict.json")
    (tmp_path / "report.html").write_text(old := f'<section id="{section}">...</section>')
    for source in tmp_path, tmp_path / "verdict.json":
        assert run("report", source) == (0, f"Saved {tmp_path}/report-verdict.html\n")
    assert (tmp_path / "report.html").read_text() == old
    assert read(tmp_path / "report-verdict.html").select("#clients")


def test_damaged_evidence_is_named_and_that_of_another_screening_is_not_shown(run, tmp_path):
    verdict(client("a", 0.1, id="a")).save(tmp_path / "verdict.json")
    Evidence(notes=["Stale."], counts={"a": 9}, exhibits={}, triggers={}).save(tmp_path)
    assert run("report", tmp_path)[0] == 0
    assert not read(tmp_path / "report.html").select("#suspects, #notes")
    (tmp_path / "evidence.json").write_text("{")
    assert "run `screen` again, or delete it" in run("report", tmp_path)[0]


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
