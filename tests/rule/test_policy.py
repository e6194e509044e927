import doctest
import pickle

import pytest

from otel_stall import Policy, load_policy
from otel_stall.rule import policy as policy_module
from otel_stall.rule.policy import for_agent, for_tool, may_halt

TOML = """\
max_stalls = 3
holdout = 0.05

[agents.researcher]
max_stalls = 4
nudge_at = 2

[agents.researcher.tools.job_status]
max_polls = 7

[tools."*"]
ignore_args = ["progress_note"]

[tools.job_status]
kind = "poll"
ignore_args = ["trace"]
pending_timeout_s = 120
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(TOML)
    return path


def test_overrides_apply_by_agent_and_by_tool(file):
    policy = load_policy(file)
    researcher = for_agent(policy, "researcher")
    assert (policy.max_stalls, researcher.max_stalls, researcher.nudge_at, researcher.holdout) == (3, 4, 2, 0.05)
    rules = for_tool(researcher, "job_status")
    assert (rules.kind, rules.max_polls, rules.pending_timeout_s) == ("poll", 7, 120)
    assert rules.ignore_args == {"progress_note", "trace"}
    assert for_tool(policy, "other").ignore_args == {"progress_note"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(file, tmp_path, encoding):
    saved = tmp_path / "saved.toml"
    saved.write_bytes(("# café\n" + TOML).replace("\n", "\r\n").encode(encoding))
    assert load_policy(saved) == load_policy(file)


def test_the_environment_overrides_the_file(file, monkeypatch):
    monkeypatch.setenv("OTEL_STALL_POLICY", str(file))
    monkeypatch.setenv("OTEL_STALL_MODE", "Observe")
    monkeypatch.setenv("OTEL_STALL_MAX_STALLS", "5")
    monkeypatch.setenv("OTEL_STALL_CHURN", "false")
    policy = load_policy()
    assert (policy.mode, policy.max_stalls, policy.churn, policy.holdout) == ("observe", 5, False, 0.05)
    monkeypatch.setenv("OTEL_STALL_MAX_STALLS", "many")
    with pytest.raises(ValueError, match="OTEL_STALL_MAX_STALLS: max_stalls must be a whole number"):
        load_policy()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "max_stalls = 2\n[agents.triage]\nmax_stall = 3",
            r'line 3: unknown key "max_stall" under \[agents.triage\]; did you mean "max_stalls"\?',
        ),
        ("# max_stalls\nmax_stalls = 0", "line 2: max_stalls must be a whole number from 1 up, not 0"),
        ("max_stalls = true", "line 1: max_stalls must be a whole number"),
        ("holdout = 5", "line 1: holdout must be a share from 0 to 1"),
        ('[tools.a]\nkind = "read"\n[tools.b]\nkind = "pol"', r"line 4: kind under \[tools.b\] must be"),
        ('[tools.a]\nmasks = ["("]', "line 2: masks .* valid regular expressions"),
        ('[tools]\nkind = "poll"', r"line 2: \[tools.kind\] must be a table"),
        ("\nmode = halt", "not valid TOML.*line 2"),
    ],
)
def test_a_bad_file_is_told_by_name_line_and_cause(file, text, message):
    file.write_text(text)
    with pytest.raises(ValueError, match=f"policy.toml.*{message}"):
        load_policy(file)


def test_a_policy_is_frozen_and_can_be_sent_to_another_process():
    settings = {"a": {"kind": "poll"}}
    policy = Policy(tools=settings)
    settings["a"]["kind"] = "ignore"
    assert policy.tools["a"]["kind"] == "poll"
    with pytest.raises(TypeError):
        policy.tools["a"]["kind"] = "ignore"
    assert pickle.loads(pickle.dumps(policy)) == policy


def test_the_holdout_is_a_steady_share_that_the_salt_redraws():
    def held(**settings):
        policy = Policy(**settings)
        return {n for n in range(4000) if not may_halt(policy, f"{n:032x}")}

    assert 340 < len(held(holdout=0.1)) < 460
    assert held(holdout=0.1) == held(holdout=0.1) != held(holdout=0.1, holdout_salt="again")
    assert (len(held()), len(held(holdout=1)), len(held(mode="observe"))) == (0, 4000, 4000)


def test_the_docstrings_run():
    assert doctest.testmod(policy_module) == (0, 1)
