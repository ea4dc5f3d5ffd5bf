"""Run the scoreboard on the flwr_robust that Python finds, and print its tables.

Each draw is saved as it ends, so the command resumes. Without --publish it uses seeds from 0,
leaves out the held-out sets, and starts afresh whenever the code has changed.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd

import flwr_robust
from benchmarks.scoreboard import results, tables
from benchmarks.scoreboard.plan import FIRST_SEED, ON_REQUEST, PARTS, PUBLISHED_SEED, Row, is_quick
from benchmarks.scoreboard.screening import measure
from flwr_robust import ScreeningError, SettingsError


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    usual = [part for part in PARTS if part not in ON_REQUEST]
    add("--quick", action="store_true", help="one draw of some development rows")
    add("--parts", nargs="+", choices=PARTS, default=usual)
    add("--only", nargs="+", default=["*"], metavar="NAME", help="federations, such as 'cifar*'")
    add("--runs", nargs="+", default=["*"], metavar="NAME", help="runs, such as none 'label*'")
    add("--draws", type=int, help="in place of each row's own number")
    add("--first-seed", type=int, default=0, help=f"below {PUBLISHED_SEED}")
    add("--out", type=Path, help="the CSV file of raw results, in place of one under runs/")
    add("--publish", metavar="VERSION", help="use the published seeds, and results/VERSION.csv")
    add("--commit", help="the package's commit, if it is not in a git checkout")


def main(options: argparse.Namespace) -> None:
    commit = options.commit or results.package_commit()
    version = options.publish or getattr(flwr_robust, "__version__", "")
    path, first = _destination(options, commit)
    parts = {part: [*_chosen(part, options)] for part in options.parts}
    draws = {
        (row.federation.name, row.name, seed): row
        for rows in parts.values()
        for row in rows
        for seed in range(first, first + row.draws)
    }
    if not draws:
        raise SettingsError("No row matches. benchmarks/registry.py names the federations.")
    if not options.publish and max(seed for *_, seed in draws) >= PUBLISHED_SEED:
        raise SettingsError(f"Seeds from {PUBLISHED_SEED} on are for --publish. Use lower ones.")
    print(f"Screening with {results.PACKAGE} at {commit}, into {path}", file=sys.stderr)

    lines = {tuple(line[k] for k in results.KEY): line for line in _records(path)}
    failed = 0
    for number, (key, row) in enumerate(draws.items(), 1):
        if key in lines:
            continue
        print(f"{number}/{len(draws)}", *key, sep="  ", file=sys.stderr, flush=True)
        start = time.process_time()
        try:
            counted = measure(row, key[2])
        except ScreeningError as error:
            print(f"Screening failed: {error}", file=sys.stderr)
            failed += 1
            continue
        cost = {"seconds": round(time.process_time() - start, 1)}
        source = {"version": version, "commit": commit}
        lines[key] = dict(zip(results.KEY, key, strict=True)) | counted | cost | source
        results.write(path, pd.DataFrame(lines.values()))

    if done := [lines[key] for key in draws if key in lines]:
        print(tables.overview(pd.DataFrame(done), parts))
    if failed:
        raise ScreeningError(f"{failed} screenings failed, and the tables lack them.")


def _records(path: Path) -> Sequence[dict[str, object]]:
    return list(results.read(path).to_dict("records"))


def _destination(options: argparse.Namespace, commit: str | None) -> tuple[Path, int]:
    """The file of raw results, and the first seed."""
    if not options.publish:
        default = Path("runs/scoreboard") / f"{results.code_digest()}.csv"
        return options.out or default, options.first_seed
    if not re.fullmatch(r"\d+\.\d+\.\d+", options.publish):
        raise SettingsError("--publish takes a version, such as 0.3.0.")
    if options.quick or options.draws or options.first_seed:
        raise SettingsError("Published draws are fixed. Drop --quick, --draws and --first-seed.")
    if commit is None:
        raise SettingsError(f"{results.PACKAGE} is not in a git checkout. Give its --commit.")
    return options.out or results.PUBLISHED / f"{options.publish}.csv", FIRST_SEED


def _chosen(part: str, options: argparse.Namespace) -> Iterator[Row]:
    for row in PARTS[part]:
        if (
            (options.publish or not row.federation.held_out)
            and (not options.quick or is_quick(part, row))
            and any(fnmatch(row.federation.name, pattern) for pattern in options.only)
            and any(fnmatch(row.name, pattern) for pattern in options.runs)
        ):
            yield replace(row, draws=options.draws or (1 if options.quick else row.draws))
