"""What the gate raises in place of running a function, and what a function raises to say that it did nothing."""

from datetime import UTC
from typing import Any, ClassVar

from .v1 import call_pb2, reasons_pb2


class GateError(Exception):
    """The function was not run."""


class Unreachable(GateError):
    """The gate gave no answer before the deadline."""


class InvalidCall(GateError):
    """The arguments don't fit the tool, or the call's key stands for a call with other arguments."""


class ToolUnavailable(GateError):
    """The gate doesn't know the tool, or holds its changed definition for an admin."""


class Denied(GateError):
    """The gate denied the call. The message is safe to show to a model."""

    def __init__(self, tool: str, intent_id: str, verdict: call_pb2.Verdict) -> None:
        super().__init__(tool, intent_id, verdict)
        self.tool, self.intent_id, self.verdict = tool, intent_id, verdict

    @property
    def reasons(self) -> list[str]:
        """Such as `["CONSENT_DECLINED"]`."""
        return [reasons_pb2.Reason.Name(it.reason).removeprefix("REASON_") for it in self.verdict.reasons]

    @property
    def next_action(self) -> str:
        """Such as `"NEW_APPROVAL"`."""
        return reasons_pb2.NextAction.Name(self.verdict.next_action).removeprefix("NEXT_ACTION_")

    def __str__(self) -> str:
        verdict = self.verdict
        parts = [it.message + (f" ({it.subject})" if it.subject else "") for it in verdict.reasons]
        if verdict.decline.note:
            parts.append(f"{verdict.decline.reviewer or 'the gate'} wrote {verdict.decline.note!r}")
        if verdict.HasField("recheck_at"):
            parts.append(f"ask again at {verdict.recheck_at.ToJsonString()}")
        action = self.next_action.lower().replace("_", " ")
        return f"finalgate denied {self.tool} (intent {self.intent_id}): {'; '.join(parts)}. Next action: {action}."


class OutcomeUnknown(Denied):
    """An earlier attempt at this same call may have taken effect. It must be reconciled before another is made."""


class Pending(GateError):
    """The call waits for a reviewer, or for the end of an attempt that is already executing it."""

    def __init__(self, tool: str, intent_id: str, digest: str, verdict: call_pb2.Verdict) -> None:
        super().__init__(tool, intent_id, digest, verdict)
        self.tool, self.intent_id, self.digest, self.verdict = tool, intent_id, digest, verdict

    def as_dict(self) -> dict[str, Any]:
        """References only, and so fit for a checkpoint or a job."""
        asks = self.verdict.HasField("answer_by")
        answer_by = self.verdict.answer_by.ToDatetime(UTC).isoformat() if asks else None
        return {"tool": self.tool, "intent_id": self.intent_id, "digest": self.digest, "answer_by": answer_by}

    def __str__(self) -> str:
        if self.verdict.outcome != reasons_pb2.OUTCOME_PENDING:
            return f"{self.tool} waits for an earlier attempt at the intent {self.intent_id} to end"
        return f"{self.tool} waits for consent: finalgate approve {self.intent_id} --digest {self.digest}"


class NoEffect(Exception):
    """Raised by a gated function that certainly changed nothing, so that the call may be tried again."""

    state: ClassVar[call_pb2.AttemptState.ValueType] = call_pb2.ATTEMPT_STATE_FAILED


class Conflict(NoEffect):
    """The provider refused the write because an expected revision is out of date."""

    state = call_pb2.ATTEMPT_STATE_CONFLICT


class ProviderRefused(NoEffect):
    """The provider refused the call."""

    state = call_pb2.ATTEMPT_STATE_REFUSED


class RateLimited(NoEffect):
    """The provider asked for a pause. The gate allows no attempt for `seconds`."""

    state = call_pb2.ATTEMPT_STATE_RATE_LIMITED

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds

    def __str__(self) -> str:
        return f"the provider asked for a pause of {self.seconds:g} s"
