"""Keeps leases alive from one thread, so that neither a blocked function nor a busy event loop loses its lease."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import grpc

from ._attempt import Attempt
from ._errors import GateError
from ._transport import TRANSIENT, Transport
from .v1.gate_pb2 import HeartbeatRequest, HeartbeatResponse

# A heartbeat is also how a leaseholder hears of a kill switch.
LONGEST_PAUSE = 2.0


def _lease(attempt: Attempt) -> float:
    """How long a heartbeat extends the lease. The first lease is as long, counted from the time to start."""
    return (attempt.dispatch.lease_until.ToNanoseconds() - attempt.dispatch.start_by.ToNanoseconds()) / 1e9


class Heartbeats:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._changed = threading.Condition()
        self._due: dict[Attempt, float] = {}
        self._renewed: dict[Attempt, float] = {}
        self._wake_at = math.inf

    @contextmanager
    def keeping(self, attempt: Attempt) -> Iterator[None]:
        with self._changed:
            self._renewed[attempt] = time.monotonic() + attempt.dispatch.start_within.ToNanoseconds() / 1e9
            due = self._schedule(attempt)
            # A quick call costs no thread and no wake-up: the thread is already asleep until an earlier time.
            if self._wake_at == math.inf:
                threading.Thread(target=self._beat, name="finalgate-heartbeats", daemon=True).start()
            if due < self._wake_at:
                self._wake_at = due
                self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                del self._due[attempt], self._renewed[attempt]

    def _schedule(self, attempt: Attempt) -> float:
        self._due[attempt] = due = time.monotonic() + min(max(_lease(attempt) / 3, 0.05), LONGEST_PAUSE)
        return due

    def _beat(self) -> None:
        with self._changed:
            while True:
                self._changed.wait(self._wake_at - time.monotonic())
                for attempt in [it for it, due in self._due.items() if due <= time.monotonic()]:
                    self._schedule(attempt)
                    self._send(attempt)
                self._wake_at = min(self._due.values(), default=math.inf)
                if not self._due:
                    return

    def _send(self, attempt: Attempt) -> None:
        transport, dispatch, sent_at = self._transport, attempt.dispatch, time.monotonic()
        request = HeartbeatRequest(intent_id=dispatch.intent_id, attempt=dispatch.attempt, fence=dispatch.fence)

        def answered(call: "grpc.Future[HeartbeatResponse]") -> None:
            with self._changed:
                if attempt not in self._renewed:
                    return
                try:
                    cancel = call.result().cancel
                    self._renewed[attempt] = max(self._renewed[attempt], sent_at)
                except grpc.RpcError as error:
                    lapsed = time.monotonic() > self._renewed[attempt] + _lease(attempt)
                    cancel = lapsed or error.code() not in TRANSIENT
            if cancel:
                attempt.cancelled.set()
                attempt.on_cancel()

        # A JWT's file can be missing for a moment, and the next heartbeat tries again.
        with suppress(GateError):
            call = transport.gate.Heartbeat.future(request, timeout=transport.timeout, metadata=transport.metadata)
            call.add_done_callback(answered)
