"""A coding agent sends `apply_patch {}` again and again. The tool may refuse, or may quietly do nothing."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_stall import AgentStalled, StallSpanProcessor, watch


class Editor:
    def __init__(self, strict):
        self.text = "retries = 1"
        self.strict = strict

    def apply_patch(self, old_string=None, new_string=None):
        if old_string is not None:
            self.text = self.text.replace(old_string, new_string)
        elif self.strict:
            raise ValueError("old_string and new_string are required")
        return "ok"


def follow(plan, editor):
    with watch("coder", state=lambda: editor.text) as run:
        for args in plan:
            try:
                with run.call("apply_patch", args) as call:
                    call.result = editor.apply_patch(**args)
            except ValueError:
                continue  # a real loop would show the error to the model


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(StallSpanProcessor())
    trace.set_tracer_provider(provider)
    proper = {"old_string": "1", "new_string": "3"}
    for name, plan, strict in [("refused", [{}] * 4, True), ("ignored", [proper] + [{}] * 4, False)]:
        try:
            follow(plan, Editor(strict))
        except AgentStalled as stalled:
            print(f"{name}: {stalled.report.reason} steps={stalled.report.steps}")
