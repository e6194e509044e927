"""What a file may hold. docs/files.md states each limit; a file itself may be of any size."""

MAX_RECORD_CHARS = 128 << 20
"""One line, row, framed message or element of a top-level list. Twice the request limit that OTLP recommends."""
MAX_RECORD_BRACKETS = 3_000_000
"""`[` and `{` in one record. Each costs far more memory parsed than it does as text."""
MAX_DEPTH = 256
"""Well under what Python can compare, pickle and encode."""
MAX_RUN_CALLS = 500_000
MAX_RUN_BYTES = 512 << 20
MAX_LINE_SEPARATORS = 10_000_000
MAX_EMPTY_ROWS = 2_000_000
"""In a row. A spreadsheet saved to its very end has half as many."""
MAX_LABELS = 64

# A looping agent compresses extremely well, so the ratio alone would refuse the very files that matter.
FREE_EXPANSION_BYTES = 512 << 20
MAX_EXPANSION = 500

RECORD_TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD_CHARS >> 20} MiB; write one run or span a line"
TOO_MANY_BRACKETS = f"a record has more than the limit of {MAX_RECORD_BRACKETS:,} lists and objects"
RUN_TOO_LARGE = (
    f"a run has more than the limit of {MAX_RUN_CALLS:,} calls or {MAX_RUN_BYTES >> 20} MiB; "
    "check that the run id tells runs apart"
)
EXPANDS_TOO_FAR = (
    f"the file expands past the limit of {FREE_EXPANSION_BYTES >> 20} MiB and {MAX_EXPANSION} times its size; "
    "if it is what you expect, decompress it first"
)


def expands_too_far(packed_bytes: int, unpacked_bytes: int) -> bool:
    return unpacked_bytes > max(FREE_EXPANSION_BYTES, packed_bytes * MAX_EXPANSION)
