"""Reading back a sweep's tables, and saying which defence held."""

import base64
from dataclasses import dataclass, field
from math import isnan, nan
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flwr_robust.errors import DataError, explain
from flwr_robust.report.run import MEASURES, OF_ATTACKS

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

COLLAPSED = 0.5
"""A model has collapsed if it gains less than this share of what the best gains over guessing."""
LEARNT = 0.1
"""Unless the best model avoids this share of the errors of guessing, none can be ranked."""
HELD = 0.1
"""A defence holds if its harm exceeds the oracle's by no more than this."""
_ORACLES = ("oracle", "sample-oracle")


@dataclass(frozen=True)
class Sweep:
    """A sweep's figure and, if it compares defences, its tables as records."""

    figure: str
    ran: dict[str, list[str]] = field(default_factory=dict)
    """The data sets, attacks and seeds of its runs."""
    axes: list[str] = field(default_factory=list)
    overall: list[Row] = field(default_factory=list)
    """Each defence's means, the least harm first: attack accuracy plus the test accuracy lost."""
    learnt: bool = False
    points: list[tuple[tuple[Any, ...], Row]] = field(default_factory=list)
    tests: list[Row] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> Self:
        figure = base64.b64encode((folder / "figure.png").read_bytes()).decode()
        if not (folder / "summary.csv").exists():
            return cls(figure)
        try:
            results, summary, tests = (
                _read(folder / f"{name}.csv") for name in ("results", "summary", "wilcoxon")
            )
            ran = {key: [*results[key].unique()] for key in ("dataset", "attack", "seed")}
            axes = list(summary.columns[: summary.columns.get_loc("label")])
            peaceful = _unattacked(results, summary, axes)
            summary.loc[peaceful & summary["measure"].isin(OF_ATTACKS), "mean"] = nan
            overall, learnt = _ranked(summary, axes)
            shown = summary[summary["measure"].isin(MEASURES)]
            points = [
                (key, rows.set_index("measure").to_dict("index"))
                for key, rows in shown.groupby([*axes, "label"], sort=False)
            ]
        except (KeyError, OSError, ValueError) as error:
            raise DataError(
                f"{folder} holds damaged tables ({explain(error)}); run `sweep` again to renew them"
            ) from error
        return cls(figure, ran, axes, overall, learnt, points, tests.to_dict("records"))

    @property
    def attacked(self) -> bool:
        return any(not isnan(row["attack_accuracy"]) for row in self.overall)

    @property
    def best(self) -> list[Row]:
        """The defences of least harm that did not collapse. An oracle is no defence."""
        rivals = [r for r in self.overall if r["label"] not in _ORACLES and not r["collapsed"]]
        return [row for row in rivals if row["harm"] - rivals[0]["harm"] < 0.0005]

    @property
    def held(self) -> bool:
        ideal = min((row["harm"] for row in self.overall if row["label"] == "oracle"), default=0)
        return any(row["harm"] <= ideal + HELD for row in self.best)


def _read(path: Path) -> "pd.DataFrame":
    """Read names as text, even `NA`, and drop the quote that guards formulas from spreadsheets."""
    import pandas as pd

    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table = table.replace(r"^'([-=+@\t\r])", r"\1", regex=True)
    numeric = table.columns.intersection(
        ["mean", "standard_error", "seeds", "mean_difference", "p_value"]
    )
    return table.assign(**{name: pd.to_numeric(table[name]) for name in numeric})


def _unattacked(results: "pd.DataFrame", summary: "pd.DataFrame", axes: list[str]) -> "pd.Series":
    """Return whether each row of the summary is of runs that had no attacker."""
    import pandas as pd

    share, clients = (pd.to_numeric(results[key], "coerce") for key in ("poisoned", "clients"))
    nobody = (results["attack"] == "none") | (share == 0) | ((share * clients).round() == 0)
    keys = [*axes, "label"]
    by_point = results[keys].assign(nobody=nobody).groupby(keys, as_index=False).all()
    return summary[keys].merge(by_point, "left")["nobody"].eq(True)


def _ranked(summary: "pd.DataFrame", axes: list[str]) -> tuple[list[Row], bool]:
    """Return each defence's means, and whether any model learnt enough to be compared."""
    means = summary.pivot_table("mean", [*axes, "label"], "measure", sort=False).reset_index()
    means = means.reindex(columns=means.columns.union(OF_ATTACKS, sort=False))
    points = means.assign(_all="").groupby(axes or "_all")
    best = points["test_accuracy"].transform("max")
    guessing = means.get("guessing_accuracy", 0 * best).fillna(0)  # version 1 did not record it
    learnt = best - guessing >= LEARNT * (1 - guessing)
    means["collapsed"] = learnt & (means["test_accuracy"] < best - COLLAPSED * (best - guessing))
    means["lost"] = best - means["test_accuracy"]
    how = dict.fromkeys([*MEASURES, "lost"], "mean") | {"collapsed": "any"}
    overall = means.groupby("label", sort=False).agg(how).reset_index()
    overall["harm"] = overall["attack_accuracy"].fillna(0) + overall["lost"]
    overall = overall.sort_values(["collapsed", "harm"], kind="stable")
    return overall.to_dict("records"), bool(learnt.any())
