"""Put recommendations into a policy file, and keep all else that it holds, comments included."""

import contextlib
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import SingleKey

from otel_stall.analysis.tuning import Group, Tuning
from otel_stall.analysis.wording import toml_key
from otel_stall.config import load_policy, read_policy_text
from otel_stall.errors import InputError
from otel_stall.rule.policy import Policy, for_agent


@dataclass(frozen=True)
class Revision:
    text: str | None
    """The file's new text, or `None` if there is nothing to set."""
    notes: list[str]


def check_writable(by: tuple[str, ...]) -> None:
    if set(by) - {"agent", "nudge_at"}:
        raise InputError(
            "a policy has one threshold for all and one for each agent, so --write goes with no --by or with "
            "--by agent; to write a policy for one model or service, choose its runs with --where"
        )


def revised(path: str, tuning: Tuning, pooled: Tuning | None = None) -> Revision:
    """The policy at `path` with the tuning's recommendations.

    In a file with no threshold for all agents, `pooled` gives one, for agents with too few runs of their own.
    """
    check_writable(tuning.by)
    exists = os.path.exists(path)
    policy = load_policy(path) if exists else Policy()
    text = read_policy_text(path) if exists else ""

    by_agent: dict[str | None, list[Group]] = {}
    for group in tuning.groups:
        if group.values.get("agent") is not None or not tuning.by:
            by_agent.setdefault(group.values.get("agent"), []).append(group)
    if pooled and "max_stalls" not in map(str.lower, tomllib.loads(text)):
        by_agent = {None: pooled.groups, **by_agent}

    notes, changed = [], False
    for agent, groups in by_agent.items():
        where = "" if agent is None else f" under [agents.{toml_key(agent)}]"
        current = for_agent(policy, agent)
        # The nudge may be set in code, so a file that disagrees with the only evidence there is gets a warning.
        fitting = [group for group in groups if group.nudge_at == current.nudge_at or len(groups) == 1]
        if not fitting or not fitting[0].recommended:
            why = "there is no recommendation yet" if fitting else "no runs were nudged as this policy nudges"
            notes.append(f"max_stalls{where} is left as it was: {why}")
            continue
        max_stalls, nudge_at = fitting[0].recommended.max_stalls, fitting[0].nudge_at
        text, changed = _with_threshold(path, text, agent, max_stalls), True
        notes.append(f"set max_stalls = {max_stalls}{where}")
        if nudge_at != current.nudge_at:
            runs = f"nudged at {nudge_at}" if nudge_at else "not nudged"
            notes.append(f"that holds for runs that are {runs}, and the file's nudge_at differs")
    if not changed:
        return Revision(None, notes)
    return Revision(text.replace("\n", "\r\n") if exists and _has_crlf(path) else text, notes)


def _spelling(table: Mapping[str, Any], key: str) -> str:
    """A key as the file spells it: policies ignore letter case."""
    return next((given for given in table if given.lower() == key), key)


def _with_threshold(path: str, text: str, agent: str | None, max_stalls: int) -> str:
    """Among dotted keys, a new table's header would capture the settings below it. So each edit is read back."""
    expected = tomllib.loads(text)
    _set(expected, agent, max_stalls, str, dict)
    for new_table in (tomlkit.table, tomlkit.inline_table):
        with contextlib.suppress(ValueError, TOMLKitError):
            document = tomlkit.parse(text)
            _set(document, agent, max_stalls, _key, new_table)
            if tomllib.loads(edited := tomlkit.dumps(document)) == expected:
                return edited
    raise InputError(f"{path}: cannot be edited without changing other settings; write to a new file, and copy from it")


def _set(
    table: Any, agent: str | None, max_stalls: int, key: Callable[[str], object], new_table: Callable[[], object]
) -> None:
    for name in () if agent is None else (_spelling(table, "agents"), agent):
        if name not in table:
            table[key(name)] = new_table()
        table = table[name]
    table[_spelling(table, "max_stalls")] = max_stalls


def _key(name: str) -> SingleKey:
    """tomlkit would spell some characters in ways that only TOML 1.1 allows."""
    return SingleKey(name, original=toml_key(name))


def _has_crlf(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\r" in file.read()
