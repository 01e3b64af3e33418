"""Dates and times of day in text. pandas parses them; here is what it would guess at, or does not know."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import NoReturn
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from parinv.base.errors import InputError

Place = Callable[[int], str]

_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+|:\d{3})?(?: ?[AaPp]\.?[Mm]\.?)?"
_ZONE = r"(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|[A-Z]{1,4}"
_PARTS = rf"^(.*?)(?:(?:[T_ ]|^)({_CLOCK}) ?({_ZONE})?( \d{{4}})?)?$"
_COMPACT = r"^(\d{8})[T_ ]?(\d\d)(\d\d)?(\d\d)?\.?(\d+)?(?![\d:])"
_NUMERIC_DAY = r"\d\d?[./-]\d\d?[./-](?:\d\d|\d{4})"
_REGIONS = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "Pacific/Honolulu", "Europe/London", "Europe/Lisbon", "Europe/Berlin", "Europe/Helsinki"),
    *("Australia/Sydney", "Australia/Adelaide", "Australia/Perth", "Pacific/Auckland", "Asia/Tokyo", "UTC"),
)
"""Whose abbreviations, such as EST and CEST, are known."""


class UnsettledDay(InputError):
    """The day or the month may be first."""


def is_date(text: str) -> bool:
    return bool(re.search(r"\d[-/:]\d|\d\.\d+\.\d|\d{8}[T_ ]\d|[^\W\d_]{3}.*\d\d", text))


def is_time_of_day(text: str) -> bool:
    return bool(re.fullmatch(rf"\d*{_CLOCK} ?({_ZONE})?", text))


def is_compact(cells: pd.Series) -> bool:
    """Whether the numbers spell dates, as 20240531 and 20240531130058 do."""
    spelling = r"(?:1[89]|2[01])\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:[0-2]\d(?:[0-5]\d(?:[0-5]\d(?:\d{3}|\.\d+)?)?)?)?"
    return bool(re.fullmatch(spelling, cells[0]) and cells.str.fullmatch(spelling).all())


def read_dates(
    cells: pd.Series, place: Place, zones: pd.Series | None = None, day_first: bool | None = None
) -> pd.Series:
    """In the first row's zone if the cells or `zones` state one, and else with none."""
    spelt = cells
    if re.match(_COMPACT, cells[0]):
        spelt = cells.str.replace(_COMPACT, lambda m: "{} {}:{}:{}.{}".format(*m.groups("00")), regex=True)
    codes, distinct = pd.factorize(spelt)  # wells in one table share their times
    parts = pd.Series(distinct).str.extract(_PARTS).fillna("").take(codes).reset_index(drop=True)
    days = _each_distinct((parts[0] + parts[3]).str.strip(" ,"), lambda texts: _days(texts, place, day_first))
    dates = days.where(days.dt.year.between(1678, 2261)).dt.as_unit("ns") + _each_distinct(parts[1], _clocks)
    if dates.isna().any():
        _refuse(cells, dates, place)
    return _in_zones(dates, parts[2] if zones is None else parts[2].mask(parts[2] == "", zones), place)


def read_times_of_day(cells: pd.Series, place: Place) -> pd.Series:
    """Since the first midnight. A stopwatch's hours may pass 24, and it may leave them out if it gives fractions."""
    spelt = cells.str.replace(r"^(\d+:\d\d[.,]\d+)$", r"0:\1", regex=True).str.replace(r" ?(Z|UTC)$", "", regex=True)
    times = _each_distinct(spelt.mask(spelt == "", "blank"), _clocks)
    if times.isna().any():
        _refuse(cells, times, place)
    if times.max() > pd.Timedelta(days=1):
        return times
    steps = (times.diff() / pd.Timedelta(days=1)).fillna(0)
    direction = -1 if np.sign(steps).sum() < 0 else 1  # some files begin with the latest row
    midnights = direction * (direction * steps <= -0.5).cumsum()
    return times + pd.to_timedelta(midnights - midnights.min(), "D")


def _refuse(cells: pd.Series, parsed: pd.Series, place: Place) -> NoReturn:
    row = int(np.argmax(parsed.isna()))
    raise InputError(f"{place(row)}: {cells[row][:40]!r} is no time; write seconds, or 2024-05-31 13:00:00.02")


def _each_distinct(cells: pd.Series, parse: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """A logger's million rows have few days, and few times of day."""
    codes, distinct = pd.factorize(cells)
    return parse(pd.Series(distinct)).take(codes).reset_index(drop=True)


def _days(texts: pd.Series, place: Place, day_first: bool | None) -> pd.Series:
    texts = texts.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "", regex=True)
    numeric = texts.str.fullmatch(_NUMERIC_DAY)
    # pandas would guess at the order in what is left of these, and take "today" for a date.
    unsafe = texts.str.contains(rf"(?<!\d){_NUMERIC_DAY}|:|^\D*$")
    days = pd.to_datetime(texts.mask(unsafe), format="mixed", errors="coerce", utc=True)
    days = days.dt.tz_localize(None).dt.as_unit("s")
    if numeric.any():
        days[numeric] = _numeric_days(texts[numeric], place, day_first)
    if not texts.str.contains(r"\d{4}").any():
        earlier = days.mask(days.dt.year > datetime.now().year, days - pd.DateOffset(years=100))
        return earlier if _span(earlier) <= _span(days) else days
    return days


def _numeric_days(texts: pd.Series, place: Place, day_first: bool | None) -> pd.Series:
    slashed = texts.str.replace(r"[.-]", "/", regex=True)

    def parsed(order: str) -> pd.Series:
        long, short = (pd.to_datetime(slashed, format=order.format(year), errors="coerce") for year in ("%Y", "%y"))
        return long.fillna(short).dt.as_unit("s")

    by_day, by_month, by_year = parsed("%d/%m/{}"), parsed("%m/%d/{}"), parsed("{}/%m/%d")
    if day_first is not None:
        return by_day if day_first else by_month
    days = by_month if by_month.count() > by_day.count() else by_day
    first = texts.iloc[0]
    if by_year.notna().all() and days.isna().any():
        return by_year
    if by_year.notna().all() and "." not in first and _span(by_year) < _span(days):
        raise InputError(f"{place(0)}: in {first!r} the year may be first or last; write 2024-05-31")
    if "." not in first and by_day.notna().all() and by_month.notna().all() and not by_month.equals(by_day):
        raise UnsettledDay(
            f"{place(0)}: in {first!r} the day or the month may be first; "
            "set observations.day_first to true or false, or write 2024-05-31"
        )
    return days


def _span(days: pd.Series) -> pd.Timedelta:
    return days.max() - days.min()


def _clocks(texts: pd.Series) -> pd.Series:
    """Since midnight, which a blank is. The formats before "mixed" are many times quicker than it."""
    texts = texts.str.replace(r",|:(?=\d{3})", ".", regex=True)
    times = pd.Series(pd.NaT, texts.index, "timedelta64[ns]")
    for form in ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M:%S.%f %p", "mixed"):
        left = times.isna()
        parsed = pd.to_datetime("1970-01-01 " + texts[left], format=form, errors="coerce", utc=True)
        times[left] = parsed - pd.Timestamp(0, tz="UTC")
    late = times.isna() & texts.str.fullmatch(r"24:00|(?:\d+:[0-5]\d|0:\d+):[0-5]\d(?:\.\d+)?")
    times[late] = pd.to_timedelta(texts[late].replace("24:00", "24:00:00"), errors="coerce")
    return times


def _in_zones(dates: pd.Series, zones: pd.Series, place: Place) -> pd.Series:
    names = zones.unique().tolist()
    if len(names) == 1 and "/" in names[0] and names[0] in available_timezones():
        try:
            return dates.dt.tz_localize(names[0], ambiguous="infer")
        except ValueError as error:
            raise InputError(f"{place(0)}: the times do not suit the zone {names[0]} ({error})") from None
    offsets = {name: _offset(name) for name in names}
    for name, offset in offsets.items():
        if offset is None and len(names) > 1:
            raise InputError(
                f"{place(int(np.argmax(zones == name)))}: the time zone changes, and this row's is "
                f"{name or 'blank'}, which is not known; write offsets such as +02:00"
            )
    if (first := offsets[names[0]]) is None:
        return dates
    return (dates - zones.map(offsets)).dt.tz_localize("UTC").dt.tz_convert(timezone(first))


def _offset(zone: str) -> timedelta | None:
    if found := re.fullmatch(r"(?:UTC|GMT)? ?([+-]?)([01]?\d)(?::?(\d\d))?", zone):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return -offset if found[1] == "-" else offset
    return _abbreviations().get(zone.upper())


@cache
def _abbreviations() -> dict[str | None, timedelta | None]:
    seasons = [datetime(2020, month, 1, tzinfo=ZoneInfo(region)) for region in _REGIONS for month in (1, 7)]
    return {"Z": timedelta(0)} | {season.tzname(): season.utcoffset() for season in seasons}
