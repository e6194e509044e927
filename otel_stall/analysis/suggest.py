"""Learn tools' settings from history: find candidates in `near_repeats`, replay each, and let `choosing` decide."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from otel_stall.analysis.binomial import check_budget, trials_needed
from otel_stall.analysis.choosing import BAD, Change, Choice, Evidence, choose, stands_out
from otel_stall.analysis.engine import Engine
from otel_stall.analysis.engine.replay import replay_script
from otel_stall.analysis.named import text_of
from otel_stall.analysis.tuning import BUDGET, CONFIDENCE
from otel_stall.analysis.wording.figures import counted
from otel_stall.rule.fingerprint import short_hash
from otel_stall.rule.policy import REPLY, SIGNALS, Policy, for_tool
from otel_stall.store.schema import table_from

MAX_CANDIDATES = 24
"""Of those for volatile arguments and results. The ones seen in the most bad runs are replayed."""
_MAX_ARGUMENTS = 3
_BOUNDING_SHARE = 0.6
_POLLING_SHARE = 0.1
"""A poll repeats as a matter of course. A shell that repeats in a few of its many healthy runs is none."""

_VARIANT_TOOLS = pa.schema(
    [("variant", pa.int64()), ("tool", pa.string()), ("salt", pa.int64()), ("is_cumulative", pa.bool_())]
)
_Row = dict[str, Any]


class Setting(NamedTuple):
    tool: str
    name: str
    value: Any
    """For `ignore_args`, the names to add."""


@dataclass(frozen=True)
class Suggestion:
    """Settings that go together, and how they alone would change what the policy does. `None` is unknown."""

    settings: tuple[Setting, ...]
    more_stops: int
    more_false_stops: int | None
    more_finished_stops: int
    """Of runs that have no outcome and came to their own end."""
    loops_gained: int
    """New stops of runs that failed or were cut off."""
    calls_saved: int
    tokens_saved: int | None
    seconds_saved: float | None
    example_run_id: str
    false_stop_bound: float | None
    """For the whole policy with this suggestion and those before it."""
    is_taken: bool


@dataclass(frozen=True)
class Suggestions:
    evidence: Evidence
    found: list[Suggestion]

    def taken(self) -> list[Setting]:
        return [setting for one in self.found if one.is_taken for setting in one.settings]


def suggest(engine: Engine, policy: Policy, budget: float = BUDGET, confidence: float = CONFIDENCE) -> Suggestions:
    """Settings to add to `policy`, which must be the one that the engine replays."""
    check_budget(budget, confidence)
    runs, evidence = _split(engine, budget, confidence)
    polls, waits = _polls(runs, policy)
    candidates = [*polls, *waits, *_volatile(runs.ask("volatile"))]
    policies = [with_settings(policy, candidate) for candidate in candidates]
    alone = runs.changes(candidates, policies, is_cumulative=False) if candidates else []

    def in_turn(order: list[int]) -> list[Change]:
        chosen, growing = [candidates[variant] for variant in order], [policy]
        for candidate in chosen:
            growing.append(with_settings(growing[-1], candidate))
        return runs.changes(chosen, growing[1:], is_cumulative=True)

    choices = choose(evidence, [candidate in polls for candidate in candidates], alone, in_turn)
    return Suggestions(evidence, [_evaluated(candidates[one.variant], one, alone, evidence) for one in choices])


def hint(engine: Engine) -> str | None:
    """A pointer to `suggest`, if a look at the cached tables finds that it may have something."""
    runs = _Runs(engine, by_outcomes=False)
    rows = [row for row in runs.ask("volatile") if row["bad"] >= 3 * row["healthy"] and _settings_of(row)]
    fleet = _by_health(runs.ask("totals")) if rows else Counter()
    for row in rows:
        if stands_out(row["bad"], max(row["runs"], row["bad"]), fleet):
            return (
                f"In {counted(row['bad'], 'run')} that went badly and did not stall, {row['tool']} was called again "
                "and again with only an argument or some numbers changing. `otel-stall suggest` looks for settings "
                "that would show such loops."
            )
    return None


def recorded_settings(engine: Engine) -> dict[str, Any]:
    """The commonest threshold, window and signals of the runs, as far as they differ from the defaults."""
    found = engine.query(
        "SELECT max_stalls, window_turns, signals FROM steps GROUP BY 1, 2, 3 ORDER BY count(*) DESC, 1, 2, 3 LIMIT 1"
    ).to_pylist()
    if not found:
        return {}
    settings = {"max_stalls": found[0]["max_stalls"], "window": found[0]["window_turns"]}
    settings |= {name: name in (found[0]["signals"] or "") for name in SIGNALS}
    return {name: value for name, value in settings.items() if value not in (None, getattr(Policy(), name))}


def with_settings(policy: Policy, settings: Iterable[Setting]) -> Policy:
    tools = {tool: dict(own) for tool, own in policy.tools.items()}
    for tool, name, value in settings:
        own = tools.setdefault(tool, {})
        own[name] = list(dict.fromkeys([*own.get(name, ()), *value])) if name == "ignore_args" else value
    return dataclasses.replace(policy, tools=tools)


class _Runs:
    """Runs the files of `queries/suggest/`."""

    def __init__(self, engine: Engine, by_outcomes: bool, last_key: int | None = None) -> None:
        self._engine = engine
        # As SQL, since making an Arrow table loads pandas where that is installed, and would double a report's time.
        key = "NULL" if last_key is None else f"{last_key:d}"
        self._split = f"SELECT {by_outcomes} AS by_outcomes, CAST({key} AS BIGINT) AS last_key"

    def ask(self, name: str) -> list[_Row]:
        return self.select(text_of(f"suggest/{name}"))

    def select(self, sql: str, trial: str = "", **tables: pa.Table) -> list[_Row]:
        # A second WITH goes on the first, so that the query's ORDER BY stays outermost.
        body = "\n".join(line for line in sql.split("\n") if not line.startswith("--"))
        body = f", {body.removeprefix('WITH')}" if body.startswith("WITH") else body
        sql = f"WITH split AS ({self._split}), evidence AS ({text_of('suggest/evidence')}) {body}"
        rows: list[_Row] = self._engine.query(sql, tables, trial).to_pylist()
        return rows

    def changes(
        self, candidates: Sequence[tuple[Setting, ...]], policies: Sequence[Policy], is_cumulative: bool
    ) -> list[Change]:
        """Each policy is replayed on the runs that its candidate could change."""
        tools = [
            {"variant": variant, "tool": tool, "salt": short_hash(str(variant)), "is_cumulative": is_cumulative}
            for variant, candidate in enumerate(candidates)
            for tool in sorted({setting.tool for setting in candidate})
        ]
        script = replay_script(policies, runs=text_of("suggest/variants") + ";")
        rows = self.select(text_of("suggest/changes"), script, variant_tools=table_from(tools, _VARIANT_TOOLS))
        return [Change(**row) for row in rows]


def _split(engine: Engine, budget: float, confidence: float) -> tuple[_Runs, Evidence]:
    """Outcomes are the evidence if there are enough. Keys are hashes, so the lowest ones are a random part."""
    runs, needed = _Runs(engine, by_outcomes=False), trials_needed(0, budget, confidence)
    totals = runs.ask("totals")
    trials = _by_health(row for row in totals if row["is_trial"])
    by_outcomes = trials["success"] >= needed or trials["finished"] < min(trials["success"], needed - trials["success"])
    healthy = trials["success"] + (0 if by_outcomes else trials["finished"])
    runs = _Runs(engine, by_outcomes)
    if healthy >= needed:
        [last] = runs.select(
            "SELECT max(run_key) AS last_key FROM (SELECT run_key FROM evidence WHERE is_healthy AND left_out IS NULL "
            f"ORDER BY run_key LIMIT {max(needed, int(healthy * _BOUNDING_SHARE)):d}) AS first_runs"
        )
        runs = _Runs(engine, by_outcomes, last["last_key"])
        totals = runs.ask("totals")
    choosing = _by_health(row for row in totals if not row["bounds"])
    bounding, stopped = (sum(row[name] for row in totals if row["bounds"]) for name in ("runs", "stopped"))
    return runs, Evidence(by_outcomes, choosing, bounding, stopped, budget, confidence)


def _by_health(totals: Iterable[_Row]) -> Counter[str]:
    return sum((Counter({row["health"]: row["runs"]}) for row in totals), Counter[str]())


def _polls(runs: _Runs, policy: Policy) -> tuple[list[tuple[Setting, ...]], list[tuple[Setting, ...]]]:
    """Candidates that make a tool a poll, and ones that end a wait sooner."""
    rows = [row for row in runs.ask("polls") if _can_name(row["tool"])]
    has_stops = any(row["healthy_stopped"] for row in rows)
    users = {row["tool"]: row["healthy"] for row in runs.ask("users")} if has_stops else {}
    polls, waits = list[tuple[Setting, ...]](), list[tuple[Setting, ...]]()
    for row in rows:
        tool, max_polls = row["tool"], row["max_polls"]
        is_shorter = max_polls is not None and max_polls < for_tool(policy, tool).max_polls
        bound = (Setting(tool, "max_polls", max_polls),) if is_shorter else ()
        if row["healthy_stopped"] >= max(1, _POLLING_SHARE * users.get(tool, 0)):
            polls.append((Setting(tool, "kind", "poll"), *bound))
        elif bound and row["bad_waiting"]:
            waits.append(bound)
    return polls, waits


def _volatile(rows: list[_Row]) -> list[tuple[Setting, ...]]:
    """A candidate for each row, and one for all tools in which the same things change: a cycle needs them all."""
    singles = [settings for row in rows if (settings := _settings_of(row))][:MAX_CANDIDATES]
    alike: dict[str, list[Setting]] = {}
    for settings in singles:
        alike.setdefault(repr([setting[1:] for setting in settings]), []).extend(settings)
    together = [tuple(settings) for settings in alike.values() if len({setting.tool for setting in settings}) > 1]
    return sorted([*singles, *together], key=_size)


def _size(settings: tuple[Setting, ...]) -> int:
    return sum(len(setting.value) if setting.name == "ignore_args" else 1 for setting in settings)


def _settings_of(row: _Row) -> tuple[Setting, ...]:
    """None where an argument's name was stored as a hash, or the arguments have no names."""
    tool, names = row["tool"], row["changed_args"].split(",") if row["changed_args"] else []
    if not _can_name(tool) or len(names) > _MAX_ARGUMENTS or any(name[:1] in "#*." for name in names):
        return ()
    arguments = [Setting(tool, "ignore_args", [unquote(name) for name in names])] if names else []
    return (*arguments, *[Setting(tool, "ignore_numbers", True)] * row["changed_numbers"])


def _can_name(tool: str | None) -> bool:
    return tool not in (None, "", "*", REPLY)


def _evaluated(settings: tuple[Setting, ...], choice: Choice, alone: list[Change], evidence: Evidence) -> Suggestion:
    own = [row for row in alone if row.variant == choice.variant]
    wasteful = [row for row in own if row.health not in evidence.healthy]

    def more_stops(*healths: str) -> int:
        return sum(row.change * row.runs for row in own if row.health in healths)

    def saved(name: str) -> Any:
        known = [getattr(row, name) for row in wasteful if getattr(row, name) is not None]
        return round(sum(known), 3) if known else None

    has_outcomes = any(row.change and row.health in ("success", "gave_up", "failure") for row in own)
    has_successes = evidence.by_outcomes or evidence.choosing["success"] > 0 or more_stops("success") != 0
    is_poll = settings[0].name == "kind"
    examples = [
        row for row in own if (row.change < 0 and row.health in evidence.healthy) or (row.change > 0 and not is_poll)
    ]
    return Suggestion(
        settings=settings,
        more_stops=sum(row.change * row.runs for row in own),
        more_false_stops=more_stops("success") if has_outcomes and has_successes else None,
        more_finished_stops=more_stops("finished"),
        loops_gained=sum(row.runs for row in own if row.change > 0 and row.health in BAD),
        calls_saved=saved("calls_saved") or 0,
        tokens_saved=saved("tokens_saved"),
        seconds_saved=saved("seconds_saved"),
        example_run_id=min(examples, key=lambda row: (row.health not in BAD, row.example_run_id)).example_run_id,
        false_stop_bound=choice.false_stop_bound,
        is_taken=choice.is_taken,
    )
