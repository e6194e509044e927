"""Agents' runs of many shapes, played on the real SDK with a made-up clock, and what the rule should make of each."""

import itertools
import json
import random
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context

from otel_stall.rule.call import begin_call, finish_call
from otel_stall.rule.policy import Policy, for_tool
from otel_stall.rule.tracker import Tracker

OPERATION = "gen_ai.operation.name"


@dataclass
class Shape:
    root: str
    messages: str
    ids: str
    tool_spans: str
    doubled: str
    steps: bool
    outliving: bool
    remote: str
    late_attributes: bool

    @classmethod
    def draw(cls, rng):
        messages = rng.choice(["none", "none", "history", "history", "results only"])
        told = messages != "none"
        ids = rng.choice(["random", "random", "per turn", "none"] if messages == "history" else ["random"])
        tool_spans = rng.choice(["whole", "whole", "no ids", *["blind", "none", "some"] * told])
        roots = ["agent", "agent", "plain", "ends early", *["none"] * (tool_spans == "none" and ids == "random")]
        return cls(
            root=(root := rng.choice(roots)),
            messages=messages,
            ids=ids,
            tool_spans=tool_spans,
            doubled=rng.choice(["no", "no", "nested", *["beside", "after"] * (root != "none")]),
            steps=root != "none" and rng.random() < 0.2,
            outliving=not told and rng.random() < 0.5,
            remote=rng.choice(["no", "no", "no", "direct", "served"]),
            late_attributes=told and rng.random() < 0.3,
        )

    @property
    def is_in_one_process(self):
        return self.remote == "no" or self.tool_spans == "none"


def random_turns(rng):
    """Turns of (tool, arguments, result), from a pool so small that loops and cycles are common."""
    pool = [(rng.choice(["look", "find"]), {"at": rng.randint(1, 2)}, "same") for _ in range(3)]
    turns = []
    while len(turns) < 7:
        turn = rng.choices(pool, k=rng.choice([1, 1, 2, 4]))
        for _ in range(rng.choice([1, 1, 2, 3])):
            turns.append(turn + [("edit", {"line": len(turns)}, "ok")] * (rng.random() < 0.35))
    return turns


def peak_of(turns):
    tracker, peak = Tracker(16), 0
    for turn in turns:
        for tool, args, result in turn:
            rules = for_tool(Policy(), tool)
            tracker.add(finish_call(begin_call(tool, args, rules), args, result, rules))
        peak = max(peak, tracker.close().stalls)
    return peak


class Timeline:
    """`here` and `there` are the rigs of two processes."""

    def __init__(self, seed, here, there):
        self.rng = random.Random(seed)
        self.shape, self.turns = Shape.draw(self.rng), random_turns(self.rng)
        self.name, self.here, self.there = f"model-{seed}", here, there
        self.clock = itertools.count((1_800_000_000 + 1000 * seed) * 10**9, 10**8)
        self.history = [{"role": "user", "parts": [{"type": "text", "content": "Please."}]}]

    def play(self):
        shape, root, running = self.shape, None, []
        if shape.root != "none":
            root = self.start(None, {} if shape.root == "plain" else {OPERATION: "invoke_agent"}, late=False)
        if shape.root == "ends early":
            self.end(root)
        for number, turn in enumerate([*self.turns, []]):
            step = self.start(root, {OPERATION: "agent_step"}, late=False) if shape.steps else root
            ids = [self.call_id(place) for place in range(len(turn))]
            self.model_call(step, turn, ids)
            for call, call_id in zip(turn, ids, strict=True):
                due = number + (self.rng.choice([0, 0, 1, 3]) if shape.outliving else 0)
                running += [(due, spans)] if (spans := self.tool_spans(step, *call, call_id)) else []
            self.rng.shuffle(running)
            for due, spans in list(running):
                if due <= number or not turn:
                    running.remove((due, spans))
                    self.end(*spans)
            if shape.steps:
                self.end(step)
        if shape.root in ("agent", "plain"):
            self.end(root)
        return self

    def call_id(self, place):
        made = {"random": f"call_{self.rng.getrandbits(60):015x}1", "per turn": f"call_{place}"}
        return made.get(self.shape.ids)

    def model_call(self, parent, turn, ids):
        shape = self.shape
        bare = {OPERATION: "chat", "gen_ai.request.model": self.name}
        if shape.doubled == "after":
            bare["gen_ai.response.id"] = f"response-{self.rng.random()}"
        told = bare | {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
        asked = [
            {"type": "tool_call", "id": call_id, "name": tool, "arguments": args}
            for (tool, args, _), call_id in zip(turn, ids, strict=True)
        ]
        said = {"role": "assistant", "parts": asked or [{"type": "text", "content": "Done."}]}
        if shape.messages != "none":
            sent = self.history if shape.messages == "history" else self.history[-1:]
            told |= {"gen_ai.input.messages": json.dumps(sent), "gen_ai.output.messages": json.dumps([said])}
        results = [
            {"type": "tool_call_response", "id": call_id, "response": result}
            for (*_, result), call_id in zip(turn, ids, strict=True)
        ]
        self.history += [said, {"role": "tool", "parts": results}]

        span = self.start(parent, told)
        second = told if self.rng.random() < 0.5 else bare
        inner = self.start(span, second, library="client") if shape.doubled == "nested" else None
        other = self.start(parent, second, library="client") if shape.doubled == "beside" else None
        self.wait_for_model()
        self.end(inner)
        self.end(*self.rng.sample([span, other], 2))
        if shape.doubled == "after":
            self.end(self.start(parent, second))

    def wait_for_model(self):
        """On this clock, everything takes long enough."""

    def tool_spans(self, parent, tool, args, result, call_id):
        shape = self.shape
        if shape.tool_spans == "none" or (shape.tool_spans == "some" and tool == "look"):
            return []
        attributes = {OPERATION: "execute_tool", "gen_ai.tool.name": tool}
        if shape.tool_spans != "blind":
            attributes |= {"gen_ai.tool.call.arguments": json.dumps(args), "gen_ai.tool.call.result": result}
        if shape.tool_spans != "no ids" and call_id:
            attributes["gen_ai.tool.call.id"] = call_id
        if shape.remote == "no" or tool == "edit":
            return [self.start(parent, attributes)]
        ids = parent[0].get_span_context()
        sent = trace.NonRecordingSpan(trace.SpanContext(ids.trace_id, ids.span_id, True, ids.trace_flags)), {}
        server = self.start(sent, {}, rig=self.there) if shape.remote == "served" else None
        return [self.start(server or sent, attributes, rig=self.there), server]

    def start(self, parent, attributes, library="app", rig=None, late=True):
        """Returns the span, with the attributes that it gets only as it ends."""
        late = late and self.shape.late_attributes
        context = trace.set_span_in_context(parent[0]) if parent else Context()
        tracer = (rig or self.here).provider.get_tracer(library)
        span = tracer.start_span("span", context, attributes={} if late else attributes, start_time=self.start_time())
        return span, attributes if late else {}

    def end(self, *spans):
        for span, attributes in filter(None, spans):
            span.set_attributes(attributes)
            span.end(self.end_time(span))

    def start_time(self):
        return next(self.clock)

    def end_time(self, span):
        return next(self.clock)


class NodeTimeline(Timeline):
    """Only the model takes time. As JavaScript's SDK does, it cuts each start to a millisecond and keeps the length."""

    def __init__(self, seed, here, there):
        super().__init__(seed, here, there)
        self.now_ns, self.cut_ns = next(self.clock), {}

    def wait_for_model(self):
        self.now_ns += self.rng.randrange(3_000_000, 6_000_000)

    def start_time(self):
        self.now_ns += self.rng.randrange(1, 200_000)
        return self.now_ns - self.now_ns % 10**6

    def start(self, *arguments, **options):
        span, attributes = super().start(*arguments, **options)
        self.cut_ns[span] = self.now_ns - span.start_time
        return span, attributes

    def end_time(self, span):
        self.now_ns += self.rng.randrange(1, 200_000)
        return self.now_ns - self.cut_ns[span]
