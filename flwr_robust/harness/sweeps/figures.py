"""Figures of a sweep: defences compared, attack loss beside its bounds, and clients as points."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flwr_robust.files import atomic_path

_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.dpi": 130,
    "legend.frameon": False,
    "legend.handlelength": 3.5,
    "text.parse_math": False,  # titles and labels are the user's text
}
_KNOWN_LINES: dict[str, dict[str, Any]] = {
    "linear": {"color": "#d62728", "marker": "o", "linewidth": 2.5, "zorder": 3},
    "oracle": {"color": "black", "linestyle": "--", "zorder": 4},
    "none": {"color": "grey", "linestyle": ":"},
}
_COLOURS = ("C0", "C1", "C2", "C4", "C5", "C6", "C8", "C9", "navy", "teal", "olive")
_MEASURES = ("attack_accuracy", "test_accuracy", "attack_loss")
_BOUNDS = {"lower_bound": "worst-case lower bound", "upper_rate": "upper rate, rescaled"}


@contextmanager
def panels(path: Path, title: str, rows: int, columns: int) -> Iterator[Any]:
    """Yield a 2-D array of axes, then add one legend for them all and save the figure."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(3.8 * columns + 2.2, 3.3 * rows + 0.3), layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False)
        yield axes
        entries: dict[str, Any] = {}
        for panel in axes.flat:
            handles, labels = panel.get_legend_handles_labels()
            entries.update(zip(labels, handles, strict=True))
        figure.legend(entries.values(), entries, loc="outside right center")
        figure.suptitle(title)
        with atomic_path(path) as draft:
            figure.savefig(draft)


def comparison(
    results: pd.DataFrame, path: Path, *, title: str, axes: Sequence[str], x: str
) -> Path:
    """Means with standard errors along `x`, and a row of panels for each value of later axes."""
    along, *others = axes or ["dataset"]
    rows = list(results.groupby(others, sort=False)) if others else [((), results)]
    with panels(path, title, len(rows), len(_MEASURES)) as grid:
        for row, (values, runs) in zip(grid, rows, strict=True):
            for panel, measure in zip(row, _MEASURES, strict=True):
                plot_measure(panel, runs, measure, along=along, x=x)
                panel.set_title(_caption(others, values), fontsize="medium")
            if x == along:
                _plot_bounds(row[-1], runs, along)
    return path


def scatter(
    clients: pd.DataFrame, path: Path, *, title: str, rows: list[str], names: tuple[str, str]
) -> Path:
    """Honest and poisoned clients, with a row of panels for each of `rows` and a column a seed."""
    groups = clients.groupby(rows, sort=False)
    with panels(path, title, groups.ngroups, clients["seed"].nunique()) as grid:
        for row, (values, group) in zip(grid, groups, strict=True):
            for panel, (seed, points) in zip(row, group.groupby("seed"), strict=True):
                for poisoned, own in points.groupby("poisoned"):
                    label, colour = ("poisoned", "C3") if poisoned else ("honest", "C0")
                    panel.scatter(own["x"], own["y"], s=8, alpha=0.5, color=colour, label=label)
                panel.set(xlabel=names[0], ylabel=names[1])
                panel.set_title(_caption([*rows, "seed"], [*values, seed]), fontsize="medium")
    return path


def _caption(names: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))


def plot_measure(panel: Axes, runs: pd.DataFrame, measure: str, *, along: str, x: str) -> None:
    """A line for each label: the mean and standard error at each value of `along`."""
    others = zip(cycle(_COLOURS), cycle("s^vDPX<>"))
    for label, own in runs.groupby("label", sort=False):
        style = _KNOWN_LINES.get(label) or dict(zip(("color", "marker"), next(others), strict=True))
        points = own.groupby(along)
        means, errors = points[measure].mean(), points[measure].sem().fillna(0)
        places = means.index if x == along else points[x].mean()
        panel.errorbar(places, means, errors, label=label, capsize=2, markersize=4, **style)
    panel.set(xlabel=x.replace("_", " "), ylabel=measure.replace("_", " "))
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def _plot_bounds(panel: Axes, runs: pd.DataFrame, along: str) -> None:
    """The upper rate's constant is unknown, so it is scaled to end at the largest measured loss."""
    bounds = runs.groupby(along)[list(_BOUNDS)].mean()
    bounds["upper_rate"] *= runs["attack_loss"].abs().max() / bounds["upper_rate"].max()
    for (name, label), dashes in zip(_BOUNDS.items(), ("-", "-."), strict=True):
        panel.plot(bounds[name], dashes, color="black", alpha=0.25, linewidth=3, label=label)
