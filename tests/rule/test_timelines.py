"""The rule, a timeline a test."""

import doctest
import uuid
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_stall import Policy, testing
from otel_stall.testing import Step, assert_healthy, assert_stalls, replay

A, B, C = (Step("read", {"path": name}, f"text of {name}") for name in "abc")
NOOP = Step("update", {"status": "open"}, "ok", state="open", wrote=False)
WRITE = Step("update", {"status": "shut"}, "ok", state="shut", wrote=True)
SLEEP = Step("shell", {"cmd": "sleep 60"}, "", seconds=60)
RUNNING = Step("status", {"id": 4}, "running", seconds=10)
BLIND = Step("read", {"path": "a"})


def counts(*turns, **settings):
    return replay(*turns, policy=Policy(**settings)).counts


def many(count, make):
    return [make(n) for n in range(count)]


def tools(tool, **settings):
    return Policy(tools={tool: settings})


class TestLaps:
    def test_a_repeat_gains_a_lap(self):
        assert counts(A, A, A) == [0, 1, 2]

    def test_a_cycle_gains_a_lap_each_time_round(self):
        assert counts(A, B, A, B, A, B) == [0, 0, 1, 1, 2, 2]

    def test_a_write_resets_the_count(self):
        assert counts(NOOP, NOOP, WRITE, replace(WRITE, wrote=False)) == [0, 1, 0, 1]

    def test_a_fresh_turn_clears_every_lap(self):
        assert counts(A, A, B, A, A) == [0, 1, 0, 1, 2]

    def test_a_turn_counts_its_least_repeated_call(self):
        assert counts([A, B], A, [A, B]) == [0, 1, 1]
        assert counts(A, A, [A, B]) == [0, 1, 0]

    def test_a_call_beyond_the_window_is_fresh(self):
        assert counts(A, B, C, A, window=3) == [0, 0, 0, 1]
        assert counts(A, B, C, A, window=2) == [0, 0, 0, 0]

    def test_failing_is_part_of_the_key(self):
        assert counts(A, replace(A, failed=True)) == [0, 0]

    def test_unknown_is_never_equal(self):
        assert counts(BLIND, BLIND, [A, BLIND], [A, BLIND], [A, BLIND]) == [0] * 5

    def test_under_a_snapshot_a_readers_result_still_counts(self):
        assert_healthy(*many(5, lambda n: Step("next_page", {}, f"page {n}", state="same", kind="read")))
        assert_stalls(*many(3, lambda n: Step("save", {"a": 1}, f"save {n}", state="same")), at=3)

    def test_an_agent_can_have_its_own_threshold(self):
        policy = Policy(agents={"researcher": {"max_stalls": 4}})
        assert_stalls(*[A] * 5, at=5, policy=policy, agent="researcher")
        assert_stalls(*[A] * 5, at=3, policy=policy, agent="other")


class TestLoops:
    def test_empty_arguments_retried(self):
        assert_stalls(*[Step("shell", {}, "cmd is required", failed=True)] * 3, reason="STALL_EMPTY_CALL", at=3)

    def test_an_empty_call_that_quietly_does_nothing(self):
        patch, empty = Step("patch", {"old": "a"}, "ok"), Step("patch", {}, "ok")
        assert_stalls(patch, empty, empty, empty, reason="STALL_EMPTY_CALL", at=4)
        assert_stalls(empty, empty, empty, reason="STALL_NO_STATE_CHANGE")

    def test_a_tool_that_does_not_exist(self):
        assert_stalls(*[Step("weather", "", "no such tool", failed=True)] * 3, reason="STALL_EMPTY_CALL")

    def test_a_warning_from_another_guard_only_delays_the_stop(self):
        bad = Step("tasks", {"a": 1}, "no action", failed=True)
        assert_stalls(bad, bad, replace(bad, result="no action. Stop it."), bad, bad, at=5)

    def test_an_exact_repeat_that_succeeds(self):
        assert_stalls(B, A, A, A, reason="STALL_NO_STATE_CHANGE", at=4)

    def test_the_same_error(self):
        assert_stalls(*[replace(A, failed=True)] * 3, reason="STALL_REPEATED_ERROR")

    @pytest.mark.parametrize("period", [2, 3, 6, 16])
    def test_a_cycle(self, period):
        lap = many(period, lambda n: Step("read", {"path": n}, "text"))
        assert_stalls(*lap * 3, reason="STALL_CYCLE", at=2 * period + 1)

    def test_one_error_whatever_the_arguments(self):
        tries = many(7, lambda n: Step("ssh", {"key": n}, "login refused", failed=True))
        assert_stalls(*tries, reason="STALL_ARGUMENT_CHURN", at=7)
        assert_healthy(*tries, policy=Policy(churn=False))

    def test_writes_with_new_arguments_that_leave_the_state_alone(self):
        assert_stalls(*many(7, lambda n: Step("set", {"n": n}, "ok", state=0, kind="write")), at=7)

    def test_a_new_id_in_each_result(self):
        assert_stalls(*many(3, lambda n: Step("send", {"to": "ops"}, {"id": str(uuid.uuid4())})), at=3)

    def test_new_timings_in_each_result(self):
        assert_stalls(*many(3, lambda n: Step("ls", {"in": "."}, {"out": "a", "duration_ms": n, "pid": n})), at=3)

    def test_an_argument_that_the_policy_drops(self):
        clicks = many(3, lambda n: Step("click", {"ref": n, "label": "Save"}, "unsaved"))
        assert_healthy(*clicks)
        assert_stalls(*clicks, policy=tools("click", ignore_args=["ref"]), reason="STALL_NO_STATE_CHANGE")
        assert_stalls(*clicks, policy=tools("*", ignore_args=["ref"]))

    def test_a_part_of_the_result_that_the_policy_masks(self):
        sends = many(3, lambda n: Step("send", {"to": "ops"}, f"sent as M-{n}"))
        assert_healthy(*sends)
        assert_stalls(*sends, policy=tools("send", masks=[r"M-\d+"]))

    def test_an_edit_that_changes_nothing(self):
        assert_stalls(*[Step("edit", {"old": "x", "new": "x"}, {"ok": True})] * 3, at=3)

    def test_a_batch_repeated_in_any_order(self):
        assert_stalls([A, B, C], [C, A, B], [B, C, A], reason="STALL_NO_STATE_CHANGE", at=9)


class TestHealthyRuns:
    def test_polling_with_progress(self):
        assert_healthy(*many(9, lambda n: Step("output", {"job": 1}, f"built {n} of 9")))

    def test_polling_an_unchanged_status(self):
        assert counts(*[RUNNING] * 9) == [0] * 9

    def test_sleeping_between_checks(self):
        assert_healthy(*[SLEEP] * 6, *[SLEEP, A] * 6)

    def test_a_tool_that_the_policy_ignores(self):
        assert_healthy(*[Step("debugger", "next", "line 13")] * 6, policy=tools("debugger", kind="ignore"))

    def test_an_ignored_tool_hides_no_loop(self):
        assert_stalls(A, Step("note", 1, "ok"), A, Step("note", 2, "ok"), A, at=5, policy=tools("note", kind="ignore"))

    def test_scrolling(self):
        assert_healthy(*many(9, lambda n: Step("scroll", {"to": "down"}, {"y": 700 * n})))

    def test_paging_with_cursors_that_look_like_noise(self):
        assert_healthy(*many(9, lambda n: Step("list", {"after": uuid.uuid4().hex}, {"next": uuid.uuid4().hex})))

    def test_one_check_after_each_new_edit(self):
        check = Step("shell", "pytest", "3 failed", failed=True)
        assert_healthy(*[step for n in range(9) for step in (Step("edit", {"n": n}, "applied"), check)])

    def test_scattered_repeats_among_new_steps(self):
        assert_healthy(A, B, A, C, A, B, Step("read", {"path": "d"}, "d"), A)

    def test_identical_calls_in_one_response(self):
        assert counts([A] * 5, B) == [0, 0]

    def test_a_batch_that_is_all_refused(self):
        assert_healthy(many(12, lambda n: Step("open", {"n": n}, "denied", failed=True)))

    def test_different_questions_with_one_answer(self):
        assert_healthy(*many(20, lambda n: Step("find", {"name": n}, "[]")))

    def test_errors_with_no_text_are_no_churn(self):
        assert_healthy(*many(20, lambda n: Step("grep", {"for": n}, "", failed=True)))


class TestWaiting:
    def test_waiting_changes_no_count(self):
        assert counts(RUNNING, A, A, RUNNING, A) == [0, 0, 1, 1, 2]

    def test_a_sleep_is_never_fresh(self):
        naps = many(4, lambda n: Step("shell", {"cmd": f"sleep {n + 5}"}, ""))
        assert_stalls(*naps, policy=Policy(max_polls=3), reason="STALL_PENDING_EXPIRED", at=4)

    def test_too_many_polls_stall_at_any_threshold(self):
        assert_stalls(*[RUNNING] * 102, policy=Policy(max_stalls=99), reason="STALL_PENDING_EXPIRED", at=102)

    def test_a_poll_tool_has_its_own_timeout(self):
        dead = Step("health", {}, "connection refused", failed=True, seconds=30)
        policy = tools("health", kind="poll", pending_timeout_s=120)
        assert_stalls(*[dead] * 30, policy=policy, reason="STALL_PENDING_EXPIRED", at=6)

    def test_a_fresh_turn_restarts_the_bound(self):
        assert_healthy(*[RUNNING] * 4, A, *[RUNNING] * 3, policy=Policy(max_polls=3))

    def test_the_application_can_mark_work_pending(self):
        assert_healthy(*[replace(NOOP, pending=True)] * 9)

    def test_a_failure_is_not_taken_for_waiting(self):
        assert_stalls(*[replace(RUNNING, failed=True)] * 3, reason="STALL_REPEATED_ERROR")


PLAIN_STEPS = st.builds(
    Step,
    st.sampled_from(["a", "wait"]),
    st.sampled_from([{}, {"cmd": "sleep 60"}]),
    st.sampled_from(["running", "ok", "other"]),
    state=st.integers(0, 1),
    wrote=st.sampled_from([False, False, False, True]),
    seconds=st.just(1000),
)


@given(st.lists(st.tuples(PLAIN_STEPS, st.integers(1, 4)), max_size=12))
def test_the_adjacent_policy_is_exactly_the_plain_rule(bursts):
    steps = [step for step, times in bursts for _ in range(times)]
    expected, previous, stalls = [], None, 0
    for step in steps:
        combined = step.tool, step.args, step.state
        stalls = stalls + 1 if combined == previous and not step.wrote else 0
        previous = combined
        expected.append(stalls)
    found = replay(*steps, policy=Policy.adjacent())
    assert found.counts == expected
    assert found.stop_call == (expected.index(2) + 1 if 2 in expected else None)


def test_the_assertions_can_fail():
    with pytest.raises(AssertionError, match=r"does not stall; its counts are \[0, 1\]"):
        assert_stalls(A, A)
    with pytest.raises(AssertionError, match="stalls at call 3 as STALL_NO_STATE_CHANGE"):
        assert_stalls(A, A, A, at=2)
    with pytest.raises(AssertionError, match="stalls at call 3"):
        assert_stalls(A, A, A, reason="STALL_CYCLE")
    with pytest.raises(AssertionError, match="stalls at call 3"):
        assert_healthy(A, A, A)


def test_the_docstrings_run():
    assert doctest.testmod(testing) == (0, 3)
