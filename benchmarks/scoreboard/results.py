"""The raw results: a CSV file with a line of counts for each draw."""

import hashlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

import flwr_robust
from benchmarks.scoreboard.plan import Row
from flwr_robust.files import atomic_path

PUBLISHED = Path(__file__).parents[1] / "results"
PACKAGE = Path(flwr_robust.__file__).parent
KEY = ["federation", "run", "seed"]


def read(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=KEY)
    return pd.read_csv(path, dtype={"version": str, "commit": str})


def write(path: Path, results: pd.DataFrame) -> None:
    with atomic_path(path) as draft:
        results.sort_values(KEY).to_csv(draft, index=False)


def published() -> pd.DataFrame:
    """The results of the latest version."""
    paths = PUBLISHED.glob("*.*.*.csv")
    return read(max(paths, key=lambda path: [*map(int, path.stem.split("."))]))


def of(results: pd.DataFrame, rows: Iterable[Row]) -> pd.DataFrame:
    """The draws of these rows."""
    wanted = {(row.federation.name, row.name) for row in rows}
    keys = zip(results["federation"], results["run"], strict=True)
    return results.loc[[key in wanted for key in keys]]


def package_commit() -> str | None:
    """The commit of the imported package's checkout, with a plus if the package has changed."""

    def git(*words: str) -> str:
        done = subprocess.run(["git", *words], cwd=PACKAGE, capture_output=True, text=True)
        return done.stdout.strip()

    if not git("ls-files", "__init__.py"):
        return None
    return git("rev-parse", "--short", "HEAD") + "+" * bool(git("status", "--porcelain", "."))


def code_digest() -> str:
    """It changes with any line of the imported package, or of the code that draws and counts."""
    benchmarks, digest = PUBLISHED.parent, hashlib.sha256()
    folders = benchmarks, benchmarks / "federations", benchmarks / "scoreboard"
    own = [path for folder in folders for path in folder.glob("*.py")]
    for path in (*sorted(PACKAGE.rglob("*.py")), *sorted(own)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:10]
