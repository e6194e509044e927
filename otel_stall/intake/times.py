"""Times as programs, warehouses and spreadsheets spell them. A time with no zone is UTC."""

import contextlib
import datetime
import re
from decimal import Decimal
from typing import Literal

from otel_stall.errors import InputError

DateOrder = Literal["day-first", "month-first"]

_SECOND_NS = 10**9
_DAY_NS = 86_400 * _SECOND_NS
_EPOCH = datetime.date(1970, 1, 1)
_SERIAL_OF_EPOCH, _SERIAL_OF_2000, _SERIAL_OF_2100 = 25_569, 36_526, 73_051
_MONTHS = "january february march april may june july august september october november december"

_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d{1,20})?(?:e\+?\d{1,2})?", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)(\.\d+)?(z|[+-]\d{4})?)?", re.ASCII)
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|[ _]|(?<=\d{4}):)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?"
    r" ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)? ?(?:([+-])(\d\d?):?(\d\d)?)?(?: utc|\[[\w/+-]+\])?(?= |$)",
    re.ASCII,
)
_FILLER = re.compile(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of|utc|gmt)\b|(?<=\d)(?:st|nd|rd|th)\b")
_YEAR_LAST = re.compile(r"(?:^| )\d\d?[-/]\d\d?[-/]\d\d")
_DATE_SEPARATOR = re.compile(r"[-/., ]+")


class AmbiguousDateError(InputError):
    """A date such as 01/02/2026, in a file that has not shown which way round its dates are."""


class Dates:
    """Reads the times of one file, and learns from a date such as 25/03/2026 whether the day comes first."""

    def __init__(self, order: DateOrder | None = None) -> None:
        self._order = order

    def time_ns(self, value: object) -> int:
        """Nanoseconds since 1970. A time of day alone, or a small number of seconds, falls on 1 January 1970."""
        if isinstance(value, datetime.date | datetime.time):
            text = value.isoformat().lower()
        elif isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
            text = " ".join(str(value).lower().split())
        else:
            text = ""
        try:
            time_ns = self._parsed(text) if 0 < len(text) < 100 else -1
        except InputError:
            raise
        except (ValueError, OverflowError):
            time_ns = -1
        if not 0 <= time_ns < 2**63 - _DAY_NS:
            raise InputError(f"{value!r:.60} is not a time; write it like 2026-03-02T14:30:00Z, with a zone in digits")
        return time_ns

    def learn(self, value: object) -> None:
        """Look at a time that will be read later, in case it settles the order of those before it."""
        if self._order is None and isinstance(value, str) and _YEAR_LAST.search(value):
            with contextlib.suppress(InputError):
                self.time_ns(value)

    def _parsed(self, text: str) -> int:
        if (compact := _COMPACT.fullmatch(text)) and int(compact[2]) <= 12:
            year, month, day, hour, minute, second, fraction, zone = compact.groups("")
            text = f"{year}-{month}-{day} {hour or '00'}:{minute or '00'}:{second or '00'}{fraction}{zone}"
        elif _NUMBER.fullmatch(text):
            return _from_number(Decimal(text.replace(",", ".")))
        clock = _CLOCK.search(text)
        if clock is None:
            return self._days(text) * _DAY_NS
        date = (text[: clock.start()] + " " + text[clock.end() :]).strip()
        return (self._days(date) * _DAY_NS if date else 0) + _time_of_day_ns(clock)

    def _days(self, text: str) -> int:
        first, second, third = parts = _DATE_SEPARATOR.split(_FILLER.sub("", text).strip(" ,."))
        if first.isalpha():
            year, month, day = third, _month(first), int(second)
        elif len(first) == 4:
            year, month, day = first, _month(second), int(third)
        elif second.isalpha():
            year, month, day = third, _month(second), int(first)
        else:
            day_first = self._day_comes_first(text, *map(int, parts[:2]))
            year, month, day = third, int(second if day_first else first), int(first if day_first else second)
        return (datetime.date(int(year) + (2000 if len(year) == 2 else 0), month, day) - _EPOCH).days

    def _day_comes_first(self, text: str, first: int, second: int) -> bool:
        if min(first, second) > 12:
            raise ValueError(text)
        if max(first, second) > 12:
            shown: DateOrder = "day-first" if first > 12 else "month-first"
            if self._order not in (None, shown):
                raise InputError(f"{text!r} is {shown}, but this file's dates are taken as {self._order}")
            self._order = shown
        # Wherever dates are written with dots, the day comes first.
        if self._order is None and first != second and "." not in text:
            raise AmbiguousDateError(
                f"in {text!r} either number could be the month; add --date-order day-first or --date-order month-first"
            )
        return self._order != "month-first"


def _month(text: str) -> int:
    if text.isalpha() and len(text) >= 3:
        return [name.startswith(text) for name in _MONTHS.split()].index(True) + 1
    return int(text)


def _time_of_day_ns(clock: re.Match[str]) -> int:
    hour, minute, second = int(clock[1]), int(clock[2]), int(clock[3] or 0)
    if hour > (12 if clock[5] else 24) or minute > 59 or second > 60:
        raise ValueError(clock[0])
    if clock[5]:
        hour = hour % 12 + (12 if clock[5] == "p" else 0)
    offset_s = (int(clock[7] or 0) * 3600 + int(clock[8] or 0) * 60) * (-1 if clock[6] == "-" else 1)
    return (hour * 3600 + minute * 60 + second - offset_s) * _SECOND_NS + int((clock[4] or "")[:9].ljust(9, "0"))


def _from_number(number: Decimal) -> int:
    if number < _SERIAL_OF_2000:
        return int(number * _SECOND_NS)
    if number < _SERIAL_OF_2100:  # a spreadsheet's count of days, which is good to about a millisecond
        return round((number - _SERIAL_OF_EPOCH) * 86_400_000) * 10**6
    # From 1973 to 2262, a count of seconds, milliseconds, microseconds or nanoseconds tells its unit by its size.
    for unit_ns in (_SECOND_NS, 10**6, 10**3, 1):
        if 10**17 <= number * unit_ns < 2**63:
            return int(number * unit_ns)
    raise ValueError(number)
