"""A date is the same number however it is written, and any guess is logged."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

from flwr_robust.data.dates import as_days, read_dates
from flwr_robust.data.tables import encode_table

DAYS = pd.date_range("2021-01-03", periods=40, freq="5D")
SERIALS = 44199 + 5 * np.arange(40)
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y"),
    *("%B %d, %Y", "%d %B %Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_the_serial_number_of_a_spreadsheet(spelling):
    assert encode_table([("seen", DAYS.strftime(spelling))])["seen"].tolist() == SERIALS.tolist()


@pytest.mark.parametrize("cells", [DAYS, [*DAYS.date], DAYS.tz_localize("UTC")], ids=type)
def test_so_is_every_type(cells):
    assert encode_table([("seen", cells)])["seen"].tolist() == SERIALS.tolist()


def test_a_time_of_day_is_a_fraction():
    assert read_dates(["1/13/2021 6:00 PM"]).days == {"1/13/2021 6:00 PM": 44209.75}


@pytest.mark.parametrize(
    ("others", "month"),
    [
        (["13/02/2021"], 2),
        (["02/13/2021"], 1),
        ([f"{day}/03/2021" for day in range(13, 31)] + ["02/13/2021"], 2),
    ],
)
def test_the_other_dates_show_whether_the_day_is_first(others, month):
    days = read_dates(["01/02/2021", *others]).days
    assert days["01/02/2021"] == as_days(dt.date(2021, month, 3 - month))
    assert len(days) == 1 + len(others)


@pytest.mark.parametrize("others", [["03/04/2021"], ["13/02/2021", "02/13/2021"]])
def test_ambiguous_dates_have_the_day_first_and_raise_a_doubt(others):
    days, doubt = read_dates(["01/02/2021", *others])
    assert days["01/02/2021"] == as_days(dt.date(2021, 2, 1))
    assert "01/02/2021 could have the day or the month first" in doubt


def test_a_node_logs_its_ambiguous_dates(caplog):
    table = encode_table([("x", range(9)), ("born", [f"01/0{n}/1999" for n in range(1, 10)])])
    assert [*table] == ["x", "born"]  # as at nodes whose dates are clear
    assert "In column 'born', dates such as 01/02/1999" in caplog.text


def test_other_words_are_no_dates():
    assert read_dates(["1.2.10", "31/31/2021", "2021-02-30", "12 box 20", "may", "1/2"]) == ({}, "")
