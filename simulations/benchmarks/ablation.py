"""Halve and double each chosen constant of the `linear` method, and print what changes.

    python simulations/benchmarks/ablation.py --data-dir DATA --out RESULTS

It runs on a seed and on rows that tuning may use. Like detection.py, it resumes.
"""

import argparse
import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from detection_cases import TABLES
from detection_runs import Runs
from detection_tables import honest_kept, poison_kept

from flwr_robust.methods.linear import (
    discriminator,
    features,
    fitting,
    judging,
    null,
    patterns,
    shift,
)

SEED = 0
ROWS = (
    "stroke trial by country | label-flip, rate 0.3",
    "10 banks of 2000, 1% to 3% fraud | hidden-class",
    "Fashion-MNIST, 3 sites of 500 | badnets, rate 0.1",
    "MNIST, 12 sites, 3 of them USPS | badnets, rate 0.1, also at a site that differs",
    "CIFAR-10, 12 sites, a camera each | label-flip, rate 0.3",
    "CIFAR-10, 50 clients of 200 samples | low-frequency, rate 0.1",
    "Fashion-MNIST | targeted-flip",
    "MNIST | backdoor, rate 0.3, gamma 1",
    "writers, 250 clients of 30 samples | backdoor, rate 0.3",
)
CONSTANTS = {
    discriminator: ("MARGIN", "WRONG_ODDS", "QUIET", "LOUD", "USUAL_LOUDNESS"),
    features: ("FLOOR", "CEILING"),
    fitting: ("RIDGE",),
    patterns: ("DIRECTIONS", "WIDER", "TOO_WIDE"),
    null: ("GAP_ABOVE", "GAP_BELOW", "PRIOR_CLIENTS"),
    judging: ("LOPSIDED", "EXPLAINED"),
    shift: ("LEAST_SHIFT", "UNUSUAL", "MOST_TOLERANCE"),
}


def scaled(name: str, factor: float) -> AbstractContextManager[Any]:
    """Scale a constant, or one field of every test. QUIET moves LOUD with it, and LOUD the span."""
    if name in judging.Test._fields:
        tests = {
            k: t._replace(**{name: factor * getattr(t, name)}) for k, t in judging.TESTS.items()
        }
        return patch.dict(judging.TESTS, tests)
    module = next(module for module, names in CONSTANTS.items() if name in names)
    value, quiet, loud = getattr(module, name), discriminator.QUIET, discriminator.LOUD
    if name == "QUIET":
        return patch.multiple(module, QUIET=factor * quiet, LOUD=loud + (factor - 1) * quiet)
    if name == "LOUD":
        return patch.object(module, name, quiet + factor * (loud - quiet))
    return patch.object(module, name, type(value)(factor * value))


def figures(runs: Runs) -> str:
    """The honest clients lost and the poison kept, as means over the rows."""
    cases = {case.name: case for table in TABLES.values() for case in table}
    done = [runs.of_case(cases[row], SEED) for row in ROWS]
    lost = 1 - np.mean([honest_kept(run, by_samples=False) for run in done])
    return f"{lost:.1%} / {np.mean([poison_kept(run) for run in done]):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for finished runs")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    def measure(name: str, factor: float) -> str:
        with scaled(name, factor):
            return figures(Runs(options.data_dir, options.out / f"{name}-{factor}"))

    print(f"As they are: {figures(Runs(options.data_dir, options.out))}\n")
    print("| constant | halved | doubled |\n| --- | --: | --: |")
    for name in (*judging.Test._fields, *(name for names in CONSTANTS.values() for name in names)):
        print(f"| `{name}` | {measure(name, 0.5)} | {measure(name, 2)} |", flush=True)


if __name__ == "__main__":
    main()
