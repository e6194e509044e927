"""Slices and their cache change no answer."""

import os
import shutil
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.fleet import write_fleet
from otel_stall.analysis.catalog import definitions
from otel_stall.analysis.engine import Selection, open_engine, slices
from otel_stall.errors import InputError
from otel_stall.store.compaction import Compactor
from otel_stall.store.folder import Store
from otel_stall.store.listing import Listing
from otel_stall.store.schema import OUTCOMES, table_of
from tests.engine.stores import RUNS, answer, bare_shell, day, rows, run, stored
from tests.support import cli

pytestmark = pytest.mark.usefixtures("sliced")


@pytest.fixture
def builds(monkeypatch):
    """The first day of each slice that is computed."""
    built, build = [], slices.Slicer._build

    def recorded(self, piece, tables):
        built.append(piece.key.day.day)
        build(self, piece, tables)

    monkeypatch.setattr(slices.Slicer, "_build", recorded)
    return built


@pytest.fixture
def daily(monkeypatch):
    """Each day is a slice."""
    monkeypatch.setattr(Listing, "day_ranges", lambda self, _: ([day] for day in sorted(self.days)))


def entries(store):
    return sorted(Path(store.root, "cache").glob("*/*"))


def test_cold_warm_and_no_cache_all_equal_a_bare_shell(tmp_path, monkeypatch, builds):
    store = Store(tmp_path / "store")
    write_fleet(store, runs=300, days=2, unstamped=0.3)
    stored(store.root, run("overnight", "aaaa", "2026-03-01T23:59:45"), run("long", "aaa", "2026-03-01T10:00", 86_400))
    stored(store.root, run("twins", "ab") * 2, run("undated", "aaa", None))
    monkeypatch.setattr(slices, "SLICE_BYTES", 400_000)
    monkeypatch.setattr(slices, "SMALL_FILE_BYTES", 0)
    compacted = Store(shutil.copytree(store.root, tmp_path / "compacted"))
    Compactor(compacted, grace_s=0).run_to_end()
    shell = bare_shell(compacted)
    views = ("runs", "turns", "calls", "agent_stops")
    expected = [sorted(map(repr, rows(shell.sql(f"FROM {view}").to_arrow_table()))) for view in views]

    def computed():
        builds.clear()
        with open_engine(store) as engine:
            return [sorted(map(repr, rows(engine.query(f"FROM {view}")))) for view in views]

    assert computed() == expected
    assert builds.count(1) > 1
    assert computed() == expected
    assert not builds
    monkeypatch.setenv("OTEL_STALL_CACHE", "off")
    assert computed() == expected
    assert builds


@pytest.mark.parametrize("slice_bytes", [60_000, 400_000, 10**9])
def test_days_that_are_built_together_equal_a_bare_shell(tmp_path, monkeypatch, slice_bytes):
    """Runs cross the midnights within a slice and after it. Their copies lie in small files and in merged ones."""
    store, other = Store(tmp_path / "store"), Store(tmp_path / "other")
    write_fleet(store, runs=300, days=6)
    runs = [
        run(f"{name} {number}", "abaaab", f"2026-03-0{number}T23:59:35", every_s)
        for number in range(1, 6)
        for name, every_s in [("overnight", 10), ("long", 30_000)]
    ]
    stored(store.root, *runs[:8], runs[0])
    stored(other.root, *([row._replace(max_stalls=3) for row in rows] for rows in runs[4:]))
    Compactor(other, grace_s=0).run_to_end()
    store.copy_from(other)
    monkeypatch.setattr(slices, "SLICE_BYTES", slice_bytes)
    monkeypatch.setattr(slices, "SMALL_FILE_BYTES", 0)
    built, build = [], slices.Slicer._build
    monkeypatch.setattr(slices.Slicer, "_build", lambda *given: (built.append(given[1]), build(*given)))

    shell = bare_shell(store)
    with open_engine(store) as engine:
        for view in ("runs", "turns", "agent_stops", "copies"):
            expected = rows(shell.sql(f"FROM {view}").to_arrow_table())
            assert sorted(map(repr, rows(engine.query(f"FROM {view}")))) == sorted(map(repr, expected))
    assert any(len(piece.days) > 1 for piece in built) == (slice_bytes > 60_000)
    assert (len({piece.key for piece in built}) > 1) == (slice_bytes < 10**9)
    assert any(piece.highest < 2**63 - 1 for piece in built) == (slice_bytes == 60_000)


def test_compact_leaves_nothing_for_the_next_report_to_build(tmp_path, builds):
    stored(tmp_path, run("one", "aaa", outcome="failure"))
    stored(tmp_path, run("two", "ab", outcome="success"))
    assert cli("compact", "--store", str(tmp_path), "--grace", "0").exit_code == 0
    assert builds == [2]
    for command in ("report", "tune"):
        assert cli(command, "--store", str(tmp_path)).exit_code == 0
    assert builds == [2]


def test_compact_makes_no_cache_that_other_readers_would_not_find(tmp_path, monkeypatch, builds):
    stored(tmp_path / "store", run("one", "aaa"))
    for elsewhere in ("off", str(tmp_path / "mine")):
        monkeypatch.setenv("OTEL_STALL_CACHE", elsewhere)
        assert cli("compact", "--store", str(tmp_path / "store"), "--grace", "0").exit_code == 0
    assert not builds


def test_late_spans_outcomes_and_another_policy_are_never_stale(tmp_path, builds, daily):
    first, second, third, own = run("late", "aaa")
    store = stored(tmp_path, run("old", "aaaa", "2026-03-01T10:00"), [first, second, own])
    assert answer(store) == [("late", 2, None), ("old", 4, 3)]
    kept = len(entries(store))

    builds.clear()
    stored(tmp_path, [third])
    assert answer(store) == [("late", 3, 3), ("old", 4, 3)]
    assert builds == [2]
    assert len(entries(store)) == kept

    builds.clear()
    store.write_outcomes(pa.Table.from_pylist([{"id": "old", "outcome": "failure", "recorded_ns": 1}], OUTCOMES))
    assert answer(store, "SELECT run_id FROM runs WHERE outcome = 'failure'") == [("old",)]
    assert not builds

    assert answer(store, selection=Selection(max_stalls=3)) == [("late", 3, None), ("old", 4, 4)]
    stored(tmp_path, [row._replace(max_stalls=1) for row in run("old", "aaaa", "2026-03-01T10:00")])
    assert answer(store) == [("late", 3, 3), ("old", 4, 2)]


def test_a_late_span_on_another_day_moves_its_trace(tmp_path, daily):
    *calls, own = run("overnight", "aaa", "2026-03-01T23:59:45")
    store = stored(tmp_path, [*calls[:2], own])
    assert answer(store) == [("overnight", 2, None)]
    stored(tmp_path, calls[2:])
    assert answer(store) == [("overnight", 3, 3)]


def test_periods_that_start_on_one_day_keep_their_own_traces(tmp_path, daily):
    store = stored(tmp_path, *(run(f"{number}", "a", f"2026-03-0{number}T23:00") for number in (1, 2)))
    for _ in range(2):
        assert answer(store, selection=day(1)) == [("1", 1, None)]
        assert answer(store) == [("1", 1, None), ("2", 1, None)]


def test_a_query_may_give_its_own_table_the_name_of_a_working_step(tmp_path):
    store = stored(tmp_path, run("one", "aaa"))
    assert answer(store, "WITH call_keys AS (SELECT calls FROM runs) FROM call_keys") == [(3,)]


def test_a_change_to_the_sql_rebuilds(tmp_path, monkeypatch):
    store = stored(tmp_path, run("one", "aaa"))
    assert answer(store) == [("one", 3, 3)]
    stops = definitions()["stops"]
    monkeypatch.setitem(definitions(), "stops", stops._replace(select=f"FROM ({stops.select}) WHERE false"))
    assert answer(store) == [("one", 3, None)]


def test_a_damaged_or_vanished_cache_is_rebuilt(tmp_path):
    store = stored(tmp_path, run("one", "aaa"))
    assert answer(store) == [("one", 3, 3)]
    for entry in entries(store):
        entry.write_bytes(entry.read_bytes().replace(b"one", b"two") if "run_facts" in entry.name else b"")
    with open_engine(store) as engine:
        assert rows(engine.query(RUNS)) == [("one", 3, 3)]
        shutil.rmtree(tmp_path / "cache")
        assert rows(engine.query("SELECT max(stalls) FROM turns")) == [(2,)]


def test_the_cache_works_where_files_cannot_be_linked(tmp_path, monkeypatch, builds):
    def refuse(*_):
        raise OSError("another device")

    monkeypatch.setattr(os, "link", refuse)
    store = stored(tmp_path, run("one", "aaa"))
    assert answer(store) == answer(store) == [("one", 3, 3)]
    assert builds == [2]


def test_a_store_that_takes_no_cache(tmp_path, monkeypatch, user_cache):
    store = stored(tmp_path / "store", run("one", "aaa"))
    (tmp_path / "store/cache").write_text("in the way")
    assert answer(store) == [("one", 3, 3)]
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere, whatever a folder's mode
    assert answer(store) == [("one", 3, 3)]
    assert list(user_cache.glob("otel-stall/*/day=2026-03-02/*"))


def test_a_day_that_leaves_the_store_leaves_the_cache(tmp_path):
    store = stored(tmp_path, run("old", "a", "2026-03-01T10:00"), run("new", "a"))
    answer(store)
    shutil.rmtree(tmp_path / "spans/day=2026-03-01")
    assert answer(store) == [("new", 1, None)]
    assert {entry.parent.name for entry in entries(store)} == {"day=2026-03-02"}


def test_a_query_for_one_day_reads_only_what_its_traces_reach_and_later_scores(tmp_path, builds, daily):
    store = stored(
        tmp_path,
        *(run(f"noon {number}", "ab", f"2026-03-0{number}T12:00") for number in range(1, 10)),
        run("from the day before", "aaa", "2026-03-03T23:59:55")[:-1],
        run("to the day after, its own span lost", "aaa", "2026-03-04T22:00", 4 * 3600)[:-1],
        run("three days", "aaa", "2026-03-04T13:00", 86_400),
    )
    for file in store.span_files():
        if file.day.day < 3:
            Path(file.path).write_bytes(b"not to be read")
    assert answer(store, "SELECT calls, stop_call FROM runs ORDER BY 1", day(4)) == [(2, None), (3, 3), (3, 3)]
    assert builds == [4]
    assert {entry.name.split(".")[2] for entry in entries(store) if entry.parent.name > "day=2026-03-06"} == {"scores"}
    with pytest.raises(InputError, match="day=2026-03-0"):
        answer(store)


def test_a_reader_that_loses_its_files_lists_again(tmp_path):
    store = stored(tmp_path, run("one", "aaa"))
    stored(tmp_path, run("one", "aaa"), run("two", "ab"))
    with open_engine(store) as engine:
        assert Compactor(store, grace_s=0).run_to_end().removed == 2
        assert rows(engine.query(RUNS)) == [("one", 3, 3), ("two", 2, None)]
        stored(tmp_path, run("two", "ab"))
        assert Compactor(store, grace_s=0).run_to_end().removed == 2
        assert rows(engine.query("SELECT count(*) FROM calls")) == [(5,)]


def test_a_listing_survives_files_and_folders_that_vanish(tmp_path, monkeypatch):
    store = stored(tmp_path, *(run(f"{number}", "a", f"2026-03-0{number}T12:00") for number in (1, 2, 3)))
    scandir = os.scandir

    class Vanishing:
        """Takes a folder away just after it was named, and a file just after it was."""

        def __init__(self, folder):
            self.entries = list(scandir(folder))
            for entry in self.entries:
                if entry.name == "day=2026-03-01":
                    os.rename(entry.path, tmp_path / "gone")
                elif folder.endswith("day=2026-03-02"):
                    os.unlink(entry.path)

        def __enter__(self):
            return self.entries

        def __exit__(self, *exception):
            pass

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", Vanishing)
        listing = Listing.of(store)
    assert [date.day for date in listing.days] == [3]


def test_queries_during_ingest_and_compaction_never_fail_or_miscount(tmp_path):
    store = stored(tmp_path, run("0", "abaaa"))
    written, done, failures = [1], threading.Event(), []

    def churn():
        try:
            while not done.wait(0.3):
                store.write_spans(table_of([*run(str(written[0]), "abaaa"), *run("0", "abaaa")]))
                written[0] += 1
                Compactor(store, grace_s=0).run_to_end()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        while written[0] < 8 and not failures:
            before = written[0]
            found = answer(store, "SELECT calls, stop_call FROM runs")
            assert set(found) == {(5, 4)}
            assert before <= len(found) <= written[0] + 1
    finally:
        done.set()
        thread.join()
    assert not failures
