"""Gates the tools of an agent of the OpenAI Agents SDK. A question pauses the run with an interruption."""

import copy
import json
import math
import time
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, ItemHelpers, RunContextWrapper, Runner, RunResult, RunState
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from ._adapter import Adapter, Refusal, tool_of
from ._attempt import Attempt
from ._call import Call, Effect
from ._errors import GateError, InvalidCall, Pending, ToolUnavailable
from ._execution import Failure
from ._gate import Gate, default_gate
from ._io import ASYNC
from ._recent import Recent
from ._schema import json_of
from ._scope import PROCESS_RUN, RUN, key_of, setting

__all__ = ["install", "resume"]

A = TypeVar("A", bound=Agent[Any])

# Whether each MCP result of the current call was flagged as an error.
ERRORS: ContextVar[list[bool]] = ContextVar("finalgate_mcp_errors")


def install(
    agent: A, *, skip: Collection[str] = (), only: Collection[str] | None = None, gate: Gate = default_gate
) -> A:
    """Makes every tool of the agent pass the gate, and gives the agent back.

    That covers tools added later, those of its MCP servers, its clones, and the agents that it hands off to or uses as
    tools. A tool that the gate can't stand in front of, such as a hosted one, fails the run unless it is skipped.

    Args:
        skip: The tools to leave alone.
        only: Gate just these, in place of all.
    """
    _Installer(Adapter(gate, skip, only)).agent(agent)
    return agent


class _Gated:
    """Marks the class of an agent that is installed."""


class _Installer:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        # The SDK requires a tool to be the same object from its approval to its invocation.
        self._tools: Recent[int, tuple[FunctionTool, FunctionTool]] = Recent()

    def agent(self, agent: Agent[Any]) -> None:
        if isinstance(agent, _Gated):
            return
        base = type(agent)

        async def get_all_tools(this: Agent[Any], run_context: RunContextWrapper[Any]) -> list[agents.Tool]:
            self._others(this)
            return [self._tool(tool) for tool in await base.get_all_tools(this, run_context)]

        # `clone` builds its copy from the class, and would lose a method that was set on the instance.
        agent.__class__ = type(base.__name__, (base, _Gated), {"get_all_tools": get_all_tools})
        self._others(agent)

    def _others(self, agent: Agent[Any]) -> None:
        for target in agent.handoffs:
            if not isinstance(target, Handoff):
                self.agent(target)
            elif getattr(target.on_invoke_handoff, "func", None) != self._hand_off:
                target.on_invoke_handoff = partial(self._hand_off, target.on_invoke_handoff)
                if isinstance(known := target._agent_ref and target._agent_ref(), Agent):
                    self.agent(known)
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and isinstance(tool._agent_instance, Agent):
                self.agent(tool._agent_instance)

    async def _hand_off(self, choose: Any, context: RunContextWrapper[Any], arguments: str) -> Any:
        self.agent(chosen := await choose(context, arguments))
        return chosen

    def _tool(self, tool: agents.Tool) -> agents.Tool:
        if not self._adapter.covers(tool.qualified_name if isinstance(tool, FunctionTool) else tool.name):
            return tool
        if not isinstance(tool, FunctionTool):
            raise agents.UserError(
                f"finalgate can't gate {tool.name}, which is not a function tool; remove it, or list it in `skip`"
            )
        # Another agent acts only through its own tools.
        if isinstance(tool._agent_instance, Agent):
            return tool
        known = self._tools.get(id(tool)) or self._tools.put(id(tool), (tool, _Tool(self._adapter, tool).gated))
        return known[1]


class _Tool:
    def __init__(self, adapter: Adapter, tool: FunctionTool) -> None:
        self._adapter, self._original = adapter, tool
        self._definition = tool_of(tool.qualified_name, tool.description, tool.params_json_schema)
        # The SDK would turn an exception into text, which can't be told from a success.
        self._raising = set_function_tool_failure_error_function(copy.copy(tool), None)
        self.gated = copy.copy(tool)
        self.gated.needs_approval, self.gated.on_invoke_tool = self._needs_approval, self._invoke
        server: Any = tool._mcp_server_ref and tool._mcp_server_ref()
        if server and getattr(server.custom_data_extractor, "func", None) is not _note_error:
            server.custom_data_extractor = partial(_note_error, server.custom_data_extractor)

    def _call(self, input: Sequence[Any], call_id: str, arguments: str) -> Call:
        run = RUN.get()
        if run is PROCESS_RUN:
            raise GateError(
                "a gated agent must run inside `with finalgate.run(KEY):`, since the Agents SDK gives its runs no id"
            )
        # The SDK refuses a call id that is reused within one input's turns, but not for a later input.
        prompt = [len(input), *(item.get("content") for item in input[-1:])]
        key = key_of(prompt, self._definition.name, call_id)
        return self._adapter.call(self._definition, arguments or "{}", run, key)

    async def pending(self, input: Sequence[Any], call_id: str, arguments: str) -> Pending | None:
        try:
            return await self._adapter.gate._prepare(ASYNC, self._call(input, call_id, arguments))
        except (InvalidCall, ToolUnavailable):
            # The invocation meets the same refusal, and can tell the model.
            return None

    async def asks_itself(self, context: RunContextWrapper[Any], call_id: str, arguments: str) -> bool:
        return (await evaluate_function_tool_approval(self._original, context, arguments, call_id)).outcome != "invoke"

    async def _needs_approval(self, context: RunContextWrapper[Any], parsed: dict[str, Any], call_id: str) -> bool:
        arguments = json.dumps(parsed)
        may_ask = self._adapter.gate._may_ask(self._call(context.turn_input, call_id, arguments))
        asks = may_ask and await self.pending(context.turn_input, call_id, arguments)
        return bool(asks) or await self.asks_itself(context, call_id, arguments)

    async def _work(self, context: ToolContext[Any], attempt: Attempt) -> Any:
        errors: list[bool] = []
        with setting(ERRORS, errors):
            result = await self._raising.on_invoke_tool(context, attempt.arguments)
        if any(errors):
            raise Failure(result)
        return result

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        call = self._call(context.turn_input, context.tool_call_id, arguments)
        effect: Effect[Any] = Effect(
            lambda attempt: partial(self._work, context, attempt),
            partial(json_of, call.tool.name),
            json.loads,
        )
        try:
            # A run that was approved in the SDK alone can no longer pause, so it waits here for the real answer.
            return await self._adapter.perform_for_model(ASYNC, call, effect, math.inf)
        except Refusal as refusal:
            return str(refusal)
        except Failure as failure:
            return failure.result
        except GateError:
            raise
        except Exception as error:
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._original, context=context, error=error
            )
            if text is None:
                raise
            return text


def _note_error(extractor: Any, result: Any) -> Any:
    """The SDK gives an MCP server's error as ordinary output, and shows the flag only to this hook."""
    ERRORS.get([]).append(bool(result.is_error))
    return extractor(result) if extractor else None


async def resume(
    agent: Agent[Any],
    state: RunState[Any, Any],
    *,
    timeout: float = math.inf,
    gate: Gate = default_gate,
    **options: Any,
) -> RunResult:
    """Continues a paused run as each of its questions is answered. Call it inside the run's `finalgate.run`.

    It returns when no call waits on the gate, or after `timeout` seconds. `options` are passed to `Runner.run`.
    """
    deadline, result = time.monotonic() + timeout, None
    while True:
        waiting, released = await _release(state)
        if not released and waiting and await gate._wait(ASYNC, waiting, deadline):
            continue
        if result and not released:
            return result
        result = await Runner.run(agent, state, **options)
        if not result.interruptions:
            return result
        state = result.to_state()


async def _release(state: RunState[Any, Any]) -> tuple[list[str], bool]:
    """Lets each answered call go on to the gate, whatever the answer. Gives the intents that still wait."""
    waiting, released = [], False
    for item in state.get_interruptions():
        owner, call = state, item
        while nested := owner._find_nested_approval_state(call):
            owner, call = nested
        context, call_id, name = owner._context, call.call_id, call.qualified_name
        if (
            not (context and call_id and name)
            or context.get_approval_status(name, call_id, current_invocation=call) is False
        ):
            continue
        for tool in await call.agent.get_all_tools(context):
            if not isinstance(tool, FunctionTool) or tool.qualified_name != name:
                continue
            if not isinstance(gated := getattr(tool.on_invoke_tool, "__self__", None), _Tool):
                continue
            input, arguments = ItemHelpers.input_to_new_input_list(owner._original_input), call.arguments or ""
            if pending := await gated.pending(input, call_id, arguments):
                waiting.append(pending.intent_id)
            elif not await gated.asks_itself(context, call_id, arguments):
                state.approve(item)
                released = True
    return waiting, released
