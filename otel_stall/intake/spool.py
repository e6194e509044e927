"""Bring together the records of each run, wherever in a file they lie, in bounded memory."""

import itertools
import operator
import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any

from otel_stall.intake import limits


class Spool:
    """Records wait in a private temporary database, which SQLite keeps on disk and removes when it is closed."""

    def __init__(self) -> None:
        self._db: sqlite3.Connection | None = None
        self._last: tuple[str, int] | None = None

    def add(self, run: str, record: object) -> None:
        try:
            self._add(run, pickle.dumps(record, pickle.HIGHEST_PROTOCOL))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot use the temporary folder ({error}); set TMPDIR to one with room") from None

    def _add(self, run: str, data: bytes) -> None:
        if self._db is None:
            self._db = sqlite3.connect("")
            self._db.executescript(
                "PRAGMA journal_mode = OFF; CREATE TABLE runs (id BLOB UNIQUE);"
                "CREATE TABLE records (run INTEGER, data BLOB); CREATE INDEX by_run ON records (run);"
            )
        if self._last is None or self._last[0] != run:
            key = (run.encode("utf-8", "surrogatepass"),)
            self._db.execute("INSERT OR IGNORE INTO runs VALUES (?)", key)
            self._last = run, self._db.execute("SELECT rowid FROM runs WHERE id = ?", key).fetchone()[0]
        self._db.execute("INSERT INTO records VALUES (?, ?)", (self._last[1], data))

    def runs(self) -> Iterator[tuple[list[Any], bool]]:
        """Each run's records, and whether that is all of them: a run past the limits comes with its first only.

        Runs come in the order of their first records. The spool is empty afterwards.
        """
        if self._db is None:
            return
        rows = self._db.execute("SELECT run, data FROM records ORDER BY run, rowid")
        for _, group in itertools.groupby(rows, operator.itemgetter(0)):
            records: list[Any] = []
            size = 0
            for _, data in group:
                size += len(data)
                if size > limits.MAX_RUN_BYTES or len(records) >= limits.MAX_RUN_CALLS:
                    yield records[:1] or [pickle.loads(data)], False
                    break
                records.append(pickle.loads(data))
            else:
                yield records, True
        self.close()

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = self._last = None
