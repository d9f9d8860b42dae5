"""Sends the FinalGate calls that async callers make at the same moment as one RPC. No call waits for a timer.

Blocking callers do better by themselves: among their many threads, the one that sends would seldom get to run.
"""

import asyncio
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from ._io import ASYNC, Io
from ._tracing import trace_context
from ._transport import Transport
from .v1.gate_pb2 import BatchedCall, FinalGateBatchRequest, FinalGateRequest, FinalGateResponse

# With no more calls than this in flight, each goes by itself.
FEW = 16
BATCH_CALLS = 64
# A larger request gains nothing from company, and a batch of these fits in a message.
LARGEST_BYTES = 32 << 10


class Waiting(NamedTuple):
    call: BatchedCall
    deadline: float
    # None if the call failed by itself.
    answer: Future[FinalGateResponse | None]


class Batcher:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._waiting: list[Waiting] = []
        self._in_flight, self._sending = 0, False

    async def ask(self, io: Io, request: FinalGateRequest) -> tuple[FinalGateResponse, float]:
        """As `Transport.send`."""
        transport = self._transport
        if io is not ASYNC:
            return await transport.send(io, transport.gate.FinalGate, request)

        async def once(seconds: float) -> tuple[FinalGateResponse, float]:
            sent_at = time.monotonic()
            deadline = sent_at + seconds
            shares = self._in_flight > FEW and request.ByteSize() <= LARGEST_BYTES
            if shares and (response := await asyncio.wrap_future(self._join(request, deadline))):
                return response, sent_at
            # A call that failed in its batch is sent again under the same id, and so fails as any other does.
            left = deadline - time.monotonic()
            return await io.call(transport.gate.FinalGate, request, left, transport.metadata), sent_at

        with self._lock:
            self._in_flight += 1
        try:
            return await transport.retry(io, once)
        finally:
            with self._lock:
                self._in_flight -= 1

    def _join(self, request: FinalGateRequest, deadline: float) -> Future[FinalGateResponse | None]:
        call = BatchedCall(request=request, traceparent=trace_context().get("traceparent", ""))
        waiting = Waiting(call, deadline, Future())
        with self._lock:
            self._waiting.append(waiting)
            if not self._sending:
                threading.Thread(target=self._drain, name="finalgate-batches", daemon=True).start()
                self._sending = True
        return waiting.answer

    def _drain(self) -> None:
        while True:
            with self._lock:
                batch, self._waiting = self._waiting[:BATCH_CALLS], self._waiting[BATCH_CALLS:]
                self._sending = bool(batch)
            if not batch:
                return
            # A call that was cancelled while it waited is never sent.
            if awaited := [it for it in batch if it.answer.set_running_or_notify_cancel()]:
                self._send(awaited)

    def _send(self, batch: list[Waiting]) -> None:
        transport, request = self._transport, FinalGateBatchRequest(calls=[it.call for it in batch])
        seconds = min(it.deadline for it in batch) - time.monotonic()
        try:
            answers = transport.gate.FinalGateBatch(request, timeout=seconds, metadata=transport.metadata)
            for waiting, answer in zip(batch, answers, strict=True):
                waiting.answer.set_result(answer.response if answer.HasField("response") else None)
        except Exception as error:
            for waiting in batch:
                if not waiting.answer.done():
                    waiting.answer.set_exception(error)
