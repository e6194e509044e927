"""A request's way from bytes to an answer, the same for both protocols, with the back-pressure along it."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_stall.intake.receiver import allocator
from otel_stall.intake.receiver.committer import Committer
from otel_stall.intake.receiver.compression import inflate
from otel_stall.intake.receiver.counters import Counters
from otel_stall.intake.receiver.decoding import Batch, Decoder
from otel_stall.intake.receiver.log import Warnings
from otel_stall.intake.receiver.memory import Budget, Claim
from otel_stall.intake.receiver.refusals import Cause, Refusal, sendable
from otel_stall.intake.receiver.settings import MIB, Settings
from otel_stall.intake.receiver.workers import Workers

# Under the Collector's five-second gRPC timeout: a refusal is cheaper than a timeout and a duplicate.
MAX_DELAY_S = 3.0
_WORKERS_AT_DELAY_S = 0.05
_LARGE_BYTES = 4 * MIB


@dataclass
class Payload:
    body: bytes | bytearray
    is_json: bool = False
    encoding: str | None = None


class _Lane:
    """Decoding threads and their queue. Large requests have their own, so small ones never wait for them."""

    def __init__(self, decode: Callable[[bytes | bytearray, bool, Claim], Batch], threads: int) -> None:
        self.decode = decode
        self.threads = ThreadPoolExecutor(threads, "decode")
        self.decoding = 0
        self.admitted_at: dict[Claim, float] = {}

    def delay_s(self) -> float:
        """How long the oldest unanswered request has been here."""
        now = time.monotonic()
        return now - next(iter(self.admitted_at.values()), now)

    def admit(self, claim: Claim) -> None:
        if self.delay_s() > MAX_DELAY_S:
            raise Refusal(Cause.BUSY, "the receiver is behind; retry shortly")
        self.admitted_at[claim] = time.monotonic()


class Pipeline:
    def __init__(
        self, decoder: Decoder, write: Callable[[pa.Table], object], settings: Settings, counters: Counters
    ) -> None:
        self._settings = settings
        self._counters = counters
        self._warnings = Warnings()
        self._budget = Budget(settings.memory_budget_bytes)
        self._inflaters = ThreadPoolExecutor(2, "inflate")
        self._workers = Workers(decoder, settings.workers, counters.workers)
        self._small = _Lane(self._workers.decode, max(1, settings.workers))
        self._large = _Lane(decoder.decode, 1)
        self._committer = Committer(write, lambda: self._small.decoding, counters)
        self._in_flight: set[asyncio.Task[ExportTraceServiceResponse | Refusal]] = set()
        self._draining = False
        counters.request_memory.set_function(lambda: self._budget.used_bytes)

    def trouble(self) -> str | None:
        if self._draining:
            return "shutting down"
        return "the store cannot be written" if self._committer.failing else None

    async def export(
        self, protocol: str, read: Callable[[Claim], Awaitable[Payload]]
    ) -> ExportTraceServiceResponse | Refusal:
        """`read` takes the request off the wire, claiming memory as it goes."""
        task = asyncio.create_task(self._answer(protocol, read))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        # A sender that hangs up must not free a claim whose memory a thread is still using.
        return await asyncio.shield(task)

    async def drain(self, timeout_s: float) -> None:
        """Refuses new requests and waits for those already begun."""
        self._draining = True
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=timeout_s)

    async def _answer(
        self, protocol: str, read: Callable[[Claim], Awaitable[Payload]]
    ) -> ExportTraceServiceResponse | Refusal:
        claim = Claim(self._budget)
        try:
            if self._draining:
                raise Refusal(Cause.DRAINING, "the receiver is shutting down; retry shortly")
            response = self._response(await self._store(await read(claim), claim))
        except Refusal as refusal:
            # Its frames hold the body, in a cycle that only a full garbage collection would free.
            traceback.clear_frames(refusal.__traceback__)
            self._warnings.warn(refusal.cause.label, f"refused a request over {protocol}: {refusal}")
            answer = Refusal(refusal.cause, str(refusal))
        except Exception as error:
            self._warnings.warn("internal", f"failed on a request over {protocol}", error)
            answer = Refusal(Cause.INTERNAL, "the receiver failed on this request; its log says why")
        else:
            self._counters.requests.labels(protocol, "accepted").inc()
            return response
        finally:
            claim.release()
            if claim.peak_bytes > 4 * _LARGE_BYTES:
                self._inflaters.submit(allocator.give_back)
        self._counters.requests.labels(protocol, answer.cause.label).inc()
        return answer

    async def _store(self, payload: Payload, claim: Claim) -> Batch:
        loop = asyncio.get_running_loop()
        if payload.encoding is not None:
            packed_bytes = len(payload.body)
            payload.body = await loop.run_in_executor(
                self._inflaters, inflate, payload.body, payload.encoding, self._settings.max_body_bytes, claim
            )
            claim.add(-packed_bytes)
        lane = self._large if len(payload.body) > _LARGE_BYTES else self._small
        lane.admit(claim)
        if self._small.decoding > 1 and self._small.delay_s() > _WORKERS_AT_DELAY_S:
            self._workers.start()
        try:
            lane.decoding += 1
            try:
                batch = await loop.run_in_executor(lane.threads, lane.decode, payload.body, payload.is_json, claim)
            finally:
                lane.decoding -= 1
            claim.add(-len(payload.body))
            payload.body = b""
            if batch.tables:
                await self._committer.commit(pa.concat_tables(batch.tables))
        finally:
            del lane.admitted_at[claim]
        return batch

    def _response(self, batch: Batch) -> ExportTraceServiceResponse:
        response = ExportTraceServiceResponse()
        self._counters.spans_accepted.inc(batch.accepted)
        if batch.rejected:
            self._counters.spans_rejected.inc(batch.rejected)
            self._warnings.warn("rejected", f"rejected {batch.rejected} span(s), first: {batch.first_problem}")
            response.partial_success.rejected_spans = batch.rejected
            response.partial_success.error_message = sendable(batch.first_problem)
        return response
