"""The scoreboard as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import pandas as pd

from benchmarks.markdown import table
from benchmarks.registry import DEVELOPMENT, HELD_OUT, SIMULATED
from benchmarks.scoreboard import measures as m
from benchmarks.scoreboard import results
from benchmarks.scoreboard.measures import Measure, under
from benchmarks.scoreboard.plan import PARTS, Row
from benchmarks.scoreboard.signal import with_signal

GROUPS = {
    title: [row for row in PARTS["sites"] if row.federation in federations]
    for title, federations in [
        ("Development", DEVELOPMENT),
        ("Held out", HELD_OUT),
        ("Simulated", SIMULATED),
    ]
}


def cell(measure: Measure, draws: pd.DataFrame, rows: Iterable[Row]) -> str:
    return measure(results.of(draws, rows))


def summary(draws: pd.DataFrame) -> str:
    def signal(measure: Measure) -> Measure:
        return lambda own: measure(own[own["federation"].isin(with_signal())])

    all_shifted, some_shifted, trigger = (under(m.poison_kept, run) for run in m.ATTACKS)
    lines: list[tuple[str, Measure]] = [
        ("Clean federations that lose a site", under(m.losing_a_site, m.CLEAN)),
        ("Honest records lost, with no attack", under(m.honest_lost, m.CLEAN)),
        ("Honest records lost, under attack", under(m.honest_lost, *m.ATTACKS)),
        ("False assurances", m.false_assurances),
        ("The same, for triggers", under(m.passing_within_reach, m.TRIGGER)),
        ("Poison kept, all labels shifted", all_shifted),
        ("The same, on sets with signal", signal(all_shifted)),
        ("Poison kept, 30% shifted", some_shifted),
        ("The same, on sets with signal", signal(some_shifted)),
        ("Poison kept, a trigger in 10%", trigger),
        ("Median `detectable`", m.median_detectable),
        ("Sites not judged or for review", m.undecided),
    ]
    body = [
        [name, *(cell(measure, draws, rows) for rows in GROUPS.values())] for name, measure in lines
    ]
    return table(["Measure", *GROUPS], body)


def by_federation(draws: pd.DataFrame, rows: Sequence[Row]) -> str:
    columns = {
        "Clean draws that lose a site": under(m.losing_a_site, m.CLEAN),
        "Honest lost": m.honest_lost,
        "False assurances": m.false_assurances,
        "Kept: all shifted": under(m.poison_kept, m.ALL_SHIFTED),
        "30% shifted": under(m.poison_kept, m.SOME_SHIFTED),
        "trigger": under(m.poison_kept, m.TRIGGER),
        "`detectable`": m.median_detectable,
        "Not judged": m.undecided,
    }
    body = [
        [name + " ●" * (name in with_signal()), *(cell(c, draws, own) for c in columns.values())]
        for name, own in _of_each_federation(rows)
    ]
    return table(["Federation", *columns], body)


def by_run(draws: pd.DataFrame, rows: Sequence[Row]) -> str:
    """A federation's runs share a line if their figures are equal."""
    columns = {"Honest lost": m.honest_lost, "Poison kept": m.poison_kept}
    suffix = " with cleaning" * all(row.run.cleaning for row in rows)
    if suffix:
        columns["Attackers' good records lost"] = m.attackers_good_lost
    body = []
    for name, own in _of_each_federation(rows):
        alike: dict[tuple[str, ...], list[str]] = {}
        for row in own:
            figures = tuple(cell(measure, draws, [row]) for measure in columns.values())
            alike.setdefault(figures, []).append(row.name.removesuffix(suffix))
        for line, (figures, runs) in enumerate(alike.items()):
            body.append(["" if line else name, "; ".join(runs), *figures])
    return table(["Federation", "Attacks", *columns], body, names=2)


def trust(draws: pd.DataFrame, rows: Sequence[Row]) -> str:
    mixed = [row for row in rows if row.probe == "then mislabelled"]
    twice = [row for row in rows if row.probe == "screened twice"]
    failed = m.count("probes_failed", "probed")
    lines: list[tuple[str, Measure, list[Row]]] = [
        ("Clean federations of random kinds and sizes that lose a site", m.losing_a_site, mixed),
        ("Their sites that train with 1 to 1.2 times `detectable` wrong", failed, mixed),
        ("Sites whose fate changes with the seed and the noise", failed, twice),
    ]
    return table(["Measure", "Count"], [[name, cell(of, draws, own)] for name, of, own in lines])


def of_part(part: str, draws: pd.DataFrame, rows: Sequence[Row]) -> str:
    return {"sites": by_federation, "trust": trust}.get(part, by_run)(draws, rows)


def overview(draws: pd.DataFrame, parts: Mapping[str, Sequence[Row]]) -> str:
    """The tables of one run of the command, with the summary last."""
    shown = [f"{part}\n\n{of_part(part, draws, rows)}" for part, rows in parts.items() if rows]
    if parts.get("sites"):
        shown.append(f"summary\n\n{summary(draws)}")
    return "\n\n".join([*shown, f"{len(draws)} draws took {draws['seconds'].sum():.0f} CPU s."])


def _of_each_federation(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    order = {name: i for i, name in enumerate(dict.fromkeys(r.federation.name for r in rows))}
    ranked = sorted(rows, key=lambda row: order[row.federation.name])
    return [(name, [*own]) for name, own in groupby(ranked, lambda row: row.federation.name)]
