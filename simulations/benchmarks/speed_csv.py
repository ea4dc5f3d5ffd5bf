"""Screening one large CSV file, against merely reading it with pandas."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from flwr_robust import Linear
from flwr_robust.offline.readers.clients import read_clients
from flwr_robust.offline.readers.options import ReadOptions
from flwr_robust.offline.screen import screen_clients

SITES, COLUMNS = 20, 50


def write(path: Path, rows: int) -> None:
    """Write numbers with a `site` and a `label`. Four of the sites have their labels swapped."""
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(rows, COLUMNS - 2)), rng.integers(SITES, size=rows)
    label = (x[:, :5].sum(axis=1) + rng.normal(size=rows) > 0) ^ (site < 4)
    table = pd.DataFrame(x.round(4)).add_prefix("x").assign(site=site, label=label.astype(int))
    table.to_csv(path, index=False)


def pandas_seconds(path: Path) -> float:
    start = perf_counter()
    pd.read_csv(path)
    return perf_counter() - start


def against_pandas(rows: int) -> dict[str, float]:
    """Time the work of `flwr-robust screen`, without its imports."""
    with TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as apart:  # so that the peak memory is screening's alone
            apart.submit(write, path := Path(folder, "table.csv"), rows).result()
            read = apart.submit(pandas_seconds, path).result()
        method, start = Linear(), perf_counter()
        clients = read_clients(str(path), ReadOptions(client_column="site"))
        verdict, _ = screen_clients(clients, method=method, seed=0)
        return {"screen": perf_counter() - start, "read": read, **verdict.counts()}
