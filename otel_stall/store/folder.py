"""The files of a store. Each appears atomically under a name of its own and is never changed.

    otel_stall.json                                   the format version
    spans/day=2026-03-02/<first>-<last>-<id>.parquet  spans that started on that UTC day
    outcomes/<id>.parquet

`first` and `last` are the earliest start and the latest end in the file, in Unix seconds, so a listing
alone tells which files a run can reach into.
"""

import contextlib
import datetime
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from otel_stall.errors import InputError
from otel_stall.store.schema import DAY_NS, FORMAT_VERSION, OUTCOMES, SPANS

ROW_GROUP_ROWS = 122_880
TEMPORARY_SUFFIX = ".tmp"
_MARKER = "otel_stall.json"
_SPAN_FILE = re.compile(r"/day=(\d{4}-\d\d-\d\d)/(?:(\d+)-(\d+)-)?[^/]*$")
_UNIQUE_COLUMNS = ("span_id", "start_ns", "duration_ns", "call_fp", "result_fp", "call_key", "call_id")

SPAN_WRITE_OPTIONS = {
    "compression": "zstd",
    "use_dictionary": [name for name in SPANS.names if name not in _UNIQUE_COLUMNS],
    "column_encoding": {"start_ns": "DELTA_BINARY_PACKED", "duration_ns": "DELTA_BINARY_PACKED"},
    "write_statistics": ["trace_key", "start_ns", "role", "origin"],
    "store_schema": False,
}


class SpanFile(NamedTuple):
    path: str
    day: datetime.date
    first_s: int
    last_s: int
    size_bytes: int
    modified_s: float


def day_of(time_ns: int) -> datetime.date:
    return datetime.date(1970, 1, 1) + datetime.timedelta(days=time_ns // DAY_NS)


class Store:
    """A folder of Parquet files. Making one touches nothing; the folder appears with the first write."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.fspath(location)
        self.filesystem = pyarrow.fs.LocalFileSystem()
        self.root = os.path.abspath(os.path.expanduser(self.location)).replace(os.sep, "/")

    def check_format(self) -> bool:
        """Whether there is a store here. Raises `InputError` for one that this release cannot read."""
        try:
            with self.filesystem.open_input_stream(f"{self.root}/{_MARKER}") as file:
                version = json.loads(file.read())["format"]
        except (FileNotFoundError, NotADirectoryError):
            return False
        except (ValueError, KeyError, TypeError):
            raise InputError(f'{self.location}: {_MARKER} is damaged; it should hold {{"format": 1}}') from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.location}: the store has format version {version}, and this otel-stall reads "
                f"version {FORMAT_VERSION}; upgrade otel-stall"
            )
        return True

    def span_files(self) -> list[SpanFile]:
        files = []
        for info in self._parquet_files("spans"):
            if found := _SPAN_FILE.search(info.path):
                day = datetime.date.fromisoformat(found[1])
                midnight_s = (day - day_of(0)).days * 86_400
                first_s, last_s = int(found[2] or midnight_s), int(found[3] or midnight_s + 86_400)
                files.append(SpanFile(info.path, day, first_s, last_s, info.size, info.mtime_ns / 1e9))
        return sorted(files)

    def outcome_files(self) -> list[str]:
        return sorted(info.path for info in self._parquet_files("outcomes"))

    def span_path(self, first_ns: int, last_ns: int) -> str:
        """A new path, relative to the root, for spans that start on one day, from `first_ns`, and end by `last_ns`."""
        return f"spans/day={day_of(first_ns)}/{first_ns // 10**9}-{last_ns // 10**9 + 1}-{uuid.uuid4().hex}.parquet"

    def write_spans(self, table: pa.Table) -> None:
        """Store a table of `SPANS`, a file a day. When this returns, the spans survive a crash."""
        days = pc.divide(table["start_ns"], DAY_NS)
        distinct = pc.unique(days)
        for day in distinct:
            part = table if len(distinct) == 1 else table.filter(pc.equal(days, day))
            last_ns = pc.max(pc.add(part["start_ns"], part["duration_ns"])).as_py()
            with self.create(self.span_path(pc.min(part["start_ns"]).as_py(), last_ns)) as file:
                pq.write_table(part, file, row_group_size=ROW_GROUP_ROWS, **SPAN_WRITE_OPTIONS)

    def write_outcomes(self, table: pa.Table) -> None:
        with self.create(f"outcomes/{uuid.uuid4().hex}.parquet") as file:
            pq.write_table(table, file, compression="zstd")

    def copy_from(self, staged: "Store") -> None:
        """Add another store's spans to this one. If that fails, take back what was copied."""
        copied = []
        try:
            for source in staged.span_files():
                path = source.path.removeprefix(staged.root + "/")
                with staged.filesystem.open_input_stream(source.path) as data, self.create(path) as file:
                    shutil.copyfileobj(data, file, 1 << 20)
                copied.append(f"{self.root}/{path}")
        except OSError:
            for path in copied:
                with contextlib.suppress(OSError):
                    self.remove(path)
            raise

    def remove(self, path: str) -> None:
        """Delete a file by its full path. Another process may have been first."""
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(path)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """A new file at a path relative to the root. It appears, whole and durable, when the block ends well."""
        if not self.check_format():
            # SQL engines refuse a pattern that matches no file, so a store always has one file of outcomes.
            with _atomic_file(f"{self.root}/outcomes/none.parquet") as file:
                pq.write_table(OUTCOMES.empty_table(), file)
            with _atomic_file(f"{self.root}/{_MARKER}") as file:
                file.write(json.dumps({"format": FORMAT_VERSION}).encode() + b"\n")
        with _atomic_file(f"{self.root}/{path}") as file:
            yield file

    def _parquet_files(self, folder: str) -> list[pyarrow.fs.FileInfo]:
        selector = pyarrow.fs.FileSelector(f"{self.root}/{folder}", recursive=True, allow_not_found=True)
        return [
            info
            for info in self.filesystem.get_file_info(selector)
            if info.is_file and info.extension == "parquet" and not info.base_name.startswith((".", "_"))
        ]


@contextlib.contextmanager
def _atomic_file(path: str) -> Iterator[IO[bytes]]:
    folder = os.path.dirname(path)
    _make_folder(folder)
    temporary = f"{folder}/.{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    _sync_folder(folder)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if parent != folder:
            _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    """Make a new name in a folder survive a power cut. Windows has no such call, and needs none."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
