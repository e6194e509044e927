"""A `Selection` from times and conditions as people write them."""

import datetime
import re
from collections.abc import Mapping

from otel_stall.analysis.engine import Selection
from otel_stall.errors import InputError

Time = str | datetime.date | None
_AGO = re.compile(r"(\d{1,9})\s*([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def selection_of(
    since: Time = None, until: Time = None, where: Mapping[str, str] | None = None, max_stalls: int | None = None
) -> Selection:
    start, end = moment(since, "since"), moment(until, "until")
    if start and end and start >= end:
        raise InputError(
            f"no run can start from {start:%Y-%m-%d %H:%M} and before {end:%Y-%m-%d %H:%M} UTC; "
            "until is exclusive, so for one day give the day after it"
        )
    return Selection(start, end, dict(where or {}), max_stalls)


def moment(time: Time, name: str) -> datetime.datetime | None:
    """An ISO date or time, taken as UTC unless it has an offset, or a while ago, such as "7d"."""
    if time is None:
        return None
    text = time.strip() if isinstance(time, str) else time.isoformat()
    try:
        if ago := _AGO.fullmatch(text.lower()):
            return datetime.datetime.now(datetime.UTC) - datetime.timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        parsed = datetime.datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
        return parsed.astimezone(datetime.UTC) if parsed.tzinfo else parsed.replace(tzinfo=datetime.UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{name}: {text!r} is not a time; write 2026-03-02, 2026-03-02T14:00 (UTC unless it has an offset), "
            "or a while ago: 30m, 12h, 7d, 2w"
        ) from None
