"""Guess whether a call is waiting for work that is in flight.

Every doubt is settled in favour of waiting: a wrong guess only delays a stop until the waiting bound.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from otel_stall.rule.fingerprint import parsed, utf8

MIN_SLEEP_S = 5
MAX_STATUS_CHARS = 500
"""A longer result is content, which may well mention "running" or "pending"."""
MAX_COMMAND_CHARS = 2000

_IN_FLIGHT = (
    "queued enqueued queue queuing queueing pending running progress inprogress progressing processing waiting "
    "awaiting starting started initializing initialising provisioning building deploying creating containercreating "
    "uploading downloading installing compiling indexing rendering generating syncing loading preparing executing "
    "validating finalizing restarting terminating stopping deleting updating scheduled submitted underway ongoing "
    "working busy unfinished still wait later shortly remaining eta training transcribing transcoding encoding "
    "converting analyzing analysing migrating importing exporting restoring copying scanning crawling booting "
    "launching scaling modifying pulling retrying podinitializing notready notstarted accepted incomplete retry again"
)
_FINISHED = "ready done finished complete completed available yet"
_IN_FLIGHT_WORDS = frozenset(_IN_FLIGHT.encode().split())
_FINISHED_WORDS = frozenset(_FINISHED.encode().split())
_TELLING_WORDS = _IN_FLIGHT_WORDS | _FINISHED_WORDS
# These describe a state only in a status field or a bare answer, and are everyday words elsewhere.
_WEAK_WORDS = frozenset(
    b"queue progress started scheduled submitted working still wait later remaining accepted incomplete retry again "
    b"training encoding".split()
)
# A word may be glued to the letter of an escape in JSON text, or be part of a name such as `isRunning`.
_GLUED_OR_NOT = frozenset(start + word for start in (b"", b"n", b"t", b"is") for word in _TELLING_WORDS)
_NEGATIONS = frozenset(b"no not none nothing never neither nor without cannot t 0 zero".split())
_FALSE = frozenset(b"false null none no 0".split())

_WORDS_ONLY = bytes(c if chr(c).isalnum() and c < 128 else ord(" ") for c in bytes(range(256)).lower())
# Few calls get as far as these patterns, so `re` compiles them when they are first used and not on import.
_CLAUSE_END = r"[.,;!?\n]|\bbut\b"
_CAMEL_FLAG = r"\b[Ii]s(?=[A-Z])"
# A zero in a share, or in a table's next column, does not deny the word beside it.
_NO_DENIAL = r"(?<!\d)\d++(?:/\d+|%)|(?<=  )0\b"
_EMPTY = r"\[\s*\]|\{\s*\}"
_PHRASE = (
    rb"\b(?:in progress|in (?:the )?queue|(?:please|to) wait|(?:again|back) later|working on|still (?:\w+ing|being)"
    rb"|(?:seconds?|minutes?|hours?) remaining|(?:status|state|phase) (?:is )?(?:started|scheduled|submitted|working"
    rb"|accepted|incomplete|retry|training|encoding)|progress \d|(?:again|retry) (?:in|after) \d|202 accepted)"
)

_SECONDS = {"": 1.0, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_SLEEP = r"(?:\w+\.|start-)?sleep(?:\s+(?:-s(?:econds)?\s+)?|\s*\(\s*)(\d{1,9}(?:\.\d{1,9})?)([smhd]?)\b\s*\)?"
_HOLDS_SLEEP = r"(?i)(?<![\w.-])" + _SLEEP
_ONLY_SLEEP = r"(?i)\s*(?:import \w+\s*[;\n]\s*)?(?:await )?" + _SLEEP + r"\s*+;?\s*+"
_SLEEPING_TOOL = r"(?i)(?:.*[^a-z])?(?:sleep|wait|pause|delay)(?:_?(?:for)?_?(?:seconds|secs|ms|tool))?"
_TIME_LIMIT = r"(?i)time|wait|duration|sec|minute|milli|_ms$"
_NO_SLEEP = (False, False)


def leaves(value: object, name: str = "", depth: int = 4) -> Iterator[tuple[str, object]]:
    """The plain values inside a call's arguments, each with the nearest name."""
    if isinstance(value, str) or not isinstance(value, (list, tuple, Mapping)):
        yield name, value
    elif depth:
        for key, item in value.items() if isinstance(value, Mapping) else ((name, item) for item in value):
            yield from leaves(item, str(key), depth - 1)


def _words(text: str) -> list[bytes]:
    return utf8(text).translate(_WORDS_ONLY).split()


def _unglued(text: str) -> str:
    return re.sub(_CAMEL_FLAG, "is ", text.replace("\\n", "\n").replace("\\t", "\t")).lower()


def _clause_says_in_flight(words: list[bytes], whole_result: bool) -> bool:
    for place, word in enumerate(words):
        if word not in _TELLING_WORDS:
            continue
        negated = not _NEGATIONS.isdisjoint(words[max(0, place - 4) : place])
        denied = negated or not _FALSE.isdisjoint(words[place + 1 : place + 2])
        if word in _FINISHED_WORDS:
            if denied:
                return True
        elif not denied and (word not in _WEAK_WORDS or (whole_result and len(words) == 1)):
            return True
    return _NEGATIONS.isdisjoint(words) and re.search(_PHRASE, b" ".join(words)) is not None


def says_in_flight(result: str, args: object) -> bool:
    """Whether a short result says that work is under way, neither negated nor as an echo of the arguments."""
    if len(result) > MAX_STATUS_CHARS or _GLUED_OR_NOT.isdisjoint(_words(result)):
        return False
    return _read_closely(result, args)


def _read_closely(result: str, args: object) -> bool:
    text = _unglued(result)
    for _, value in leaves(parsed(args)):
        if isinstance(value, str) and len(value) <= len(text) and not _GLUED_OR_NOT.isdisjoint(_words(value)):
            text = text.replace(_unglued(value), " echo ")
    text = re.sub(_EMPTY, " none ", re.sub(_NO_DENIAL, "1", text))
    clauses = re.split(_CLAUSE_END, text.strip(" \n."))
    return any(_clause_says_in_flight(_words(clause), len(clauses) == 1) for clause in clauses)


def is_sleeping_tool(tool: str) -> bool:
    return len(tool) <= 100 and re.fullmatch(_SLEEPING_TOOL, tool) is not None


def tool_sleeps(tool: str, args: object, duration_s: float) -> bool:
    """Whether a call to a tool that is named for sleeping took, or asked for, a real sleep."""
    return duration_s >= MIN_SLEEP_S or _asks_for_long(tool, leaves(args))


def tool_blocks(args: object, duration_s: float) -> bool:
    """Whether a call to a tool such as `wait_agent` was long. Where there is no clock, its timeout has to tell."""
    limits = (leaf for leaf in leaves(args) if re.search(_TIME_LIMIT, leaf[0]))
    return duration_s >= MIN_SLEEP_S or (duration_s == 0 and _asks_for_long("", limits))


def _asks_for_long(tool: str, arguments: Iterable[tuple[str, object]]) -> bool:
    for name, value in arguments:
        if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9})?s?", value):
            value = float(value.rstrip("s"))
        if isinstance(value, int | float) and not isinstance(value, bool):
            unit = (name or tool).lower()
            unit_s = 0.001 if unit.endswith("ms") or "milli" in unit else 60 if "min" in unit else 1
            if value >= MIN_SLEEP_S / unit_s:
                return True
    return False


def command_sleeps(args: object) -> tuple[bool, bool]:
    """Whether a command among the arguments holds a sleep, and whether that is all that it does."""
    if isinstance(args, Mapping):
        commands = [" ".join(map(str, v)) if isinstance(v, list | tuple) else v for v in args.values()]
    else:
        commands = [args]
    found = _NO_SLEEP
    for _, command in leaves(commands):
        if isinstance(command, str) and any(
            float(amount) * _SECONDS[unit.lower()] >= MIN_SLEEP_S for amount, unit in re.findall(_HOLDS_SLEEP, command)
        ):
            found = max(found, (True, re.fullmatch(_ONLY_SLEEP, command) is not None))
    return found
