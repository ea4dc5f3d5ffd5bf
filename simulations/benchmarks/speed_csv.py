"""Screening one large CSV file, against merely reading it with pandas."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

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


def against_pandas(rows: int) -> dict[str, float]:
    """Time the work of `flwr-robust screen`, without its imports."""
    with TemporaryDirectory() as folder:
        write(path := Path(folder, "table.csv"), rows)
        start = perf_counter()
        clients = read_clients(str(path), ReadOptions(client_column="site"))
        verdict, _ = screen_clients(clients, seed=0)
        screened = perf_counter()
        pd.read_csv(path)
        return {"screen": screened - start, "read": perf_counter() - screened, **verdict.counts()}
