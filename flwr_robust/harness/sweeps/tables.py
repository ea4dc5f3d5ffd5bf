"""A sweep as tidy tables: every run, means with standard errors, and paired tests."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd
from scipy.stats import wilcoxon

from flwr_robust.files import atomic_path
from flwr_robust.harness.results import Measures, attack_loss
from flwr_robust.harness.sweeps.experiment import Run

_BETTER = {"test_accuracy": "greater", "attack_accuracy": "less"}
_TEST_COLUMNS = ["label", "against", "measure", "mean_difference", "seeds", "p_value"]


def results_table(runs: Sequence[Run], measures: Sequence[Measures]) -> pd.DataFrame:
    """One row a run. Its attack loss is against the oracle at the same point and seed."""

    def place(run: Run) -> tuple[object, ...]:
        return (run.settings.seed, *run.point.values())

    pairs = list(zip(runs, measures, strict=True))
    oracles = {place(run): measured for run, measured in pairs if run.label == "oracle"}
    return pd.DataFrame(
        {
            "label": run.label,
            **run.settings.model_dump(),
            **run.point,
            **measured,
            "attack_loss": attack_loss(measured, oracles[place(run)]),
        }
        for run, measured in pairs
    )


def summary_table(results: pd.DataFrame, axes: list[str], measures: list[str]) -> pd.DataFrame:
    """One row for each point, defence and measure."""
    keys = [*axes, "label"]
    tidy = results.melt(keys, measures, var_name="measure").astype({"value": float})
    values = tidy.groupby([*keys, "measure"], sort=False)["value"]
    return values.agg(mean="mean", standard_error="sem", seeds="count").reset_index()


def wilcoxon_table(results: pd.DataFrame, axes: list[str], ours: Sequence[str]) -> pd.DataFrame:
    """Tests, paired by seed, of whether each of `ours` beats each other defence.

    They are one-sided, since with five seeds a two-sided test cannot reach 0.05.
    """
    rows = []
    for point, runs in results.groupby(axes, sort=False) if axes else [((), results)]:
        for measure, better in _BETTER.items():
            by_seed = runs.pivot(index="seed", columns="label", values=measure)
            for label, against in product(ours, runs["label"].unique()):
                if label != against:
                    gaps = (by_seed[label] - by_seed[against]).round(12)
                    p_value = wilcoxon(gaps, alternative=better).pvalue if gaps.any() else 1.0
                    rows.append([*point, label, against, measure, gaps.mean(), len(gaps), p_value])
    return pd.DataFrame(rows, columns=[*axes, *_TEST_COLUMNS])


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    with atomic_path(path) as draft:
        table.map(_inert).to_csv(draft, index=False)
    return path


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
