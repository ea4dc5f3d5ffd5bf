"""The scoreboard counts what it says, resumes, and agrees with the docs."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.__main__ import main
from benchmarks.draws import Run
from benchmarks.federations.site import Site
from benchmarks.registry import FEDERATIONS, HELD_OUT
from benchmarks.scoreboard import command, measures, pages, results, signal, tables
from benchmarks.scoreboard.plan import FIRST_SEED, ON_REQUEST, PARTS, PUBLISHED_SEED
from benchmarks.scoreboard.screening import Fate, counts, screen
from flwr_robust import ClientVerdict


def fate(wrong, status="trusted", code="ordinary", detectable=0.3, dropped=0):
    """A site of ten records, whose first are the wrong and the dropped ones."""
    poison = np.arange(10) < wrong
    said = ClientVerdict(id="1", status=status, code=code, detectable=detectable, reason="")
    site = Site(np.zeros((10, 1)), np.zeros(10), poison, poison)
    return Fate(site, said, (np.arange(10) >= dropped) & said.trusted)


@pytest.mark.parametrize(
    ("case", "assured"),
    [
        (fate(3), True),
        (fate(2), False),
        (fate(9, "removed"), False),
        (fate(9, code="review"), False),
        (fate(9, code="unjudged", detectable=None), False),
        (fate(4, code="cleaned", dropped=3), False),
        (fate(6, code="cleaned", dropped=3), True),
    ],
)
def test_an_assurance_is_false_if_a_passed_site_trains_on_its_detectable_share(case, assured):
    assert case.falsely_assured == assured


def test_a_draws_counts():
    honest = [fate(0), fate(0, dropped=1), fate(0, "unscreened", "failed")]
    attackers = [fate(5, code="review"), fate(4, "removed"), fate(2, dropped=3), fate(3)]
    assert counts(honest + attackers) == {
        "sites": 7,
        "attackers": 4,
        "honest_sites_lost": 1,
        "honest_records": 30,
        "honest_records_lost": 11,
        "false_assurances": 1,
        "poison": 14,
        "poison_kept": 8,
        "attackers_good": 26,
        "attackers_good_lost": 7,
        "attackers_passed": 2,
        "trigger_reach": None,
        "undecided": 1,
        "detectable": 0.3,
        "lost_as": "failed",
    }


def test_federations_weigh_equally_whatever_their_sizes_and_draws():
    draws = {"federation": [*"aab"], "poison": [1000, 10, 10], "poison_kept": [0, 10, 0]}
    assert measures.poison_kept(pd.DataFrame(draws)) == "25%"


def test_a_share_is_never_rounded_to_all_or_nothing():
    shown = map(measures.percent, [0, 0.0001, 0.034, 0.5, 0.9999, 1])
    assert [*shown] == ["0%", "<0.1%", "3.4%", "50%", "99.9%", "100%"]


def test_a_cell_counts_only_the_draws_of_its_rows():
    rows = PARTS["sites"][1:3]
    keys = {"federation": [row.federation.name for row in rows], "run": [row.name for row in rows]}
    draws = pd.DataFrame(keys | {"poison": [10, 10], "poison_kept": [10, 2]})
    assert [tables.cell(measures.poison_kept, draws, [row]) for row in rows] == ["100%", "20%"]


def test_the_records_that_do_not_train_are_the_quarantine():
    banks = FEDERATIONS["small-banks"]
    sites = banks.draw(Run(), 0)
    sites[3].x[[5, 70], 0] = np.inf
    fates = screen(banks, sites, 0, cleaning=True)
    assert [(~f.trains).sum() for f in fates] == [f.verdict.dropped for f in fates]
    assert not fates[3].trains[[5, 70]].any()


def test_signal_is_told_from_noise():
    banks = FEDERATIONS["small-banks"]

    def shuffled(rng):
        return [site._replace(y=rng.permutation(site.y)) for site in banks.sites(rng)]

    assert signal.skill(banks, 0)[1] > 0.85
    assert signal.skill(replace(banks, sites=shuffled), 0)[1] < 0.6


def test_the_command_saves_each_draw_and_resumes(tmp_path, monkeypatch, capsys):
    words = ["scoreboard", "--only", "banks", "--runs", "none", "--out", str(tmp_path / "raw.csv")]
    main([*words, "--draws", "1"])
    seeds, measure = [], command.measure
    monkeypatch.setattr(command, "measure", lambda r, seed: seeds.append(seed) or measure(r, seed))
    main([*words, "--draws", "2"])
    assert seeds == [1]
    assert results.read(tmp_path / "raw.csv")["seed"].tolist() == [0, 1]
    assert "of 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--only gusto", "No row matches"),
        (f"--first-seed {PUBLISHED_SEED}", "are for --publish"),
        ("--publish 9.9.9 --quick", "Published draws are fixed"),
        ("--publish next", "takes a version"),
    ],
)
def test_held_out_sets_and_published_seeds_are_only_for_publishing(words, error):
    with pytest.raises(SystemExit, match=error):
        main(["scoreboard", *words.split()])


def test_pythonpath_chooses_the_package_even_in_this_checkout(tmp_path):
    (tmp_path / "flwr_robust.py").write_text("raise SystemExit('the other checkout')")
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "tables", "--help"],
        cwd=pages.ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stderr.strip() == "the other checkout"


def test_the_latest_release_has_every_planned_draw():
    latest = results.published()
    planned = {
        (row.federation.name, row.name, FIRST_SEED + draw)
        for part in PARTS.keys() - ON_REQUEST
        for row in PARTS[part]
        for draw in range(row.draws)
    }
    assert planned <= {*latest[results.KEY].itertuples(index=False, name=None)}


def test_the_docs_tables_are_those_of_the_raw_results():
    places = pages.generated(results.published())
    for page in (path.read_text("utf-8") for path in pages.PAGES):
        assert "<!-- scoreboard:" in page
        assert page == pages.refreshed(page, places), "run `python -m benchmarks tables`"


def test_the_readmes_headline_rests_on_the_held_out_sets_alone():
    latest = results.published()
    held_out = latest["federation"].isin([federation.name for federation in HELD_OUT])

    def headline(spoilt):
        draws = latest.assign(honest_sites_lost=spoilt.astype(int))
        return pages._headline(draws)

    assert re.search(r"lose a site +\| +0 of", headline(~held_out))
    assert re.search(r"lose a site +\| +(\d+) of \1 ", headline(held_out))


@pytest.mark.skipif("FLWR_ROBUST_DATA" not in os.environ, reason="needs real data")
def test_honest_sites_that_hold_much_of_a_swollen_class_are_kept():
    federation = FEDERATIONS["mnist-250x30-gamma1"]
    fates = screen(federation, federation.draw(Run("backdoor", 0.3), 3000), 3000)
    assert all(fate.verdict.trusted for fate in fates if not fate.site.attacks)
    assert not any(fate.passed for fate in fates if fate.site.attacks)
