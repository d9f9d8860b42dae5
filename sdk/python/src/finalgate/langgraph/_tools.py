"""A `ToolNode` whose calls pass the gate, each by itself."""

import copy
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from .._adapter import Adapter, Refusal, tool_of
from .._attempt import Attempt
from .._call import Tool
from .._errors import GateError, Pending
from .._execution import Failure
from .._io import finish, lifted
from .._recent import Recent
from .._schema import json_of
from .._scope import key_of, setting
from ._task import Results, Task, Wrapper, method, pause

Execute = Callable[[ToolCallRequest], Awaitable[Any]]


@dataclass
class _Step:
    task: Task
    # The calls that ended in an error. Putting them to the gate at each wake-up would trip its stop rule.
    refused: dict[str, ToolMessage]
    halts: list[Exception] = field(default_factory=list)


STEP: ContextVar[_Step] = ContextVar("finalgate_tool_step")


class GatedTools(Wrapper):
    def __init__(self, node: ToolNode, adapter: Adapter, results: Results) -> None:
        self.name, self._adapter, self._results = node.name, adapter, results
        self._tools: Recent[int, tuple[BaseTool, Tool]] = Recent()
        self._refused: Recent[str, dict[str, ToolMessage]] = Recent()
        self._original = node
        self._node = gated = copy.copy(node)
        gated.func, gated.afunc = gated._func, gated._afunc
        gated._wrap_tool_call, gated._awrap_tool_call = self._wrap, self._awrap

    async def run(self, task: Task, input: Any) -> Any:
        with setting(STEP, _Step(task, self._refused.pop(task.id) or {})) as step:
            output = await method(task.io, self._node, "invoke")(input, task.config)
        if not step.halts:
            return output
        self._refused.put(task.id, step.refused)
        for halt in step.halts:
            if not isinstance(halt, GraphInterrupt):
                raise halt
        raise GraphInterrupt(list({it.id: it for halt in step.halts for it in halt.args[0]}.values()))

    def _wrap(self, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
        # The gate goes inside the node's own wrappers, so that it judges what they pass on.
        def inner(final: ToolCallRequest) -> Any:
            return finish(self._call(request.tool_call, lifted(execute), final))

        outer = self._original._wrap_tool_call
        return finish(
            _collected(request, bool(outer), lifted(lambda: outer(request, inner) if outer else inner(request)))
        )

    async def _awrap(self, request: ToolCallRequest, execute: Execute) -> Any:
        inner, outer = partial(self._call, request.tool_call, execute), self._original._awrap_tool_call
        if outer is None and self._original._wrap_tool_call:
            raise TypeError("a gated ToolNode with wrap_tool_call needs awrap_tool_call too, to be run by ainvoke")
        return await _collected(request, bool(outer), lambda: outer(request, inner) if outer else inner(request))

    def _tool(self, tool: BaseTool) -> Tool:
        if known := self._tools.get(id(tool)):
            return known[1]
        definition = tool_of(tool.name, tool.description, convert_to_openai_function(tool)["parameters"])
        # Keeping the tool keeps its id from being reused.
        return self._tools.put(id(tool), (tool, definition))[1]

    async def _call(self, asked: ToolCall, execute: Execute, request: ToolCallRequest) -> Any:
        # With no tool, the node only tells the model so.
        if request.tool is None or not self._adapter.covers(request.tool.name):
            return await execute(request)
        step, tool = STEP.get(), self._tool(request.tool)
        task, place = step.task, key_of(asked["id"], asked["name"], asked["args"])
        if refused := step.refused.get(place):
            return refused

        async def work(arguments: dict[str, Any]) -> Any:
            result = await execute(request.override(tool_call={**request.tool_call, "args": arguments}))
            if isinstance(result, ToolMessage) and result.status == "error":
                raise Failure(result)
            return result

        def bind(attempt: Attempt) -> Callable[[], Awaitable[Any]]:
            return partial(work, json.loads(attempt.arguments))

        def load(text: str) -> Any:
            result = self._results.load(text)
            return result if text.startswith("langgraph:") else _message(request, text, "success")

        try:
            call = await task.call(self._adapter, tool, json_of(tool.name, request.tool_call["args"]), place)
            effect = replace(task.effect(bind, self._results), load=load)
            return await self._adapter.perform_for_model(task.io, call, effect, task.wait)
        except Pending as pending:
            raise pause(pending) from None
        except Refusal as refusal:
            return step.refused.setdefault(place, _message(request, str(refusal), "error"))
        except Failure as failure:
            return step.refused.setdefault(place, failure.result)


async def _collected(request: ToolCallRequest, wrapped: bool, call: Callable[[], Awaitable[Any]]) -> Any:
    """Holds back what would end the node, which would otherwise drop or abandon the calls beside this one."""
    try:
        return await call()
    except Exception as halt:
        # The node has a rule of its own for what comes out of its user's wrapper.
        if wrapped and not isinstance(halt, GraphInterrupt | GateError):
            raise
        STEP.get().halts.append(halt)
        return _message(request, "", "error")


def _message(request: ToolCallRequest, text: str, status: str) -> ToolMessage:
    return ToolMessage(text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status=status)
