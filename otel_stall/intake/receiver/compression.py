"""Decompresses a request without ever holding more than the size limit."""

import zlib
from collections.abc import Iterator

from otel_stall.intake.receiver.memory import Claim
from otel_stall.intake.receiver.refusals import Cause, Refusal, too_large

ENCODINGS = ("gzip", "x-gzip", "deflate")

_STEP_BYTES = 256 << 10
_ONE_PASS_BYTES = 4 << 20
_MAX_MEMBERS = 1000


def encoding_of(message: bytes) -> str | None:
    """By the first bytes, as gRPC does not pass its flag on. A plain request starts with 0x0A, like neither."""
    return "gzip" if message.startswith(b"\x1f\x8b") else "deflate" if _has_zlib_header(message) else None


def inflate(body: bytes | bytearray, encoding: str, limit_bytes: int, claim: Claim) -> bytearray:
    # Past a modest size the first pass only measures, so a bomb is refused having cost no memory.
    plain = bytearray()
    size = 0
    for piece in _pieces(body, encoding):
        size += len(piece)
        if size > limit_bytes:
            raise too_large(limit_bytes)
        if size <= _ONE_PASS_BYTES:
            plain += piece
    claim.add(size)
    if size > _ONE_PASS_BYTES:
        plain.clear()
        for piece in _pieces(body, encoding):
            plain += piece
    return plain


def _pieces(body: bytes | bytearray, encoding: str) -> Iterator[bytes]:
    window = _window_bits(body, encoding)
    stream = zlib.decompressobj(window)
    members = 1
    try:
        for start in range(0, len(body), _STEP_BYTES):
            pending = bytes(body[start : start + _STEP_BYTES])
            while pending:
                if stream.eof:  # gzip allows several members, one after another
                    stream = zlib.decompressobj(window)
                    members += 1
                    if members > _MAX_MEMBERS:
                        raise zlib.error(f"over {_MAX_MEMBERS} members")
                yield stream.decompress(pending, _STEP_BYTES)
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
        if body and not stream.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise Refusal(Cause.MALFORMED, f"the body is not valid {encoding} ({error}); check Content-Encoding") from None


def _window_bits(body: bytes | bytearray, encoding: str) -> int:
    if encoding != "deflate":
        return zlib.MAX_WBITS | 16
    # HTTP's "deflate" has a zlib header, which some clients leave out.
    return zlib.MAX_WBITS if _has_zlib_header(body) else -zlib.MAX_WBITS


def _has_zlib_header(body: bytes | bytearray) -> bool:
    return len(body) >= 2 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
