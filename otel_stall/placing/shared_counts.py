"""Whether a count goes on from one invocation of an agent to the next. Without the policy's signals it never does.

Agents that hand a task back and forth, a supervisor that sends one task again and again, and a program that retries or
says "go on" all make loops in which each invocation looks healthy by itself. Under the signals, such invocations share
one count, so new work by any of them clears it. An answer between two of them counts as a call, and a new one is
progress: the supervisor that has a writer do ten chapters is healthy.

The placer and the adapters both go by this.
"""

from dataclasses import dataclass, field
from typing import Literal

from otel_stall.messages import ModelCall, is_automatic
from otel_stall.placing.spans import Input
from otel_stall.rule.notices import without_notices

Ending = Literal["answer", "error", "handoff"]
_MAX_TASKS = 64


@dataclass(slots=True)
class Work:
    """What has been done since a message opened an invocation, or came in the middle of one."""

    message: int | None
    """A hash of that message."""
    tasks: set[int | None] = field(default_factory=set)
    """Those of the messages that began a conversation in this count."""
    has_called: bool = False
    ending: Ending | None = None
    """`None` while it goes on, and for an answer whose text is not known."""

    def goes_on(self, opening: Input, message: int | None, signals: str) -> bool:
        """Whether the work that opens so continues this work's count."""
        if opening == "machine":
            return "machine_messages" in signals
        if self.ending == "handoff":
            return "handoffs" in signals
        is_same = message is not None and message == self.message
        if self.ending == "answer" and is_same and not self.has_called and "repeated_replies" in signals:
            return True
        is_same_task = opening == "other" or (opening == "fresh" and message is not None and message in self.tasks)
        if self.ending == "error":
            return (is_same_task or is_same) and "machine_messages" in signals
        return self.ending == "answer" and is_same_task and "handoffs" in signals

    def counts_answer(self, opening: Input, signals: str) -> bool:
        """Before a machine's message, a remark after calls is no progress, however it is worded."""
        is_remark = opening == "machine" and (self.has_called or "repeated_replies" not in signals)
        return self.ending == "answer" and not is_remark


def begin(opening: Input, message: int | None, before: Work | None) -> Work:
    """`before` is the work whose count goes on."""
    tasks = before.tasks if before and len(before.tasks) < _MAX_TASKS else set()
    return Work(message, tasks | {message} if opening == "fresh" else tasks)


def opening_of(call: ModelCall, signals: str) -> tuple[Input, str | None]:
    """How a model's input ends, and the user's last message there."""
    spoken = call.user_messages
    text = without_notices(spoken[-1].text) or None if spoken and signals else None
    if "machine_messages" in signals and spoken and all(one.automatic or is_automatic(one.text) for one in spoken):
        return "machine", text
    if call.fresh and call.previous_response_id is None:
        return "fresh", text
    return "user" if call.user_spoke else "other", text
