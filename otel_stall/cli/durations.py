"""Lengths of time as options, and the two that `compact` and `serve` share."""

import datetime
import re
from typing import Any

import click

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|[smhdw])")


class Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A number with a unit. A bare 30 could be seconds or days, and is refused."""

    name = "duration"

    def __init__(self, allow_zero: bool = False) -> None:
        self._allow_zero = allow_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime.timedelta:
        if isinstance(value, datetime.timedelta):
            return value
        text = str(value).strip()
        if not (found := _DURATION.fullmatch("0s" if text == "0" else text)):
            self.fail(f"{text!r} is not a duration; write a number and a unit, such as 10s, 5m, 12h, 30d or 8w")
        duration = datetime.timedelta(seconds=float(found[1]) * _UNIT_S[found[2]])
        if not duration and not self._allow_zero:
            self.fail("it must be more than zero")
        return duration


def _at_least_a_day(ctx: click.Context, param: click.Parameter, retain: datetime.timedelta | None) -> object:
    # This also stops someone who means six months by 6m from deleting everything.
    if retain is not None and retain < datetime.timedelta(days=1):
        raise click.BadParameter("spans expire by whole days, so give 1d or more (m means minutes)")
    return retain


retain_option = click.option(
    "--retain",
    type=Duration(),
    callback=_at_least_a_day,
    help="Delete traces whose last span is older than this, such as 30d. Default: keep everything.",
)
