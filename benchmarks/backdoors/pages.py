"""The tables, figure and summary of the raw results. What has not been measured stays blank."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.ticker import PercentFormatter

from benchmarks.backdoors.plan import ARMS, COMPARED, PARTS, SWEEPS
from benchmarks.backdoors.results import SHARES
from benchmarks.markdown import table
from benchmarks.scoreboard.measures import percent
from benchmarks.scoreboard.plan import PUBLISHED_SEED, Row
from flwr_robust.harness.sweeps.figures import panels

GAIN = 0.2
"""A backdoor works if its success is this much above that on a model trained with no poison."""
_STYLES: dict[str, dict[str, Any]] = {
    "none": {"color": "grey", "linestyle": ":", "marker": "x"},
    "flame": {"color": "C0", "marker": "s"},
    "median": {"color": "C2", "marker": "^"},
    "cleaning": {"color": "C3", "marker": "o", "linewidth": 2.5, "zorder": 3},
}


def tables(results: pd.DataFrame) -> dict[str, str]:
    """Each place's table."""
    return {
        "backdoor rates": _compared(results, "rates", [*_STYLES], judged=True),
        "backdoors of art": _compared(results, "art", COMPARED["art"], judged=True),
        "subtle backdoors": _compared(results, "subtle", COMPARED["subtle"], judged=True),
        "cleaning or removal": _compared(results, "cleaning", COMPARED["cleaning"], judged=False),
        "noisy table": _noisy(results),
    }


def passing_and_working(results: pd.DataFrame) -> str:
    """For each sweep, the range of rates at which, in any draw, poison trains and then works."""
    phrases = []
    for name, rows in SWEEPS.items():
        draws = {row.run.rate: _draws(results, row, "cleaning") for row in rows}
        rates = [
            rate
            for rate, own in draws.items()
            if ((own["poison_kept"] > 0) & (own["gain"] >= GAIN)).any()
        ]
        if any(draws[row.run.rate]["gain"].count() < row.draws for row in rows):
            found = "not yet measured"
        elif rates:
            found = "at " + " to ".join(_rate(rate) for rate in sorted({rates[0], rates[-1]}))
        else:
            found = "at no rate tried"
        phrases.append(f"{name}, {found}")
    return "; ".join(phrases)


def plot(results: pd.DataFrame, path: Path) -> None:
    title = "A backdoor's success against its poison rate, with a fifth of the sites attacking"
    with panels(path, title, 1, len(SWEEPS)) as (axes,):
        for panel, (name, rows) in zip(axes, SWEEPS.items(), strict=True):
            for arm, style in _STYLES.items():
                success = [_draws(results, row, arm)["success"].mean() for row in rows]
                panel.plot(success, label=ARMS[arm], markersize=4, **style)
            enough = _draws(results, rows[0], "unpoisoned")["success"].mean() + GAIN
            panel.axhspan(enough, 1, color="0.94", zorder=0, label="It works")
            panel.set_xticks(range(len(rows)), [_rate(row.run.rate) for row in rows])
            panel.set(title=name[0].upper() + name[1:], xlabel="Poison rate", ylim=(0, 1))
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        axes[0].set_ylabel("Success")


def _draws(results: pd.DataFrame, row: Row, arm: str) -> pd.DataFrame:
    """One arm's shares by seed, and the `gain` in success over training with no poison."""
    wanted = [row.federation.name, row.run.attack, row.run.rate]
    own = results[(results[["federation", "attack", "rate"]] == wanted).all(axis=1)]
    own = own[own["seed"] < PUBLISHED_SEED + row.draws].set_index("seed")
    chosen, unpoisoned = (own[own["arm"] == a][SHARES].astype(float) for a in (arm, "unpoisoned"))
    gain = chosen["success"] - unpoisoned["success"].reindex(chosen.index)
    return chosen.assign(gain=gain.round(4))


def _compared(results: pd.DataFrame, part: str, arms: Sequence[str], *, judged: bool) -> str:
    """With `judged`, a pair is bold if the backdoor works in any draw."""

    def pair(draws: pd.DataFrame) -> str:
        text = "/".join(f"{100 * share:.1f}" for share in draws[["accuracy", "success"]].mean())
        works = judged and (draws["gain"] >= GAIN).any()
        return "" if draws.empty else f"**{text}**" if works else text

    lines, last = [], None
    for row in PARTS[part]:
        name, ours = row.federation.name, _draws(results, row, "cleaning").mean()
        pairs = [pair(_draws(results, row, arm)) for arm in arms]
        fates = percent(ours["poison_kept"]), percent(ours["good_lost"])
        lines.append([name * (name != last), row.run.name, *pairs, *fates])
        last = name
    head = ["Federation", "Attack", *(ARMS[arm] for arm in arms), "Poison kept", "Good lost"]
    return table(head, lines, names=2)


def _noisy(results: pd.DataFrame) -> str:
    (row,) = PARTS["noisy"]
    columns = {
        "accuracy": "Accuracy",
        "poison_kept": "Poison kept",
        "good_lost": "Good lost",
        "positives": "Positives",
        "attackers_positives": "At the attackers",
        "called_positive": "Predicted positive",
    }
    lines = []
    for arm in COMPARED["noisy"]:
        means = _draws(results, row, arm)[[*columns]].mean()
        lines.append([ARMS[arm], *("" if pd.isna(mean) else f"{mean:.1%}" for mean in means)])
    return table(["Training", *columns.values()], lines)


def _rate(rate: float) -> str:
    return f"{100 * rate:g}%"
