"""Measure whom the `linear` method keeps, and print the tables of docs/results.md.

    python simulations/benchmarks/detection.py --data-dir DATA --out RESULTS

Every run goes through the real strategy, messages and client code. Each is saved in RESULTS as it
ends and is never repeated, so the command resumes. After changing the method, use a new folder.

To use two cores, start it with `--shard 0/2` and with `--shard 1/2`, and then once with neither.
"""

import argparse
import logging
import re
import sys
from pathlib import Path

from detection_data import SOURCES
from detection_runs import FIRST_SEED, Runs
from detection_tables import PLANS, Selection

from flwr_robust.errors import DataError


def shard(text: str) -> slice:
    """The jobs that `0/2` stands for: every second one, from the first."""
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or int(found[1]) >= int(found[2]):
        raise argparse.ArgumentTypeError("write it like 0/2 or 1/2")
    return slice(int(found[1]), None, int(found[2]))


def main() -> None:
    files = "\n".join(f"  {path}: {credit}" for path, credit in SOURCES.values())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"DATA holds:\n{files}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--data-dir", type=Path, required=True, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, metavar="RESULTS")
    parser.add_argument("--tables", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--match", default="", help="only rows whose 'data | attack' has this text")
    parser.add_argument(
        "--first-seed",
        type=int,
        default=FIRST_SEED,
        help="another, for tuning, omits held-out rows",
    )
    parser.add_argument("--draws", type=int, help="in place of each table's number of seeds")
    parser.add_argument("--shard", type=shard, help="make only this part of the runs, in silence")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    runs = Runs(options.data_dir, options.out)
    chosen = Selection(options.match, options.first_seed, options.draws)
    tables = {name: PLANS[name](runs, chosen) for name in options.tables}
    if options.shard:
        jobs = [job for table in tables.values() for row in table.rows.values() for job in row]
        for job in jobs[options.shard]:
            job()
        return
    for name, table in tables.items():
        if table.rows:
            print(f"\n{name}\n\n{table.markdown()}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except DataError as error:
        sys.exit(str(error))
