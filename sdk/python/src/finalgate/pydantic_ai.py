"""Gates the tools of a Pydantic AI agent. A question ends the run with `DeferredToolRequests`."""

import json
import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pydantic
from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolReturn,
    UserError,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ._adapter import MARKER, Adapter, Refusal, intent_of, tool_of
from ._attempt import Attempt
from ._call import Effect
from ._errors import InvalidCall, Pending
from ._gate import Gate, default_gate
from ._io import ASYNC
from ._schema import explain, json_of
from ._scope import RUN, key_of
from .v1 import call_pb2

__all__ = ["FinalGate", "resume"]

SIGNALS: dict[type[BaseException], call_pb2.AttemptState.ValueType] = dict.fromkeys(
    (ApprovalRequired, CallDeferred), call_pb2.ATTEMPT_STATE_SUSPENDED
)
RICH: pydantic.TypeAdapter[ToolReturn[Any]] = pydantic.TypeAdapter(ToolReturn)


@dataclass
class FinalGate(AbstractCapability[Any]):
    """Makes every tool of an agent pass the gate, those of its toolsets and of a single run included.

    A native tool, which the model's provider executes, fails the run unless it is skipped.

    Attributes:
        skip: The tools to leave alone.
        only: Gate just these, in place of all.
    """

    skip: Collection[str] = ()
    only: Collection[str] | None = None
    gate: Gate = default_gate

    def __post_init__(self) -> None:
        self._adapter = Adapter(self.gate, self.skip, self.only)

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GatedToolset(toolset, self._adapter)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        for tool in request_context.model_request_parameters.native_tools:
            # Searching the agent's own tools calls none of them.
            if tool.kind != "tool_search" and self._adapter.covers(tool.kind):
                raise UserError(f"finalgate can't gate the native tool {tool.kind}; remove it, or list it in `skip`")
        return request_context


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    adapter: Adapter

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not self.adapter.covers(name):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        def validated(text: str) -> dict[str, Any]:
            try:
                arguments: dict[str, Any] = tool.args_validator.validate_json(text, context=ctx.validation_context)
            except pydantic.ValidationError as error:
                raise explain(name, error) from None
            return arguments

        def bind(attempt: Attempt) -> Callable[[], Awaitable[Any]]:
            # Waking the run sets this flag, and that is no answer to an approval which the tool has yet to ask for.
            approved = ctx.tool_call_approved and (attempt.resumed or tool.tool_def.kind == "unapproved")
            own = replace(ctx, tool_call_approved=approved)
            return partial(self.wrapped.call_tool, name, validated(attempt.arguments), own, tool)

        # The run's id changes on resuming, and the response that made the call does not.
        response = next(it for it in reversed(ctx.messages) if isinstance(it, ModelResponse))
        key = key_of(response.run_id, response.timestamp.timestamp(), ctx.tool_call_id, name)
        run = RUN.get().or_key("pydantic-ai", ctx.conversation_id or "")
        definition = tool_of(name, tool.tool_def.description, tool.tool_def.parameters_json_schema)
        written = [part.args_as_json_str() for part in response.tool_calls if part.tool_call_id == ctx.tool_call_id]
        call = self.adapter.call(definition, _arguments(tool, tool_args, written, validated), run, key)
        try:
            effect: Effect[Any] = Effect(bind, partial(json_of, name), _load, SIGNALS)
            return await self.adapter.perform_for_model(ASYNC, call, effect, 0)
        except Pending as pending:
            raise ApprovalRequired({MARKER: pending.as_dict()}) from None
        except Refusal as refusal:
            raise ToolFailed(str(refusal)) from None


def _arguments(
    tool: ToolsetTool[Any], values: dict[str, Any], written: list[str], validated: Callable[[str], dict[str, Any]]
) -> str:
    """The model's own text, unless a hook or an override has since changed the values."""
    for text in written:
        with suppress(InvalidCall):
            if validated(text) == values:
                return text
    # The schema of a function whose one parameter is a model is that model's.
    flattened = len(values) == 1 and not values.keys() & tool.tool_def.parameters_json_schema.get("properties", {})
    only = next(iter(values.values())) if flattened else None
    return json_of(tool.tool_def.name, only if isinstance(only, pydantic.BaseModel) else values)


def _load(text: str) -> Any:
    result = json.loads(text)
    return RICH.validate_json(text) if isinstance(result, dict) and result.get("kind") == "tool-return" else result


async def resume(
    agent: AbstractAgent[Any, Any],
    messages: Sequence[ModelMessage],
    requests: DeferredToolRequests,
    *,
    results: DeferredToolResults | None = None,
    timeout: float = math.inf,
    gate: Gate = default_gate,
    **options: Any,
) -> AgentRunResult[Any]:
    """Continues a paused run as each of its questions is answered, in any process.

    It returns when the run ends, when it defers a call for a reason of its own, or after `timeout` seconds.

    Args:
        messages: The paused run's `all_messages()`.
        requests: The paused run's output.
        results: The answers to those of `requests` that are not the gate's.
        options: Passed to `agent.run`.
    """
    deadline, waiting = time.monotonic() + timeout, _waiting(requests)
    while True:
        answered = await gate._wait(ASYNC, waiting.values(), deadline)
        # This approves nothing: it makes each call ask the gate again, and one that still waits is deferred again.
        wake = requests.build_results(approvals=dict.fromkeys(waiting, True))
        wake.update(results or DeferredToolResults())
        result = await agent.run(message_history=messages, deferred_tool_results=wake, **options)
        if not (answered and isinstance(result.output, DeferredToolRequests)):
            return result
        messages, requests, results, waiting = result.all_messages(), result.output, None, _waiting(result.output)
        if len(waiting) < len(requests.approvals) + len(requests.calls):
            return result


def _waiting(requests: DeferredToolRequests) -> dict[str, str]:
    """The intents that the run waits on, by the model's call id."""
    return {call_id: intent for call_id, it in requests.metadata.items() if (intent := intent_of(it))}
