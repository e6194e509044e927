import dataclasses
import datetime
import decimal
import enum
import hashlib
import json
import os
import subprocess
import sys
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_stall import Policy
from otel_stall.rule.call import begin_call, finish_call, state_fingerprint
from otel_stall.rule.fingerprint import UnstableValueError, canonical
from otel_stall.rule.policy import for_tool

RULES = for_tool(Policy(), "t")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def call_fp(args, tool="t"):
    return begin_call(tool, args, RULES).call_fp


def test_the_stored_format_is_pinned():
    call = finish_call(begin_call("t", {"b": 1, "a": "é"}, RULES), {}, "took 12 ms", RULES, state_fp="ab", failed=True)
    assert call.call_fp == hashlib.sha256(rb'{"args":{"a":"\u00e9","b":1},"tool":"t"}').hexdigest()
    assert call.result_fp == hashlib.sha256(b"took \x00").hexdigest()
    assert (call.key, call.answer) == (-3071738426225586957, 6742374266383034835)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([1e-5, 1e16, 2**70, float("nan"), -0.0], "[1e-05,1e+16,1180591620717411303424,NaN,-0.0]"),
        ("\x1f\x7f\ud800", r'"\u001f\u007f\ud800"'),
        ({10: "a", 2: "b"}, '{"2":"b","10":"a"}'),
        ({1: "a", "b": 2, (3, 4): 5}, '{"1":"a","[3,4]":5,"b":2}'),
        ({"b", "a", 3}, '["a","b",3]'),
        (b"\xff\x00", '"/wA="'),
        (datetime.datetime(2026, 3, 2, 9, 15), '"2026-03-02T09:15:00"'),
        ([decimal.Decimal("1.10"), uuid.UUID(int=1)], '["1.10","00000000-0000-0000-0000-000000000001"]'),
        (enum.Enum("Colour", {"RED": "r"}).RED, '"r"'),
        (dataclasses.make_dataclass("Ticket", ["status", "tags"])("open", {"x"}), '{"status":"open","tags":["x"]}'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_spelled_one_way(value, text):
    assert canonical(value) == text


def test_a_pydantic_model_hashes_as_its_fields_even_those_it_would_not_dump():
    import pydantic

    class Ticket(pydantic.BaseModel):
        tags: set[str]
        secret: int = pydantic.Field(exclude=True)

    assert canonical(Ticket(tags={"b", "a"}, secret=1)) == '{"secret":1,"tags":["a","b"]}'


def test_a_pydantic_models_own_iteration_is_never_run():
    import pydantic

    class Page(pydantic.BaseModel, extra="allow"):
        rows: list[dict]

        def __iter__(self):  # as an API client's page does, fetching the next as it goes
            return iter(self.rows)

    assert canonical(Page(rows=[{"id": 1, "n": 2}], more=True)) == '{"more":true,"rows":[{"id":1,"n":2}]}'


def test_a_row_whose_fields_are_not_loaded_is_unknown():
    import pydantic

    row = pydantic.create_model("Row", id=int)(id=1)
    vars(row).clear()  # what SQLAlchemy does on commit
    with pytest.raises(UnstableValueError, match="not loaded"):
        canonical(row)


def test_a_set_hashes_the_same_in_another_process():
    code = "from otel_stall.rule.call import state_fingerprint as f; print(f({'s': set('abcdefgh')}))"
    env = {**os.environ, "PYTHONHASHSEED": "7"}
    other = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)
    assert other.stdout.strip() == state_fingerprint({"s": set("abcdefgh")})


@given(st.dictionaries(st.text(max_size=4), JSON, max_size=4))
def test_call_fp_is_the_documented_hash_whatever_the_key_order_and_spacing(args):
    text = json.dumps({"tool": "t", "args": args}, sort_keys=True, separators=(",", ":"))
    shuffled = json.dumps(dict(reversed(args.items())), indent=3, ensure_ascii=False)
    assert call_fp(args) == call_fp(shuffled) == hashlib.sha256(text.encode()).hexdigest()


def test_text_that_is_not_json_is_hashed_as_text():
    assert call_fp("ls -l") == hashlib.sha256(b'{"args":"ls -l","tool":"t"}').hexdigest()
    assert call_fp('{"a": 1} trailing') != call_fp('{"a": 1}')


def circular():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize("value", [object(), iter([1]), circular(), {1: "a", "1": "b"}, lambda: 0], ids=range(5))
def test_a_value_with_no_stable_form_is_unknown(value):
    with pytest.raises(UnstableValueError):
        canonical(value)
    assert call_fp({"a": value}) is None
