"""Take out of a result what differs on every call and says nothing about progress.

That is UUIDs, long hex tokens, timestamps, durations and process ids. A plain number is never masked:
a counter or an offset is often the only sign that work is advancing.

The patterns run on the text's *shape*, a copy of the same length in lower case with every digit as
`0`. Each then starts with a literal, which the regex engine finds many times faster than a character
class, and none can backtrack, so the time is linear on any input.
"""

import re
from collections.abc import Iterator

_MASK = b"\x00"
_MIN_HEX_DIGITS = 16

_SHAPE = bytes.maketrans(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz")
_HEX_SHAPE = bytes(ord("h") if c in b"0123456789abcdefABCDEF" else c if c in b"-x" else ord(" ") for c in range(256))

# Twelve digits end a UUID, and make up a memory address.
_HEX_RUN = re.compile(rb"hhhhhhhhhhhhh*+")
_UUID_START = b"hhhhhhhh-hhhh-hhhh-hhhh-"
_NUMBER = re.compile(rb"\d++(?:[eE]\d*+|[a-fA-F])?|[a-fA-F]++")

_CLOCK = rb":00(?:[.,]0++)?+(?:z|[+-]00:?00)?+"
_UNIT = rb"(?:[mun]s|\xc2\xb5s|s|(?:milli|micro|nano|m)?sec(?:ond)?s?)(?![a-z0_])"
_TIME = re.compile(
    # The first digit of a number that is not part of a name. In JSON text, "\n" is a line break and not a name.
    rb"0(?<![0.]0)(?=[-0.: hmnsu\xc2])(?:"
    rb"000-00-00[t ]00:00(?:" + _CLOCK + rb"|z|[+-]00:?00)?+"
    rb"|000/00/00 00:00" + _CLOCK + rb"|0?+:00" + _CLOCK + rb"(?!:?0)"
    rb"|(?:(?<![a-z_]0)|(?<=\\[nt]0))0*+(?:h0++)?+(?:m ?0++)?+(?:\.0++)?+ ?+" + _UNIT + rb")"
)


def _backwards(*words: str) -> bytes:
    return b"(?:" + b"|".join(word[::-1].encode() for word in words) + b")"


def _joined(firsts: tuple[str, ...], seconds: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(first + joint + second for first in firsts for second in seconds for joint in ("", "_", " "))


_TIMERS = ("exec", "execution", "response", "processing", "query", "run", "up", "wall", "cpu", "elapsed", "total")
_DURATION_NAME = _backwards("duration", "elapsed", "latency", "took", *_joined(_TIMERS, ("time",)), "time_taken")
_UNIT_NAME = _backwards("ms", "us", "ns", "s", "sec", "secs", "seconds", "millis", "milliseconds")
_PID_NAME = _backwards("pid", "ppid", *_joined(("process",), ("id",)))
_EPOCH_NAME = _backwards("timestamp", "time", "_at", "edat", "ts", "created", "updated", "now", "epoch")
_GAP = rb"""[ :="'\\]{1,6}+"""

# A number that its label gives away, as in `"pid": 41`. This runs on the reversed shape, where the
# number comes first: searching for digits is far cheaper than searching for each of the labels.
_LABELLED = re.compile(
    rb"0(?<![0.]0)(?:0*+(?:\.0++)?+(?=" + _GAP + rb"(?=[dnyksec])(?:"
    + _PID_NAME + rb"(?![a-z])"
    + rb"|(?:" + _UNIT_NAME + rb"[_ ]?)?" + _DURATION_NAME
    + rb"|" + _UNIT_NAME + rb"_?emit(?![a-z_])))"
    + rb"|(?:0*+\.0)?+0{9,}+(?=" + _GAP + rb"(?:" + _UNIT_NAME + rb"_?)?" + _EPOCH_NAME + rb"))"
)  # fmt: skip


def _tokens(data: bytes) -> Iterator[tuple[int, int]]:
    shape = data.translate(_HEX_SHAPE)
    first = shape.find(b"hhhhhhhhhhhh")
    if first < 0:
        return
    for run in _HEX_RUN.finditer(shape, first):
        start, end = run.span()
        if shape.endswith(_UUID_START, 0, start):
            yield start - len(_UUID_START), end
        elif data.endswith(b"0x", 0, start) or (
            end - start >= _MIN_HEX_DIGITS and not _NUMBER.fullmatch(data, start, end)
        ):
            yield start, end


def masked(text: str) -> bytes:
    """The text as UTF-8, with each volatile part replaced by one zero byte."""
    data = text.encode("utf-8", "surrogatepass")
    shape = data.translate(_SHAPE)
    if b"0" not in shape:
        return data
    size = len(data)
    volatile = [
        *_tokens(data),
        *[found.span() for found in _TIME.finditer(shape)],
        *[(size - found.end(), size - found.start()) for found in _LABELLED.finditer(shape[::-1])],
    ]
    if not volatile:
        return data
    kept, position = [], 0
    for start, end in sorted(volatile):
        if start >= position:
            kept.append(data[position:start])
        position = max(position, end)
    kept.append(data[position:])
    return _MASK.join(kept)
