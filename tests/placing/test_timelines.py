"""On timelines that are not in lock-step, the processor and the store both find what the agent really did."""

import random

import pytest

from otel_stall import ParquetSpanExporter, Policy, stats
from otel_stall.store.compaction import Compactor
from otel_stall.store.folder import Store
from tests.placing.timelines import NodeTimeline, Timeline, peak_of
from tests.rig import Rig, sql

SEEDS = range(160)
RUNS = "SELECT model, calls, peak_stalls, input_tokens, blind_calls, doubt, complete FROM runs"


def truth(timeline):
    turns = timeline.turns
    return timeline.name, sum(map(len, turns)), peak_of(turns), 10 * (len(turns) + 1), 0, None, True


def test_the_timelines_are_of_every_kind():
    timelines = [Timeline(seed, None, None) for seed in SEEDS]
    assert 0.25 < sum(peak_of(one.turns) >= 2 for one in timelines) / len(timelines) < 0.85
    assert len({(one.shape.root, one.shape.doubled, one.shape.is_in_one_process) for one in timelines}) >= 24


def test_a_process_that_sees_the_whole_run_gives_its_verdict_live():
    for seed in SEEDS:
        rig, before = Rig(Policy(mode="observe")), stats()["calls"]
        timeline = Timeline(seed, rig, rig)
        if timeline.shape.is_in_one_process:
            _, calls, peak, *_ = truth(timeline.play())
            assert (stats()["calls"] - before, len(rig.stalls)) == (calls, peak >= 2), (seed, timeline.shape)


@pytest.mark.parametrize(
    ("processors", "kind"), [("neither", Timeline), ("both", Timeline), ("one", Timeline), ("neither", NodeTimeline)]
)
def test_the_store_gives_the_same_with_late_and_duplicated_spans(processors, kind, tmp_path):
    here, there = (Rig(Policy(mode="observe"), on) for on in (processors != "neither", processors == "both"))
    timelines = [kind(seed, here, there).play() for seed in SEEDS]
    rng, spans = random.Random(processors), here.spans + there.spans
    spans += rng.sample(spans, len(spans) // 5)
    rng.shuffle(spans)

    def wrong():
        found = sorted(sql(tmp_path, RUNS), key=str)
        runs = {one.name: [run for run in found if run[0] == one.name] for one in timelines}
        differing = [(runs[one.name], truth(one), one.shape) for one in timelines if runs[one.name] != [truth(one)]]
        return differing or [run for run in found if run[0] not in runs]

    late = len(spans) // 10
    ParquetSpanExporter(tmp_path).export(spans[late:])
    Compactor(Store(tmp_path), grace_s=0).run_to_end()
    ParquetSpanExporter(tmp_path).export(spans[:late])
    assert wrong() == []
    Compactor(Store(tmp_path), grace_s=0).run_to_end()
    assert wrong() == []
