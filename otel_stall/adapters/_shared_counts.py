"""Lets an invocation go on with the count of the one before it, where `placing/shared_counts.py` says that it does.

Both must be in one run: under one `watch`, one graph or one runner.
"""

import time
from typing import cast

from otel_stall.live.health import process
from otel_stall.live.recorder import Recorder
from otel_stall.messages import read_input
from otel_stall.placing import shared_counts
from otel_stall.placing.shared_counts import Ending, Work
from otel_stall.rule import names
from otel_stall.rule.call import Call, reply_call
from otel_stall.rule.fingerprint import hashed_name
from otel_stall.rule.policy import signals_of

SAME_TASK = object()
"""In place of the messages, where the framework itself shows that no user has spoken since the invocation before."""


class SharedCount:
    """One invocation's part in it. Without the policy's signals, it does nothing."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._signals = recorder, signals_of(recorder.scope.policy)
        self._work: Work | None = None
        self._message: str | None = None
        self._answer: Call | None = None
        self._has_left = self._is_followed = False

    def begin(self, messages: object) -> None:
        """`messages` are those of a model call. Only the first call's count."""
        if self._work is not None or not self._signals:
            return
        found = read_input(None if messages is SAME_TASK else messages)
        opening, self._message = shared_counts.opening_of(found, self._signals)
        if not found.has_input and messages is not SAME_TASK:
            opening = "user"
        message = hashed_name(self._message)
        self._work = shared_counts.begin(opening, message, None)
        parent = self._recorder.parent
        with process.lock:
            before, steps = cast("tuple[SharedCount | None, int]", (parent and parent.last_work) or (None, 0))
            work = before._work if before and not before._is_followed else None
            # A parent that has made a call since has done work of its own in between.
            if not (before and work and parent and parent.scope.steps == steps):
                return
            if not work.goes_on(opening, message, self._signals):
                return
            before._is_followed = True
        scope = before._recorder.scope
        if before._answer and work.counts_answer(opening, self._signals):
            scope.emit(names.CALL_SPAN, scope.record(before._answer, before, {}))
        if self._recorder.scope.go_on_from(scope):
            self._work = shared_counts.begin(opening, message, work)

    def model_responded(self, has_calls: bool, text: str | None) -> None:
        if work := self._work:
            work.has_called, self._answer = work.has_called or has_calls, None
            if text and text.strip() and not has_calls:
                policy = self._recorder.scope.policy
                self._answer = reply_call(self._message, text, policy, time.time_ns(), work.has_called)

    def hand_over(self) -> None:
        if self._work is not None:
            self._work.ending = "handoff"

    def leave(self, failed: bool = False) -> None:
        """The invocation has had its turn, though its recorder may stay open as the parent of the next."""
        if self._work is None or self._has_left:
            return
        ending: Ending | None = "error" if failed else "answer" if self._answer else None
        self._has_left, self._work.ending = True, self._work.ending or ending
        holder: Recorder | None = self._recorder
        while holder is not None:
            has_left = holder is self._recorder or holder.has_left
            holder.last_work, holder.has_left = (self, holder.scope.steps), has_left
            holder = holder.parent if has_left else None
