"""Bad lines, cut-off files and the limits."""

import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_stall import Policy
from otel_stall.config import load_policy
from otel_stall.errors import InputError
from otel_stall.intake import limits, otlp_json
from otel_stall.intake.transcript import Transcript, rows_of_transcript
from otel_stall.store.rows import rows_of
from otel_stall.store.schema import table_of
from tests.intake import writers as w
from tests.intake.writers import SPAN_FORMATS, STUCK, TRANSCRIPT_FORMATS, read

SPANS = w.sdk_spans(STUCK)
FIRST, LAST = (w.lines([w.run_record(STUCK, run_id)]).decode() for run_id in "az")
BAD_LINES = {
    '{"run_id": "b", "calls": [': "not valid JSON",
    '{"run_id": "b", "calls": [{"tool": "a"},': "not valid JSON",
    '{"run_id": "b': "not valid JSON",
    "{'run_id': 'b'}": "not valid JSON: expecting property name enclosed in double quotes at column 2",
    "oops": "not valid JSON",
    "42": "expected a JSON object, not 42",
    '{"run_id": "b"}': 'a run needs "calls"',
    '{"run_id": "b", "calls": "many"}': '"calls" must be a list of objects',
    '{"run_id": "b", "calls": 3}': '"calls"',
    '{"run_id": "b", "calls": [{"tool": "a"}, {"args": {}}]}': "call 2: no tool is named",
    '{"run_id": ["b"], "calls": []}': '"run_id": expected text',
    '{"run_id": "b", "outcome": "meh", "calls": []}': '"outcome": expected "success", "failure" or nothing',
    '{"calls": [{"tool": "a", "input_tokens": 1e30}]}': "expected a whole number",
    '{"calls": [{"tool": "a", "args": ' + "9" * 5000 + "}]}": "thousands of digits",
    '{"calls": ' + "[" * 256 + "]" * 256 + "}": "nested deeper than the limit of 256",
    '{"calls": ' + "[" * 100_000: "nested deeper than the limit of 256",
    "[" * 100_000: "nested deeper than the limit of 256",
}


@pytest.mark.parametrize(("line", "cause"), BAD_LINES.items(), ids=range(len(BAD_LINES)))
def test_a_bad_line_is_named_and_can_be_skipped(line, cause):
    text = f"{FIRST}\n{line}\n{LAST}"
    with pytest.raises(InputError, match=r"^input, line 3\b") as refused:
        read(text)
    assert cause in str(refused.value)
    result = read(text, skip_bad=True)
    assert ([run.run_id for run in result.found], result.skipped) == (["a", "z"], {"bad record": 1})


@pytest.mark.parametrize("line", ['{"run_id": "b", "calls": [{"tool": "a"},', 'ool": "a"}]}', '{"run_id": "b"}'])
def test_a_bad_first_line_does_not_hide_the_format(line):
    with pytest.raises(InputError, match=r"^input, line 1\b"):
        read(f"{line}\n{FIRST}{LAST}")
    assert [run.run_id for run in read(f"{line}\n{FIRST}{LAST}", skip_bad=True).found] == ["a", "z"]


def test_a_bad_element_of_an_indented_list_costs_only_itself():
    text = json.dumps([w.run_record(STUCK, run_id) for run_id in "abz"], indent=2).replace('"b"', "b")
    with pytest.raises(InputError, match=f"line {text[: text.index(': b,')].count(chr(10)) + 1}: not valid JSON"):
        read(text)
    assert [run.run_id for run in read(text, skip_bad=True).found] == ["a", "z"]


def test_a_bad_row_names_its_line_after_cells_that_span_lines():
    table = 'run,tool,result\n1,a,"x\ny"\n1,b,x,y\n1,c,"x"y\n1,,x\n1,d,x\n'
    with pytest.raises(InputError, match="line 4: 4 cells under a header of 3"):
        read(table)
    result = read(table, skip_bad=True)
    assert [warning.split(":")[0] for warning in result.warnings if "skipped" in warning] == [
        f"input, line {line}" for line in (4, 5, 6)
    ]
    assert ([step.tool for step in result.found[0].steps], result.skipped) == (["a", "d"], {"bad record": 3})


def test_a_bad_span_costs_only_itself():
    request = w.otlp_request(SPANS)
    request["resourceSpans"][0]["scopeSpans"][0]["spans"][1]["traceId"] = "xyz"
    with pytest.raises(InputError, match="line 1: span 2: traceId must be 32 hex digits"):
        read(w.lines([request]))
    result = read(w.lines([request]), skip_bad=True)
    assert (len(result.found), result.skipped) == (5, {"bad span": 1})
    with pytest.raises(InputError, match="must be a JSON object"):
        list(otlp_json.spans_of([request], print))


GROWING = {
    "runs": (
        FIRST.encode(),
        w.lines([w.run_record([[[w.SEARCH]]], "b", score=-1.5e-7, note="😀\x01", done=None)]).strip(),
    ),
    "otlp lines": (w.lines([w.otlp_request(SPANS[:1])]), w.lines([w.otlp_request(SPANS[1:2])]).strip()),
    "console": (SPANS[0].to_json().encode() + b"\n", SPANS[1].to_json().encode()),
    "frames": (w.framed([w.protobuf(SPANS[:1])]), w.framed([w.protobuf(SPANS[1:2])])),
    "csv": (b"run,tool,args,result\n1,a,{},x\n", b'2,a,"{""a"":1}",'),
}


@pytest.mark.parametrize(("whole", "last"), GROWING.values(), ids=GROWING)
def test_a_last_record_cut_off_anywhere_is_a_warning(whole, last):
    expected = read(whole).found
    for size in range(1, len(last)):
        result = read(whole + last[:size])
        assert (result.found, result.skipped) == (expected, {"unfinished last record": 1}), last[:size]
        assert "cut off" in result.warnings[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (FIRST + LAST[:40] + "\n", "line 2: not valid JSON"),
        (FIRST[:40], "line 1: not valid JSON"),
        (w.document(w.openai_chat(STUCK))[:-30], "the file ends inside the list that begins on line 1"),
        (gzip.compress(FIRST.encode())[:-12], "gzip data is cut off or damaged"),
        (w.zstd(FIRST.encode())[:-5], "zstd data is cut off or damaged"),
        (w.parquet(w.rows(STUCK))[:-9], "Parquet file is cut off or damaged"),
        (b"PK\x03\x04 and so on", "save the sheet as CSV"),
        ("Dear all,\nhere are the runs.\n", "not a format that otel-stall reads"),
    ],
    ids=range(8),
)
def test_other_damage_is_an_error(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    ("limit", "data", "cause"),
    [
        ("MAX_RECORD_CHARS", '{"calls": "' + "x" * 200_000 + '"}\n', "larger than the limit"),
        ("MAX_RECORD_CHARS", "run,tool\n1," + "x" * 200_000, "larger than the limit"),
        ("MAX_RECORD_CHARS", 'run,tool\n1,"' + "x\n" * 100_000, "larger than the limit"),
        ("MAX_RECORD_CHARS", w.framed([w.zstd(b"\n" * 200_000)]), "larger than the limit"),
        ("MAX_RECORD_CHARS", b"\x07\xff\xff\xff\x0a", "larger than the limit"),
        ("MAX_RECORD_BRACKETS", '{"calls": [' + "[]," * 60_000 + "[]]}", "lists and objects"),
        ("MAX_LINE_SEPARATORS", "run,tool\n" + "," * 60_000 + "\n", "separators"),
        ("MAX_EMPTY_ROWS", "run,tool\n" + "\n" * 60_000, "empty rows"),
        ("MAX_RUN_BYTES", "run,tool\n" + "1,a\n" * 2000, "a run has more than the limit"),
        ("FREE_EXPANSION_BYTES", gzip.compress(b" " * 5_000_000), "expands past the limit"),
        ("FREE_EXPANSION_BYTES", w.zstd(w.zstd(b" " * 5_000_000)), "expands past the limit"),
        (
            "FREE_EXPANSION_BYTES",
            w.parquet([{"run_id": "1", "tool": "a", "result": "x" * 5000}] * 5000),
            "expands past",
        ),
    ],
    ids=range(12),
)
def test_each_limit_refuses(monkeypatch, limit, data, cause):
    monkeypatch.setattr(limits, limit, 50_000)
    with pytest.raises(InputError, match=cause):
        read(data)


def test_a_document_may_be_larger_than_a_record(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARS", 50_000)
    [batch] = w.otlp_request(SPANS)["resourceSpans"]
    assert len(read(json.dumps({"resourceSpans": [batch] * 500})).found) == 3000


def test_arguments_as_deep_as_the_limit_are_fingerprinted():
    [run] = read('{"calls": [{"tool": "a", "result": "", "args": ' + "[" * 253 + "]" * 253 + "}]}").found
    assert rows_of_transcript(run, Policy())[0].evidence == "result"


def test_rows_as_deep_as_the_limit_survive_the_wait_on_disk():
    row = '{"run_id": 1, "step": 1, "tool": "a", "args": ' + '{"a": ' * 255 + "1" + "}" * 256 + "\n"
    assert read(row * 2).skipped == {"duplicate row": 1}


def test_a_bad_line_among_indented_lines_costs_only_itself():
    result = read(f' {FIRST} {{"a": oops}}\n {LAST}', skip_bad=True)
    assert [run.run_id for run in result.found] == ["a", "z"]


def test_a_policy_with_an_endless_key_is_refused(tmp_path):
    (tmp_path / "p.toml").write_text("a." * 100_000 + "a = 1")
    with pytest.raises(InputError, match="line 1: a line may have at most"):
        load_policy(tmp_path / "p.toml")


def stored_or_refused(data, **options):
    with contextlib.suppress(InputError):
        for item in read(data, **options).found:
            rows = (
                rows_of_transcript(item, Policy(), True)
                if isinstance(item, Transcript)
                else rows_of(item, Policy(), True)
            )
            table_of(rows).validate(full=True)


SAMPLES = [*(write(STUCK) for write in TRANSCRIPT_FORMATS.values()), *(write(SPANS) for write in SPAN_FORMATS.values())]
DOCUMENTS = [
    *(w.run_record(STUCK), w.rows(STUCK), w.openai_chat(STUCK), w.openai_responses(STUCK), w.anthropic(STUCK)),
    *(w.atif(STUCK), w.otlp_request(SPANS[:2]), w.jaeger(SPANS[:2]), json.loads(SPANS[1].to_json())),
]
ODD_VALUES = [None, True, -1, 2**70, 1e400, float("nan"), "", "\ud800", "x" * 2000, [], [[]], [None], {}, {"a": {}}]


@settings(max_examples=400)
@given(st.sampled_from(range(len(SAMPLES))), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=4), st.booleans())
def test_damaged_bytes_are_stored_or_refused_and_never_crash(sample, where, lost, added, skip_bad):
    data = SAMPLES[sample]
    place = int(where * len(data))
    stored_or_refused(data[:place] + added + data[place + lost :], skip_bad=skip_bad)


def with_each_part_replaced(value, odd):
    yield odd
    for key in value if isinstance(value, dict) else range(min(len(value), 4)) if isinstance(value, list) else ():
        for changed in with_each_part_replaced(value[key], odd):
            copy = value.copy()
            copy[key] = changed
            yield copy


@pytest.mark.parametrize("odd", ODD_VALUES, ids=range(len(ODD_VALUES)))
def test_an_odd_value_anywhere_is_stored_or_refused_and_never_crashes(odd):
    for document in DOCUMENTS:
        for changed in with_each_part_replaced(document, odd):
            stored_or_refused(json.dumps(changed))
