"""What a gated function can know of the attempt that it is executing."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar

from ._errors import GateError
from .v1.call_pb2 import Consequence, Dispatch


class Attempt:
    """Permission to execute one call, now.

    Attributes:
        dispatch: All that the gate sent, such as the `fence`, the `permit` and the names of the `credentials`.
        resumed: The attempt was suspended, and this continues it.
        cancelled: Set on a kill switch, a cancelled run or a lost lease. Stop if you can.
        costs: Actual costs by unit. What the function puts here replaces the contract's estimates.
    """

    def __init__(self, dispatch: Dispatch, *, resumed: bool) -> None:
        self.dispatch, self.resumed = dispatch, resumed
        self.arguments: str = dispatch.arguments
        self.cancelled = threading.Event()
        self.costs: dict[str, int] = {}
        self.on_cancel: Callable[[], object] = lambda: None
        # An adapter gated this call, and a decorator on the tool's own function is not to gate it again.
        self._covers_function = False
        self._inner_calls: Counter[str] = Counter()
        self._inner_errors: list[BaseException] = []

    @property
    def idempotency_key(self) -> str:
        """Give it to the provider. It is the same in every attempt at this effect."""
        return self.dispatch.idempotency_key

    @property
    def revisions(self) -> dict[str, str]:
        """The revisions to make a write conditional on, by the contract's name for the fact."""
        return {pin.name: pin.revision for pin in self.dispatch.consequence.pins}

    def verify(self, run_id: str, tool: str, intent_id: str, digest: str) -> None:
        """Refuses a dispatch whose bytes are not those of the digest, or that is for another call."""
        dispatch, consequence = self.dispatch, self.dispatch.consequence
        if not (
            _sha256(self.arguments) == consequence.arguments_digest
            and digest_of(consequence) == dispatch.digest == digest
            and (consequence.run_id, consequence.tool, consequence.intent_id) == (run_id, tool, intent_id)
        ):
            raise GateError(f"the dispatch of {tool} doesn't match its digest, so it was not run")


ATTEMPT: ContextVar[Attempt | None] = ContextVar("finalgate_attempt", default=None)


def current() -> Attempt:
    """The attempt that the calling code is executing."""
    attempt = ATTEMPT.get()
    if attempt is None:
        raise RuntimeError("finalgate.current() was called outside a gated function")
    return attempt


def digest_of(consequence: Consequence) -> str:
    names = ("tenant", "run_id", "intent_id", "tool", "mapping_revision", "arguments_digest", "configuration_digest")
    pin_names = ("attributes_digest", "kind", "name", "resource", "revision")
    form = {
        "version": 1,
        "artifacts": [{"address": it.address, "digest": it.digest} for it in consequence.artifacts],
        "pins": [{name: getattr(pin, name) for name in pin_names} for pin in consequence.pins],
        **{name: getattr(consequence, name) for name in names},
    }
    return _sha256(json.dumps(form, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
