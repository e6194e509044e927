"""A tool that always reports success, and plans that do or do not change anything with it."""

import uuid

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_stall import AgentStalled, Policy, StallSpanProcessor, watch


class Tickets:
    def __init__(self, with_request_ids=False):
        self.fields = {"status": "open", "assignee": "unassigned"}
        self.writes = 0
        self.with_request_ids = with_request_ids

    def snapshot(self):
        return dict(self.fields)

    def update_ticket(self, **fields):
        if fields != self.fields:
            self.fields = fields
            self.writes += 1
        return {"ok": True, **fields, **({"request": str(uuid.uuid4())} if self.with_request_ids else {})}


def update(status, assignee):
    return {"status": status, "assignee": assignee}


NO_OP = update("open", "unassigned")
PLANS = {
    "eight no-ops": ([NO_OP] * 8, Tickets()),
    "keys in another order": ([NO_OP, dict(reversed(NO_OP.items()))] * 4, Tickets()),
    "a new id in every result": ([NO_OP] * 8, Tickets(with_request_ids=True)),
    "one change, echoed as pending": ([update("pending", "ada")] * 8, Tickets()),
    "a change resets the count": ([NO_OP, NO_OP, update("open", "ada"), update("open", "ada")], Tickets()),
    "two real changes": ([update("open", "ada"), update("pending", "ada")], Tickets()),
}


def follow(plan, tickets):
    try:
        with watch("triage", state=tickets.snapshot, writes=lambda: tickets.writes, max_steps=8) as run:
            for args in plan:
                with run.call("update_ticket", args) as call:
                    call.result = tickets.update_ticket(**args)
    except AgentStalled as stalled:
        return stalled.report
    return run.report


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(StallSpanProcessor(Policy(max_stalls=2)))
    trace.set_tracer_provider(provider)
    for name, (plan, tickets) in PLANS.items():
        report = follow(plan, tickets)
        print(f"{name}: {report.reason} steps={report.steps} stalls={report.stalls} writes={report.writes}")
