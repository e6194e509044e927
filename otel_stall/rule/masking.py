"""Take out of a result what differs on every call and says nothing about progress.

That is UUIDs, long hex tokens, timestamps, durations and process ids. A plain number is never masked:
a counter or an offset is often the only sign that work is advancing.

The patterns run on the text's *shape*, a copy of the same length in lower case with every digit as
`0`. Each then starts with a literal, which the regex engine finds many times faster than a character
class, and no run of digits is read twice, so the time is linear on any input. No group is possessive:
before Python 3.11.5 those can match wrongly, which would change fingerprints.

Most numbers are plain, so one quick pass comes first that can only err towards a closer look.
Whoever makes a pattern mask more must make that pass stop at more.
"""

import re

from otel_stall.rule.fingerprint import utf8
from otel_stall.rule.patterns import LazyPattern

_MASK = b"\x00"
_DIGIT, _HYPHEN = b"0-"
_MIN_HEX_DIGITS = 16

_SHAPE = bytes.maketrans(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz")
_HEX_SHAPE = bytes(ord("h") if c in b"0123456789abcdefABCDEF" else c if c == ord("-") else ord(" ") for c in range(256))
_HEX_START = b"hhhhhhhhhhhh"
"""Twelve digits end a UUID, and make up a memory address."""
_UUID_START = b"hhhhhhhh-hhhh-hhhh-hhhh-"
_HEX_RUN = LazyPattern(_HEX_START + rb"h*+")
_NUMBER_OR_WORD = LazyPattern(rb"\d++(?:[eE]\d*+|[a-fA-F])?|[a-fA-F]++")

_ZONE = rb"(?:z|[+-]00:?00)?"
_SECONDS = rb":00(?:[.,]0++)?" + _ZONE
_UNIT = rb"(?:[mun]s|\xc2\xb5s|s|(?:milli|micro|nano|m)?sec(?:ond)?s?)(?![a-z0_])"
_TIME = LazyPattern(
    rb"0(?<![0.]0)(?=0*+(?:[-/:.hmnsu\xc2]| [mnsu\xc2]))(?:"
    rb"000-00-00[t ]00:00(?:" + _SECONDS + rb"|" + _ZONE + rb")"
    rb"|000/00/00 00:00" + _SECONDS + rb"|0?:00:00(?!:?0)(?:[.,]0++)?" + _ZONE
    # A duration is not part of a name. In JSON text, "\n" is a line break and not a name.
    + rb"|(?:(?<![a-z_]0)|(?<=\\[nt]0))0*+(?:h0++)?(?:m ?0++)?(?:\.0++)? ?" + _UNIT + rb")"
)  # fmt: skip


def _backwards(*words: str) -> bytes:
    return b"(?:" + b"|".join(word[::-1].encode() for word in words) + b")"


_JOINT = rb"[_ ]?"
_TIMERS = ("exec", "execution", "response", "processing", "query", "run", "up", "wall", "cpu", "elapsed", "total")
_UNIT_NAME = _backwards("ms", "us", "ns", "s", "sec", "secs", "seconds", "millis", "milliseconds")
_DURATION_NAME = _backwards("duration", "elapsed", "latency", "took", "time_taken")
_TIMER_NAME = _backwards("time") + _JOINT + _backwards(*_TIMERS)
_PID_NAME = _backwards("pid", "ppid", "processid", "process_id", "process id")
_EPOCH_NAME = _backwards("timestamp", "time", "_at", "edat", "ts", "created", "updated", "now", "epoch")
_GAP_BYTE, _MAX_GAP = rb"""[ :="'\\]""", 6
_GAP = _GAP_BYTE + b"{1,%d}+" % _MAX_GAP

# A number that its label gives away, as in `"pid": 41`. This runs on the reversed shape, where the
# number comes first: searching for digits is far cheaper than searching for each of the labels.
_LABELLED = LazyPattern(
    rb"0(?<![0.]0)(?:0*+(?:\.0++)?(?=" + _GAP + rb"(?=[cdeknsy])(?:"
    + _PID_NAME + rb"(?![a-z])|" + _DURATION_NAME + rb"|" + _TIMER_NAME
    + rb"|" + _UNIT_NAME + _JOINT + rb"(?:" + _DURATION_NAME + rb"|" + _TIMER_NAME + rb"|emit(?![a-z_]))))"
    + rb"|(?=[0.]{9})(?:0*+\.0)?0{9,}+(?=" + _GAP + rb"(?:" + _UNIT_NAME + rb"_?)?" + _EPOCH_NAME + rb"))"
)  # fmt: skip

# The last letter of each label but an epoch's, then as much before it as tells it from everyday words.
_LABEL_END = (
    rb"d(?<=[ie]d)(?:(?<=pid)|(?<=ssid|s[_ ]id|psed))|n(?<=ration|_taken)|y(?<=tency)|k(?<=took)|e(?<=time)|c(?<=sec)"
    rb"|s(?<=[cdeikmnsuy_ ]s)(?:(?<=rations|lapseds|atencys|_takens)|(?<=tooks|times|.secs|conds|illis|...[_ ]s)"
    rb"|(?<=(?:on|ed|cy|ok|en|me|.[_ ])[mun]s))"
)


def _after_label() -> bytes:
    """A digit after a label and a gap. A look-behind has a fixed width, so each byte of the gap takes one."""
    before = _LABEL_END
    for _ in range(_MAX_GAP - 1):
        before = _LABEL_END + rb"|" + _GAP_BYTE + rb"(?<=(?:" + before + rb").)"
    return rb"(?:" + before + rb")" + _GAP_BYTE + rb"0"


_MAYBE_LABELLED = LazyPattern(rb"0(?<=" + _GAP_BYTE + rb"0)(?:0{8}|(?<=" + _after_label() + rb"))")
# The first digit of a number, unless the number is plain. Alternatives would say the same more slowly.
_MAYBE_VOLATILE = LazyPattern(
    rb"0(?<!00)(?!"
    rb"(?<!" + _after_label() + rb")"
    rb"[0a-f]*+(?<!" + rb"[0a-f]" * 9 + rb")"  # no epoch or hex token; `{9}` is slower
    rb" ?+(?![:xmnsu\xc2](?<=(?=:00|x[0a-f]{12}|" + _UNIT + rb").))"  # no clock, address or duration
    rb")"
)  # fmt: skip
_MAYBE_UUID = LazyPattern(rb"-[0a-f]{4}-[0a-f]{12}")
# A UUID or a time that is a whole JSON string. It becomes one mask whatever is around it, and changes nothing there.
_QUOTED = LazyPattern(
    rb'"[0-9a-f](?:[0-9a-f]{7}+-[0-9a-f]{4}+-\d[0-9a-f]{3}+-[0-9a-f]{4}+-[0-9a-f]{12}+'
    rb'|(?<=\d)\d\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d++|)(?:Z|[+-]\d\d:\d\d|))(?=\\?")'
)
_QUOTE_AND_MASK = b'"' + _MASK
_LONG_BYTES = 2000
"""A bytearray is translated a third faster, which repays making one for a text of this length."""


def masked(text: str) -> bytes:
    """The text as UTF-8, with each volatile part replaced by one zero byte."""
    whole = data = utf8(text)
    if len(data) < _LONG_BYTES:
        if hyphenated := data.count(_HYPHEN) > 1:  # these are often all, and then the closer look is spared
            data = _QUOTED.compiled.sub(_QUOTE_AND_MASK, data)
            hyphenated = _HYPHEN in data
        shape: bytes | bytearray = data.translate(_SHAPE)
    else:
        hyphenated, shape = _HYPHEN in data, bytearray(data).translate(_SHAPE)
    if _DIGIT not in shape:
        if data == whole:
            return data
    elif suspect := _MAYBE_VOLATILE.compiled.search(shape):
        return _masked_from(data, shape, shape.rfind(b"\n", 0, suspect.start()) + 1)
    if hyphenated and _MAYBE_UUID.compiled.search(shape):  # a UUID need not have a digit, if the text has one
        return _masked_from(data, shape, len(shape))
    return data


def _masked_from(data: bytes, shape: bytes | bytearray, first: int) -> bytes:
    """The closer look. No time and no labelled number starts before `first`."""
    volatile = _tokens(data)
    volatile += map(re.Match.span, _TIME.compiled.finditer(shape, first))
    if _MAYBE_LABELLED.compiled.search(shape, first):
        size = len(data)
        volatile += [(size - one.end(), size - one.start()) for one in _LABELLED.compiled.finditer(shape[::-1])]
    kept, position = [], 0
    for start, end in sorted(volatile):
        if start >= position:
            kept.append(data[position:start])
        if end > position:
            position = end
    kept.append(data[position:])
    return _MASK.join(kept)


def _tokens(data: bytes) -> list[tuple[int, int]]:
    hex_shape = (data if len(data) < _LONG_BYTES else bytearray(data)).translate(_HEX_SHAPE)
    first = hex_shape.find(_HEX_START)
    if first < 0:
        return []
    tokens = []
    for run in _HEX_RUN.compiled.finditer(hex_shape, first):
        start, end = run.span()
        if hex_shape.endswith(_UUID_START, 0, start):
            tokens.append((start - len(_UUID_START), end))
        elif data.endswith(b"0x", 0, start) or (
            end - start >= _MIN_HEX_DIGITS and not _NUMBER_OR_WORD.compiled.fullmatch(data, start, end)
        ):
            tokens.append((start, end))
    return tokens
