"""From the paths that a user gives to the files to read."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from otel_stall.errors import InputError

STDIN = "-"


class Source(NamedTuple):
    path: str
    named: bool = True
    """False for a file that merely lies in a folder or fits a pattern, and so may be anything."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == STDIN else self.path

    @property
    def size_bytes(self) -> int | None:
        return os.path.getsize(self.path) if self.path != STDIN and os.path.isfile(self.path) else None

    def open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        if self.path == STDIN:
            return contextlib.nullcontext(sys.stdin.buffer)
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise InputError(f"{self.path}: cannot read it: {error.strerror}") from None


def sources_of(paths: Iterable[str]) -> list[Source]:
    """Each file once, in the order given. Folders and patterns are read in the order of their names."""
    sources: dict[str, Source] = {}
    for path in paths:
        found = list(_expanded(path))
        if not found:
            raise InputError(
                f"{path}: " + ("no files to read in this folder" if os.path.isdir(path) else "no such file")
            )
        for source in found:
            sources.setdefault(source.path if source.path == STDIN else os.path.realpath(source.path), source)
    return list(sources.values())


def _expanded(path: str) -> Iterator[Source]:
    if os.path.isdir(path):
        yield from _inside(path)
    elif path == STDIN or os.path.exists(path):
        yield Source(path)
    else:
        for match in sorted(glob.glob(os.path.expanduser(path), recursive=True)):
            if os.path.isdir(match):
                yield from _inside(match)
            elif os.path.isfile(match):
                yield Source(match, named=False)


def _inside(folder: str) -> Iterator[Source]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        if "otel_stall.json" in files:  # a store, perhaps the one that these files are going into
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(files):
            path = os.path.join(parent, name)
            if not name.startswith((".", "~$")) and name != "_SUCCESS" and os.path.isfile(path):
                yield Source(path, named=False)
