"""Where a model span keeps its messages: in one attribute, flattened over many, or in events."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from otel_stall.messages.lists import INPUT_KEYS, OUTPUT_KEYS, find_items, read_item
from otel_stall.messages.values import NO_LIMIT, Fields, content, decoded, fields, listed, word
from otel_stall.rule.fingerprint import UNKNOWN, parsed
from otel_stall.rule.patterns import LazyPattern

Side = Literal["input", "output", "finish"]

_FULL_SPAN = range(128, 160)
"""The SDKs keep 128 attributes unless told otherwise, and a pipeline may add a few."""
_MAX_EVENTS = 127
"""Likewise 128 events, one of which is the output."""
_MAX_KEY_PARTS = 12
_INDEX = LazyPattern(r"\.[0-9]{1,6}\.")
_WORDS = LazyPattern(r"[A-Z]?[a-z]+")
_INPUT = frozenset({"input", "inputs", "prompt", "prompts", "request", "history", "contents"})
_OUTPUT = frozenset({"output", "outputs", "completion", "completions", "response", "choices", "candidates"})
_NO_MESSAGES = LazyPattern(
    r"\b(?:http|db|rpc|tools|functions|schema|tokens?|usage|cost|headers?|template|metadata|id|model|type|choice)$"
    r"|^(?:http|db|rpc)\b|\b(?:usage|headers?|template|metadata)\b"
)
_MARKS = ("role", "tool_call", "toolCall", "function_call", "tool_use", "Message")


class MessageSource(NamedTuple):
    items: Sequence[Any]
    envelopes: Sequence[Fields] = ()
    has_start: bool = True


@lru_cache(maxsize=4096)
def _side(key: object) -> Side | None:
    """What a key suggests that its value is. Of `llm.input_messages.0.message.role`, the list's name counts."""
    if not isinstance(key, str):
        return None
    words = [word.lower() for word in _WORDS.compiled.findall(_INDEX.compiled.split(key[:200])[0])]
    if words[-2:-1] in (["finish"], ["stop"]) and words[-1].startswith("reason"):
        return "finish"
    if _NO_MESSAGES.compiled.search(" ".join(words)):
        return None
    if not _OUTPUT.isdisjoint(words):
        return "output"
    return "input" if "messages" in words or not _INPUT.isdisjoint(words) else None


def may_hold_messages(attrs: Mapping[str, Any]) -> bool:
    """A quick look, which spans of HTTP requests, databases and the like fail."""
    for key in filter(_side, attrs):
        value = attrs[key]
        if isinstance(value, str):
            if key.endswith(".role") or any(mark in value for mark in _MARKS):
                return True
        elif find_items(value, INPUT_KEYS + OUTPUT_KEYS, reprs=False)[0]:
            return True
    return False


class MessageSources:
    """One span's sources of messages. Nothing is decoded until it is asked for."""

    def __init__(self, attrs: Mapping[str, Any], events: Iterable[tuple[str, Mapping[str, Any]]], limit: int | None):
        self._attrs, self._limit = attrs, limit
        self._order = list(attrs)
        self._keys = sorted(self._order)
        self.whole: dict[Side, list[tuple[str, Any]]] = {"input": [], "output": [], "finish": []}
        self._flat: dict[Side, list[str]] = {"input": [], "output": [], "finish": []}
        self._events: dict[Side, list[tuple[str, Mapping[str, Any]]]] = {"input": [], "output": []}
        place = 0
        while place < len(self._keys):
            key = self._keys[place]
            side, index = _side(key), _INDEX.compiled.search(key)
            if side and index:
                self._flat[side].append(key[: index.start()])
            elif side:
                self.whole[side].append((key, attrs[key]))
            place = bisect_left(self._keys, key[: index.start()] + ".:") if index else place + 1  # ":" follows "9"
        # Logfire keeps the events in an attribute.
        logged = [event for event in listed(decoded(attrs.get("events"), reprs=False)) if isinstance(event, dict)]
        for name, body in (*events, *((event.get("event.name"), event) for event in logged)):
            self._add_event(name, body)
        for found in self.whole.values():
            found.sort(key=lambda pair: "messages" not in pair[0])

    def _add_event(self, name: object, body: Mapping[str, Any]) -> None:
        if not (isinstance(name, str) and isinstance(body, Mapping)):
            return
        if not name.startswith("gen_ai."):
            if "messages" in body:  # as in LlamaIndex's event for the start of a chat
                self.whole["input"].append(("messages", body["messages"]))
        elif name == "gen_ai.choice":
            self._events["output"].append(("assistant", body))
        elif name.endswith(".message"):
            self._events["input"].append((name.split(".")[1], body))
        else:
            for key, value in body.items():
                if side := _side(key):
                    self.whole[side].append((key, value))

    def of(self, side: Side) -> Iterator[MessageSource]:
        """The sources that are not known to lack their end, the most reliable and cheapest first."""
        yield from self._decoded(side, reprs=False)
        for prefix in self._flat[side]:
            yield from self._flattened(prefix)
        if events := self._events[side]:
            yield MessageSource(
                _Lazy(events[:1] if side == "output" else events, self._event_message), (), len(events) < _MAX_EVENTS
            )
        yield from self._decoded(side, reprs=True)

    def _decoded(self, side: Side, reprs: bool) -> Iterator[MessageSource]:
        for _, value in self.whole[side]:
            # Text that was cut does not parse. In a structured value, each text is cut on its own.
            if isinstance(value, str) or content(value, self._limit) is not UNKNOWN:
                items, envelopes = find_items(value, INPUT_KEYS if side == "input" else OUTPUT_KEYS, reprs)
                if items:
                    yield MessageSource(items, envelopes)

    def _under(self, prefix: str) -> list[str]:
        return self._keys[bisect_left(self._keys, prefix + ".") : bisect_left(self._keys, prefix + "/")]

    def _flattened(self, prefix: str) -> Iterator[MessageSource]:
        """A full span loses its oldest attributes in Python, else its newest. A list may be set in either order."""
        keys = self._under(prefix)
        found = re.findall(rf"\n{re.escape(prefix)}\.([0-9]{{1,6}})\.", "\n" + "\n".join(keys))
        names = sorted(set(found), key=int)
        if not names:
            return
        head, tail = f"{prefix}.{names[0]}.", f"{prefix}.{names[-1]}."
        oldest, newest, is_full = self._order[0], self._order[-1], len(self._order) in _FULL_SPAN
        # Some start at 1 when there is no system prompt.
        lost_start = int(names[0]) > 1 or (int(names[0]) == 1 and (is_full or oldest.startswith(head)))
        if oldest.startswith(tail) and (is_full or len(names) > 1):
            return
        # With no output, or with the attributes in no telling order, the newest may be missing too.
        may_be_newest = newest.startswith(tail) or self._order == self._keys or not self._has_output()
        if is_full and may_be_newest and not self._drops_oldest():
            return
        lost_start = lost_start or (is_full and oldest.startswith(head))

        def message(name: str) -> object:
            return self._flat_message(f"{prefix}.{name}")

        yield MessageSource(_Lazy(names[lost_start:], message), (), not lost_start)

    def _has_output(self) -> bool:
        return bool(self.whole["output"] or self._flat["output"])

    def _drops_oldest(self) -> bool:
        return any(not (self._under(prefix + ".0") or self._under(prefix + ".1")) for prefix in self._flat["input"])

    def _uncut(self, value: object) -> object:
        """JSON that parses is whole, even if its length is a usual limit."""
        known = content(value, self._limit)
        is_json = known is UNKNOWN and isinstance(value, str) and isinstance(parsed(value), (dict, list))
        return content(value, NO_LIMIT) if is_json else known

    def _flat_message(self, prefix: str) -> object:
        tree = _Nested()
        for key in self._under(prefix):
            path = key[len(prefix) + 1 :].removeprefix("message.").replace("message_content.", "")
            *steps, last = path.split(".", _MAX_KEY_PARTS)
            node = tree
            for step in steps:
                if not isinstance(node.get(step), _Nested):
                    node[step] = _Nested()
                node = node[step]
            node[last] = self._uncut(self._attrs[key])
        return _with_parts(_with_lists(tree), "assistant" if _side(prefix) == "output" else "user")

    def _event_message(self, event: tuple[str, Mapping[str, Any]]) -> object:
        role, body = event
        found = {key: self._uncut(value) for key, value in fields(body).items()}
        for key in ("genai.event.content", "message"):
            inner = decoded(value := found.pop(key, None), reprs=False)
            if value is not None:
                found |= fields(inner) if isinstance(inner, Mapping) else {"content": value}
        found["content"] = self._uncut(found.get("content"))
        return _with_parts(found | ({"toolcallid": found["id"]} if role == "tool" and "id" in found else {}), role)


class _Nested(dict[str, Any]):
    """The attributes whose keys start alike, as opposed to a mapping that is one attribute's value."""


def _with_lists(node: Any) -> Any:
    if not isinstance(node, _Nested):
        return node
    if node and all(key.isdecimal() and len(key) < 7 for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(item) for key, item in node.items()}


def _with_parts(message: Any, role: str) -> object:
    """Give a message its role, and decode content that is a list of parts written as text."""
    if not isinstance(message, dict):
        return UNKNOWN
    message = {"role": role} | message
    if "content" not in message and isinstance(parts := message.get(word(message["role"])), list):
        message["content"] = [decoded(part) for part in parts]  # AutoGen's results are `function.0` and so on
    if isinstance(text := message.get("content"), str) and text.startswith(("[{", "{")):
        inner = listed(decoded(text))
        held = [found for part in inner for found in read_item(part) or ()]
        is_text = word(message["role"]) != "tool" and all("text" in fields(part) for part in inner)
        if is_text or any(found.requests if word(message["role"]) == "assistant" else found.results for found in held):
            message["content"] = inner
    return message


class _Lazy(Sequence[Any]):
    """Items that are built when they are read, since few of a long conversation's are."""

    def __init__(self, keys: Sequence[Any], build: Callable[[Any], object]) -> None:
        self._keys, self._build = keys, build

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, place: Any) -> Any:
        return self._build(self._keys[place])
