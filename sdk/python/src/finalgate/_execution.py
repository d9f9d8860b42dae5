"""An executor's duties, from the dispatch to the report."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ._attempt import ATTEMPT, Attempt
from ._call import PAYLOAD_BYTES, Effect
from ._errors import GateError, NoEffect, RateLimited
from ._heartbeats import Heartbeats
from ._io import Io
from ._scope import NO_OPTIONS, OPTIONS, RUN, Run, setting
from ._transport import Transport
from .v1 import call_pb2
from .v1.gate_pb2 import ReportRequest

T = TypeVar("T")
log = logging.getLogger("finalgate")

# No codec reads this as a result.
NOT_STORED = "(the result could not be stored)"


class Failure(Exception):
    """Raised by an adapter's work when its framework has turned an exception into `result`."""

    def __init__(self, result: Any) -> None:
        self.result = result


@dataclass(frozen=True, slots=True)
class Execution:
    io: Io
    transport: Transport
    heartbeats: Heartbeats
    attempt: Attempt
    sent_at: float

    async def run(self, effect: Effect[T], verify: Callable[[], None]) -> T:
        attempt, dispatch = self.attempt, self.attempt.dispatch
        try:
            verify()
            work = effect.bind(attempt)
            if time.monotonic() - self.sent_at > dispatch.start_within.ToNanoseconds() / 1e9:
                raise GateError(f"the time to start {dispatch.tool} passed, so it was not run; call it again")
        except BaseException as error:
            # What a suspended attempt has already done is not undone by failing to continue it.
            state = call_pb2.ATTEMPT_STATE_SUSPENDED if attempt.resumed else call_pb2.ATTEMPT_STATE_FAILED
            await self._report(ReportRequest(state=state, note=f"not started: {type(error).__name__}"))
            raise

        try:
            with (
                self.heartbeats.keeping(attempt),
                setting(ATTEMPT, attempt),
                setting(RUN, Run(id=dispatch.consequence.run_id)),
                setting(OPTIONS, NO_OPTIONS),
            ):
                result = await self.io.effect(work, attempt)
        except GeneratorExit:
            # An abandoned coroutine can't wait for a report. Its lease lapses, which says the same.
            raise
        except BaseException as error:
            if outer := ATTEMPT.get():
                outer._inner_errors.append(error)
            await self._report(_ending(attempt, error, effect))
            raise
        await self._report(ReportRequest(state=call_pb2.ATTEMPT_STATE_SUCCEEDED, **self._stored(effect, result)))
        return result

    def _stored(self, effect: Effect[T], result: T) -> dict[str, Any]:
        try:
            text = effect.dump(result)
            size = len(text.encode())
        except Exception as error:
            log.warning("the result of %s can't be stored: %s", self.attempt.dispatch.tool, type(error).__name__)
            return {"result": NOT_STORED}
        return {"result": text if size <= PAYLOAD_BYTES else NOT_STORED, "output_bytes": size}

    async def _report(self, report: ReportRequest) -> None:
        """Never raises: the caller must learn what the function did, or it would take the call for not run."""
        dispatch = self.attempt.dispatch
        report.intent_id, report.attempt, report.fence = dispatch.intent_id, dispatch.attempt, dispatch.fence
        for unit, amount in self.attempt.costs.items():
            if isinstance(unit, str) and isinstance(amount, int) and 0 <= amount <= 2**53:
                report.costs[unit] = amount
            else:
                log.warning("the cost of %s in %r is not a whole number from 0 to 2^53", dispatch.tool, unit)
        try:
            await self.transport.send(self.io, self.transport.gate.Report, report)
        except GateError as error:
            log.error(
                "the outcome of %s (intent %s) was not reported, so the gate will hold it as unknown: %s",
                dispatch.tool,
                dispatch.intent_id,
                error,
            )


def _ending(attempt: Attempt, error: BaseException, effect: Effect[Any]) -> ReportRequest:
    # The note is logged, and an exception's text may quote a secret.
    report = ReportRequest(state=call_pb2.ATTEMPT_STATE_UNKNOWN, note=type(error).__name__)
    # One that an inner gated call raised says nothing of what the outer function did before it.
    if isinstance(error, NoEffect) and error not in attempt._inner_errors:
        report.state = error.state
        if isinstance(error, RateLimited):
            report.retry_at.FromNanoseconds(time.time_ns() + int(error.seconds * 1e9))
    for kind, state in effect.signals.items():
        if isinstance(error, kind):
            report.state, report.result = state, NOT_STORED if state == call_pb2.ATTEMPT_STATE_SUCCEEDED else ""
            break
    return report
