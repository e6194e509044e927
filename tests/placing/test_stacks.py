"""Spans of real agent stacks, recorded with scripted models and trimmed, give one verdict stored and live."""

from pathlib import Path

import pytest

from otel_stall import stats
from otel_stall.placing.doubts import ADVICE
from tests.dialects.replay import checked_in_any_order, play, spans_in
from tests.rig import Rig

STACKS = Path(__file__).with_name("stacks")
LOOP, FOUR_AT_ONCE = (5, 3, None), (4, None, None)
EXPECTED = {  # calls, the call that stops it, and the doubt
    "anthropic_openinference-conc4": (4, None, None),  # four conversations at once, and two spans a model call
    "anthropic_openllmetry-conc4": (4, None, None),
    "anthropic_openllmetry-loop": LOOP,
    "autogen_native-loop": (5, None, "turns_guessed"),  # and blind
    "autogen_openinference_team-ploop": (10, 6, None),
    "autogen_openllmetry_openai-loop": LOOP,
    "crewai_openinference-dup": (4, None, "turns_guessed"),
    "crewai_openinference-ploop": (10, 6, "turns_guessed"),
    "dspy_openinference-loop": (6, 3, None),  # its answer is a call too
    "genai_openinference_afc-loop": (0, None, "calls_missing"),
    "genai_openllmetry_stream-loop": LOOP,
    "genai_otel_afc-dup": (4, None, "turns_guessed"),  # the model answers in 37 ms
    "genai_otel_afc-ploop": (10, 6, "turns_guessed"),
    "genai_otel_noids-loop": LOOP,
    "haystack_native-loop": LOOP,
    "haystack_openinference-loop": (0, None, "calls_missing"),
    "langchain_langsmith_otel-loop": LOOP,
    "litellm_otel-loop": LOOP,
    "llamaindex_llamaotel-loop": LOOP,
    "llamaindex_openinference-dup": FOUR_AT_ONCE,
    "llamaindex_openinference-loop": LOOP,
    "openai_langfuse-loop": LOOP,
    "openai_mlflow_tools-loop": LOOP,
    "openai_openinference_noroot-loop": LOOP,
    "openai_openlit-loop": LOOP,
    "responses_openinference-loop": LOOP,
    "responses_openllmetry-ploop": (10, 6, None),
    "responses_openllmetry_prev-loop": LOOP,
    "vercel5_stream-dup": FOUR_AT_ONCE,
    "vercel6-ploop": (12, 6, None),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_check_in_any_span_order(name, tmp_path):
    [run] = checked_in_any_order(STACKS / f"{name}.jsonl", tmp_path)
    assert (run["calls"], run["stop_call"], run["doubt"]) == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_processor_finds_the_same_live(name, tmp_path, caplog):
    calls, stop_call, doubt = EXPECTED[name]
    rig = Rig()
    play(spans_in(STACKS / f"{name}.jsonl"), rig)
    assert (stats()["calls"], [report.steps for report in rig.stalls]) == (calls, [stop_call] if stop_call else [])
    assert [kind for kind, advice in ADVICE.items() if advice in caplog.text] == ([doubt] if doubt else [])
    assert rig.sql(tmp_path, "SELECT calls, stop_call, doubt, complete FROM runs") == [(*EXPECTED[name], True)]
