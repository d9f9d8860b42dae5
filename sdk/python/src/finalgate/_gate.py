"""The life of a call: declare its tool, find its run, pass the gate, and wait when told to."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from ._attempt import Attempt
from ._batcher import Batcher
from ._call import Call, Effect, Tool
from ._errors import Denied, GateError, InvalidCall, OutcomeUnknown, Pending, ToolUnavailable
from ._execution import Execution, log
from ._heartbeats import Heartbeats
from ._io import ASYNC, BLOCKING, Io, finish
from ._recent import Recent
from ._scope import Options, Run, new_id
from ._security import Security
from ._transport import Transport
from .v1 import audit_pb2, call_pb2, config_pb2, gate_pb2, reasons_pb2

T = TypeVar("T")

# Shorter than the time after which common proxies close an idle request.
LONGEST_POLL = 50.0
# How long the gate's word that a tool never asks is taken as a forecast.
QUIET_FOR = 60.0


class Gate:
    """A gate, as one worker sees it. It connects at the first call, and serves any thread or event loop.

    Args:
        url: Defaults to `FINALGATE_URL`.
        token: Defaults to `FINALGATE_TOKEN`, or else `FINALGATE_WORKER_TOKEN`.
        security: The files for TLS and for a workload's JWT. Defaults to those that the environment names.
        connection: The connection that tools are declared on.
        timeout: The seconds for which one request is retried.
        declare: False if a manifest defines the tools, so that their Python definitions are not compared with it.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        security: Security | None = None,
        connection: str = "default",
        timeout: float = 10.0,
        declare: bool = True,
    ) -> None:
        self._url, self._token, self._timeout = url, token, timeout
        self._security, self._connection, self._declare = security, connection, declare
        self._lock = threading.Lock()
        self._link: tuple[Transport, Heartbeats, Batcher] | None = None
        self._pinned: Recent[Tool, bool] = Recent()
        # Until when each tool is taken to need no consent.
        self._quiet: Recent[str, float] = Recent()
        self._runs: Recent[Run, str] = Recent()
        # What each decorated function adds to a call that an adapter gates in its place, by the tool's name.
        self._functions: dict[str, Callable[[Options], Options]] = {}

    def wait(self, *intent_ids: str, timeout: float = math.inf) -> bool:
        """Blocks until one of the intents no longer waits, whatever the answer. False if `timeout` passes first."""
        return finish(self._wait(BLOCKING, intent_ids, time.monotonic() + timeout))

    async def await_answer(self, *intent_ids: str, timeout: float = math.inf) -> bool:
        """As `wait`, for async code."""
        return await self._wait(ASYNC, intent_ids, time.monotonic() + timeout)

    def end(self, run: Run, *, cancel: bool = False, note: str = "") -> None:
        """Finishes a run, so that it can make no further call. `cancel` also stops its calls that are executing."""
        finish(self._end(BLOCKING, run, cancel, note))

    async def aend(self, run: Run, *, cancel: bool = False, note: str = "") -> None:
        """As `end`, for async code."""
        await self._end(ASYNC, run, cancel, note)

    def _connect(self) -> tuple[Transport, Heartbeats, Batcher]:
        with self._lock:
            if self._link is None:
                url = _given(self._url, "FINALGATE_URL")
                token = _given(self._token, "FINALGATE_TOKEN", "FINALGATE_WORKER_TOKEN")
                transport = Transport(url, token, self._security or Security.from_env(), self._timeout)
                self._link = transport, Heartbeats(transport), Batcher(transport)
            return self._link

    async def _run_id(self, io: Io, run: Run) -> str:
        if known := run.id or self._runs.get(run):
            return known
        transport, *_ = self._connect()
        request = gate_pb2.StartRunRequest(
            key=run.key or run.nonce,
            requester=run.requester,
            delegation=run.delegation,
            purpose=run.purpose,
            persisted=run.persisted,
        )
        try:
            response, _ = await transport.send(io, transport.gate.StartRun, request)
        except GateError as error:
            # No change to the call's arguments would help, so this is not an InvalidCall.
            raise (GateError(*error.args) if isinstance(error, InvalidCall) else error) from None
        return self._runs.put(run, response.run_id)

    async def _end(self, io: Io, run: Run, cancel: bool, note: str) -> None:
        transport, *_ = self._connect()
        request = gate_pb2.EndRunRequest(run_id=await self._run_id(io, run), cancel=cancel, note=note)
        await transport.send(io, transport.gate.EndRun, request)

    async def _proposal(self, io: Io, call: Call) -> call_pb2.Proposal:
        tool = call.tool
        if self._declare and not self._pinned.get(tool):
            transport, *_ = self._connect()
            definition = config_pb2.ToolDefinition(
                name=tool.name, description=tool.description, input_schema=tool.schema
            )
            request = gate_pb2.DeclareToolsRequest(connection=self._connection, tools=[definition])
            response, _ = await transport.send(io, transport.gate.DeclareTools, request)
            if response.tools[0].state != gate_pb2.DECLARED_STATE_PINNED:
                raise ToolUnavailable(f"finalgate can't use the tool {tool.name}: {response.tools[0].message}")
            self._pinned.put(tool, True)
        return call.proposal(await self._run_id(io, call.run))

    async def _prepare(self, io: Io, call: Call) -> Pending | None:
        """Raises the call's question, if it needs one, without passing the gate."""
        transport, *_ = self._connect()
        request = gate_pb2.PrepareRequest(proposal=await self._proposal(io, call))
        response, _ = await transport.send(io, transport.gate.Prepare, request)
        if _waits(response.decision):
            return Pending(call.tool.name, response.intent_id, response.digest, response.decision)
        return None

    def _may_ask(self, call: Call) -> bool:
        """A forecast, which spares a Prepare. A call that asks after all is still stopped by FinalGate."""
        return call.options.ask or time.monotonic() >= (self._quiet.get(call.tool.name) or 0)

    async def _perform(self, io: Io, call: Call, effect: Effect[T], wait: float) -> T:
        """Executes the call if the gate allows it, waiting up to `wait` seconds for a reviewer."""
        deadline = time.monotonic() + wait
        request = gate_pb2.FinalGateRequest(proposal=await self._proposal(io, call))
        while True:
            passed = await self._pass(io, request, effect)
            if not isinstance(passed, Pending):
                return passed[0]
            if time.monotonic() >= deadline:
                raise passed
            log.warning("%s", passed)
            await self._wait(io, [passed.intent_id], deadline)

    async def _pass(self, io: Io, request: gate_pb2.FinalGateRequest, effect: Effect[T]) -> tuple[T] | Pending:
        transport, heartbeats, batcher = self._connect()
        proposal, request.request_id = request.proposal, new_id()
        response, sent_at = await batcher.ask(io, request)
        intent_id, digest = response.intent_id, response.digest
        answer: gate_pb2.FinalGateResponse | gate_pb2.ResumeResponse = response
        if resumed := response.decision.state == call_pb2.INTENT_STATE_SUSPENDED:
            shown, _ = await transport.send(
                io, transport.gate.GetIntent, gate_pb2.GetIntentRequest(intent_id=intent_id)
            )
            resume = gate_pb2.ResumeRequest(
                intent_id=intent_id,
                attempt=shown.intent.attempt.number,
                digest=digest,
                configuration=proposal.configuration,
            )
            answer, sent_at = await transport.send(io, transport.gate.Resume, resume)

        verdict = answer.decision
        self._quiet.put(proposal.tool, sent_at + QUIET_FOR if verdict.never_asks else 0)
        if verdict.outcome == reasons_pb2.OUTCOME_ALLOW and answer.HasField("dispatch"):
            attempt = Attempt(answer.dispatch, resumed=resumed)
            verify = partial(attempt.verify, proposal.run_id, proposal.tool, intent_id, digest)
            return (await Execution(io, transport, heartbeats, attempt, sent_at).run(effect, verify),)
        if _waits(verdict):
            return Pending(proposal.tool, intent_id, digest, verdict)
        unknown = verdict.state == call_pb2.INTENT_STATE_OUTCOME_UNKNOWN
        denial = (OutcomeUnknown if unknown else Denied)(proposal.tool, intent_id, verdict)
        # Another intent's result, under a shared effect key, is not this call's.
        if verdict.state != call_pb2.INTENT_STATE_SUCCEEDED or not verdict.HasField("result"):
            raise denial
        try:
            return (effect.load(verdict.result or "null"),)
        except Exception as error:
            denial.add_note("The call succeeded earlier, and its stored result is missing or of another type.")
            raise denial from error

    async def _wait(self, io: Io, intent_ids: Iterable[str], deadline: float) -> bool:
        transport, *_ = self._connect()
        waiting = set(intent_ids)

        async def poll(allowance: float) -> dict[str, audit_pb2.WaitIntentResponse]:
            seconds = min(max(deadline - time.monotonic(), 0.001), LONGEST_POLL)
            calls = {}
            for intent_id in waiting:
                request = audit_pb2.WaitIntentRequest(intent_id=intent_id)
                request.timeout.FromMicroseconds(int(seconds * 1e6))
                calls[intent_id] = transport.audit.WaitIntent.future(request, seconds + allowance, transport.metadata)
            try:
                await io.first(list(calls.values()))
                return {intent_id: call.result() for intent_id, call in calls.items() if call.done()}
            finally:
                for call in calls.values():
                    call.cancel()

        while waiting:
            for intent_id, answer in (await transport.retry(io, poll, waits=True)).items():
                if answer.intent.superseded_by:
                    # A reviewer's edit is a new intent, with a question of its own.
                    waiting = (waiting - {intent_id}) | {answer.intent.superseded_by}
                elif not answer.timed_out:
                    return True
                elif time.monotonic() >= deadline:
                    return False
        return True


def _waits(verdict: call_pb2.Verdict) -> bool:
    """Whether the call is before a reviewer, or only in the hands of an earlier attempt whose end will settle it."""
    settles = (reasons_pb2.REASON_EFFECT_IN_PROGRESS, reasons_pb2.REASON_DISPATCH_SPENT)
    executing = verdict.state == call_pb2.INTENT_STATE_EXECUTING and bool(verdict.reasons)
    return verdict.outcome == reasons_pb2.OUTCOME_PENDING or (executing and verdict.reasons[0].reason in settles)


def _given(value: str | None, *names: str) -> str:
    if found := value or next(filter(None, map(os.environ.get, names)), None):
        return found
    raise GateError(f"{' or '.join(names)} is not set, so the call is refused; `finalgate dev --dir D` writes D/env")


default_gate = Gate()
"""The gate that the environment names."""
