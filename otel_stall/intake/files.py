"""Read files of any format: each record goes to the reader that recognises it."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from otel_stall.dialects.span import RawSpan
from otel_stall.errors import InputError
from otel_stall.intake.fields import Fields
from otel_stall.intake.identity import Namer
from otel_stall.intake.readers import atif, chat, collector_file, console, jaeger, otlp, runs
from otel_stall.intake.readers.delimited import Cells
from otel_stall.intake.readers.shapes import contents
from otel_stall.intake.readers.table import Table
from otel_stall.intake.reading import Options, Reading, Record, RefusedError, UnknownFormatError
from otel_stall.intake.records import records_of
from otel_stall.intake.transcript import Transcript

Found = tuple[RawSpan | Transcript, str | None]
"""A span or a run, and its place in the file."""

_SPAN_READERS = {"otlp-proto": collector_file, "otlp-json": otlp, "jaeger": jaeger, "console": console}
_MAX_STRANGERS = 50


class Files:
    """Reads the files of one command. Call `read` for each, then `rest`, then `close`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.run_fields, self.call_fields, self.row_fields = (
            Fields(k, options.columns) for k in ("run", "call", "row")
        )
        self.table = Table(self.row_fields)

    def read(self, file: BinaryIO, reading: Reading, on_read: Callable[[int], None] | None = None) -> Iterator[Found]:
        one = _File(self, reading)
        try:
            for record in records_of(file, reading, self.table.header, on_read):
                yield from one.read(record)
            yield from one.finish()
        finally:
            one.chats.close()
        if not self.options.one_table:
            yield from self.rest()

    def rest(self) -> Iterator[Found]:
        """The runs of a table, which are whole only when all of it has been read."""
        return ((run, None) for run in self.table.runs())

    def close(self) -> None:
        self.table.close()


class _File:
    def __init__(self, files: Files, reading: Reading) -> None:
        self._files, self._reading = files, reading
        self._namer = Namer(reading.name)
        self.chats = chat.Chats(files.run_fields, reading, self._namer)
        self._formats: set[str] = set()
        # Records of no known shape. They are bad lines if others turn out good; if none do, the file is not for us.
        self._strangers: list[Record] = []
        self._inner_lists = 0

    def read(self, record: Record, depth: int = 0) -> Iterator[Found]:
        try:
            name = self._format_of(record.value)
            if name is None and depth < 3 and (inner := contents(record.value)) is not None:
                # A wrapper that was streamed comes in pieces, which all have its group.
                self._inner_lists -= 1
                group = record.group if record.group and len(inner) == 1 else self._inner_lists
                for number, value in enumerate(inner, 1):
                    place = f"{record.place}, item {number}" if len(inner) > 1 else record.place
                    yield from self.read(Record(value, place, group), depth + 1)
                return
            name = name or self._chosen_format()
            if name is None:
                self._strangers.append(record)
            else:
                self._formats.add(name)
            if self._strangers and (self._formats or len(self._strangers) > _MAX_STRANGERS):
                self._judge_strangers()
            if name is not None:
                for found in self._read_as(name, record):
                    yield found, record.place
        except (RefusedError, UnknownFormatError):
            raise
        except InputError as error:
            self._reading.bad(record.place, error)

    def finish(self) -> Iterator[Found]:
        self._judge_strangers()
        for run in self.chats.runs():
            yield run, None

    def _format_of(self, value: object) -> str | None:
        if isinstance(value, Cells):
            return "table"
        chosen = self._chosen_format()
        return next((name for name in self._formats_of(value) if chosen in (None, name.removesuffix(" message"))), None)

    def _formats_of(self, value: object) -> Iterator[str]:
        files = self._files
        yield from (name for name, reader in _SPAN_READERS.items() if reader.recognises(value))
        if atif.recognises(value):
            yield "atif"
        is_message = chat.is_message(value)
        if isinstance(value, dict) and not is_message:
            key = files.run_fields.keys(value).get("calls")
            if key and key.lower() == "calls" and not isinstance(value[key], int):
                yield "runs"
        if chat.is_conversation(value, files.run_fields) and not chat.continues(value):
            yield "chat"
        if isinstance(value, dict):
            row = files.row_fields.keys(value)
            if is_message and not ("tool" in row and "result" in row and "run_id" in row):
                yield "chat message"
            if (key := files.run_fields.keys(value).get("calls")) and isinstance(value[key], list):
                yield "runs"
            if "tool" in row and not {"run_id", "args", "result"}.isdisjoint(row):
                yield "table"

    def _chosen_format(self) -> str | None:
        chosen = self._files.options.input_format
        return None if chosen in ("csv", "tsv", "parquet", "otlp-proto") else chosen

    def _read_as(self, name: str, record: Record) -> Iterator[RawSpan | Transcript]:
        files, reading = self._files, self._reading
        if name in _SPAN_READERS:
            yield from _SPAN_READERS[name].read(record, reading)
        elif name == "runs":
            yield self._namer.named(runs.read(record.value, files.run_fields, files.call_fields, reading))
        elif name == "atif":
            yield self._namer.named(*atif.read(record.value, files.run_fields, reading))
        elif name == "chat":
            yield self.chats.whole(record)
        elif name == "chat message":
            self.chats.add(record)
        else:
            files.table.add(record, reading)

    def _judge_strangers(self) -> None:
        strangers, self._strangers = self._strangers, []
        for value, place, _ in strangers:
            if not self._formats:
                raise UnknownFormatError(self._reading.located(place, self._complaint(value)))
            if "chat message" in self._formats and isinstance(value, dict) and "type" in value:
                self._reading.skipped["log entry of another kind"] += 1
            elif "console" in self._formats and not (isinstance(value, dict) and "start_time" in value):
                self._reading.skipped["line of other output"] += 1
            elif value != {} or "otlp-json" not in self._formats:  # an empty request is a valid one
                self._reading.bad(place, self._complaint(value))

    def _complaint(self, value: object) -> str:
        if not isinstance(value, dict):
            return f"expected a JSON object, not {value!r:.60}"
        if "runs" in self._formats:
            return 'a run needs "calls", a list'
        header, names = self._files.table.header, list(value)
        if "table" in self._formats and header.lacking(names):
            return header.complaint(names)
        keys = ", ".join(name[:40] for name in names[:30]) or "none"
        return (
            f'not spans, a run with "calls", a chat or a row with a "tool" (its keys: {keys}); '
            "if it is a row of a table, name its columns with --column tool=NAME and the like"
        )
