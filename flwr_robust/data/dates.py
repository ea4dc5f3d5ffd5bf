"""Dates, however they are written, as numbers of days.

Days count from 30 December 1899, as in spreadsheets. A date that a spreadsheet has saved as its
serial number, such as 44209, thus equals the same date saved as text.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

EPOCH = dt.datetime(1899, 12, 30, tzinfo=dt.UTC)
DAY = dt.timedelta(days=1)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_FIRST_SHORT_YEAR = 1940
"""Years of two digits lie in the century that starts here."""
_CLEAR_MAJORITY = 10
"""One order of day and month must be shown this many times as often as the other."""

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = r"(,? (?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d(\.\d+)?))? ?(?P<half>[ap]m)?)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY, _MONTH = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)"
_NAME = r"(?P<month>[a-z]{3,9})"
_NO_VERSION = r"(?!(\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d$)"  # such as 1.2.10
_DAY_OR_MONTH_FIRST = re.compile(rf"{_NO_VERSION}{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_TIME}")
_UNAMBIGUOUS = (
    re.compile(rf"(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}{_TIME}"),  # 2021/1/13
    re.compile(rf"{_DAY}(st|nd|rd|th)?[-. ]*{_NAME}[-., ]*{_YEAR}{_TIME}"),  # 13-Jan-21
    re.compile(rf"{_NAME}[-. ]+{_DAY}(st|nd|rd|th)?[-, ]+{_YEAR}{_TIME}"),  # January 13, 2021
)


class Dates(NamedTuple):
    """The `days` of each word that is a date. `doubt` says so if most are ambiguous dates."""

    days: dict[str, float]
    doubt: str = ""


def as_days(moment: dt.date) -> float:
    """Return a date or a time in days. Without a time zone, it is taken to be in UTC."""
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    seconds = moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp() - EPOCH.timestamp()
    return seconds / DAY.total_seconds()


def read_dates(words: Collection[str]) -> Dates:
    """Read the dates among a column's distinct words.

    Whether 01/02/2021 has its day or its month first is shown by the column's other dates, such
    as 13/02/2021. If they do not show it, the day is taken to be first, as it always is with dots.
    Leaving such dates unread would give a node other columns than the rest, and weaken its test.
    """
    days: dict[str, float] = {}
    readings: dict[str, dict[str, float]] = {}
    for word in words:
        if match := _DAY_OR_MONTH_FIRST.fullmatch(word.lower()):
            if orders := _by_order(match.groupdict()):
                readings[word] = orders
        elif (day := _unambiguous(word)) is not None:
            days[word] = day

    shown = Counter(order for orders in readings.values() if len(orders) == 1 for order in orders)
    unclear = [word for word, orders in readings.items() if len({*orders.values()}) > 1]
    first = "month" if shown["month"] > _CLEAR_MAJORITY * shown["day"] else "day"
    days |= {word: orders.get(first, min(orders.values())) for word, orders in readings.items()}
    settled = first == "month" or shown["day"] > _CLEAR_MAJORITY * shown["month"]
    if settled or all("." in word[:3] for word in unclear) or 2 * len(readings) <= len(words):
        return Dates(days)
    return Dates(
        days,
        f"dates such as {min(unclear)} could have the day or the month first, and are read with "
        "the day first; write them as 2021-01-31",
    )


def _unambiguous(word: str) -> float | None:
    """Read a date that starts with its year or names its month."""
    if _ISO.match(word):
        with suppress(ValueError, OverflowError):
            return as_days(dt.datetime.fromisoformat(word))
    for form in _UNAMBIGUOUS:
        if match := form.fullmatch(word.lower()):
            return _from_parts(match.groupdict())
    return None


def _by_order(parts: Mapping[str, str]) -> dict[str, float]:
    """Return the date with the `day` first and with the `month` first, where each exists."""
    swapped = {**parts, "day": parts["month"], "month": parts["day"]}
    both = {"day": _from_parts(parts), "month": _from_parts(swapped)}
    return {order: days for order, days in both.items() if days is not None}


def _from_parts(parts: Mapping[str, str]) -> float | None:
    """Return None if there is no such date."""
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    try:
        month, minute = _MONTH_NUMBERS[parts["month"]], int(parts["minute"] or 0)
        moment = dt.datetime(year, month, int(parts["day"]), hour, minute)
        return as_days(moment + dt.timedelta(seconds=float(parts["second"] or 0)))
    except (KeyError, OverflowError, ValueError):
        return None
