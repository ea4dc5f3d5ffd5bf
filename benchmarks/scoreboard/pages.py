"""Write the tables of the published results into docs/results.md, docs/backdoors.md and README.md.

A page marks each place with `<!-- scoreboard: NAME -->` and `<!-- end -->`.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from benchmarks.backdoors import pages as backdoors
from benchmarks.backdoors.results import read as read_backdoors
from benchmarks.markdown import table
from benchmarks.scoreboard import measures as m
from benchmarks.scoreboard import results, tables
from benchmarks.scoreboard.plan import PARTS
from benchmarks.scoreboard.tables import GROUPS, cell
from flwr_robust.files import atomic_path

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs/results.md", ROOT / "docs/backdoors.md", ROOT / "README.md"
FIGURE = ROOT / "docs/images/backdoors.png"
_PLACE = re.compile(r"(<!-- scoreboard: ([\w -]+) -->).*?(<!-- end -->)", re.DOTALL)


def generated(latest: pd.DataFrame) -> dict[str, str]:
    """Each place's text."""
    blocks = {part: tables.of_part(part, latest, rows) for part, rows in PARTS.items()}
    blocks |= {name.lower(): tables.by_federation(latest, rows) for name, rows in GROUPS.items()}
    blocks |= {"summary": tables.summary(latest), "headline": _headline(latest)}
    trained = read_backdoors()
    blocks |= backdoors.tables(trained)
    real = [*GROUPS["Development"], *GROUPS["Held out"]]
    phrases = {
        "clean draws that lose a site": cell(m.under(m.losing_a_site, m.CLEAN), latest, real),
        "honest records lost": cell(m.under(m.honest_lost, m.CLEAN), latest, real),
        "most honest records lost": _worst(results.of(latest, real)),
        "draws": f"{len(latest)} draws on seeds {latest['seed'].min()} to {latest['seed'].max()}",
        "minutes": f"{latest['seconds'].sum() / 60:.0f}",
        "backdoors that pass and work": backdoors.passing_and_working(trained),
    }
    return {name: f"\n\n{block}\n\n" for name, block in blocks.items()} | phrases


def refreshed(page: str, places: Mapping[str, str]) -> str:
    return _PLACE.sub(lambda found: found[1] + places[found[2]] + found[3], page)


def _headline(latest: pd.DataFrame) -> str:
    """How often screening is wrong, on the held-out sets alone."""
    all_shifted, some_shifted, trigger = (m.under(m.poison_kept, run) for run in m.ATTACKS)
    measures = {
        "Clean federations that lose a site": m.under(m.losing_a_site, m.CLEAN),
        "Sites that train unjudged, or marked for review": m.undecided,
        "Poison that trains, if all of an attacker's labels are wrong": all_shifted,
        "The same, if 30% are wrong": some_shifted,
        "The same, if 10% of its records carry a trigger": trigger,
        "Attackers passed, with wrong labels that it said it would catch": m.false_assurances,
        "The same, with a trigger": m.under(m.passing_within_reach, m.TRIGGER),
    }
    lines = [[name, cell(each, latest, GROUPS["Held out"])] for name, each in measures.items()]
    return table(["How often it is wrong or unsure", "Held-out sets"], lines)


def _worst(draws: pd.DataFrame) -> str:
    clean = draws[draws["run"] == "none"]
    lost = clean["honest_records_lost"] / clean["honest_records"]
    return m.percent(lost.groupby(clean["federation"]).mean().max())


def main(_: argparse.Namespace) -> None:
    places = generated(results.published())
    for path in PAGES:
        text = refreshed(path.read_text("utf-8"), places)
        with atomic_path(path) as draft:
            draft.write_text(text, "utf-8")
        print(f"Wrote {path}")
    backdoors.plot(read_backdoors(), FIGURE)
    print(f"Wrote {FIGURE}")
