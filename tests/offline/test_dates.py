"""Sites whose dates are saved in different ways get the verdict of clean ones."""

import numpy as np
import pandas as pd
from support.own_data import read, table
from support.sites import removed, screen

from flwr_robust.offline.screen import screen_clients

SPELLINGS = {
    0: lambda seen: (seen - pd.Timestamp("1899-12-30")).days,
    1: lambda seen: seen.strftime("%d/%m/%Y"),
    2: lambda seen: seen.strftime("%m/%d/%y"),
}


def site(number, spellings):
    days = np.random.default_rng(number).integers(900, size=90)
    seen = pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")
    rows = table(number, samples=90, flipped=number == 7)
    return rows.assign(seen=spellings.get(number, lambda seen: seen)(seen)).sort_index(axis=1)


def test_on_nodes_and_in_files(tmp_path):
    clean = screen(lambda number: site(number, {}))
    assert removed(clean) == {7}

    for number in range(8):
        site(number, SPELLINGS).to_csv(tmp_path / f"{number}.csv", index=False)
    from_files = screen_clients(read(tmp_path), seed=0)[0].clients
    for clients in (screen(lambda number: site(number, SPELLINGS)), from_files):
        assert [(c.code, c.score) for c in clients] == [(c.code, c.score) for c in clean]
