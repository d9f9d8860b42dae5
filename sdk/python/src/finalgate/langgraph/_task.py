"""A LangGraph task as the gate needs it: a durable name, a way to pause, and a way to store what it returns."""

import base64
import json
import math
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINT_MAP,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_TASK_ID,
    NULL_TASK_ID,
    RESUME,
)
from langgraph._internal._serde import build_serde_allowlist
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Interrupt

from .._adapter import MARKER, Adapter
from .._attempt import Attempt
from .._call import Call, Effect, Tool
from .._errors import GateError, Pending
from .._io import ASYNC, BLOCKING, Io, finish, lifted
from .._scope import RUN, key_of
from ..v1 import call_pb2

SIGNALS: dict[type[BaseException], call_pb2.AttemptState.ValueType] = {
    ParentCommand: call_pb2.ATTEMPT_STATE_SUCCEEDED,
    GraphBubbleUp: call_pb2.ATTEMPT_STATE_SUSPENDED,
}
SAVED_WITHIN = 10.0


def method(io: Io, owner: Any, name: str) -> Callable[..., Awaitable[Any]]:
    """One of LangChain's pairs of methods, such as `invoke` and `ainvoke`."""
    found: Callable[..., Awaitable[Any]] = getattr(owner, f"a{name}") if io is ASYNC else lifted(getattr(owner, name))
    return found


class Wrapper(Runnable[Any, Any]):
    """Stands in for a node's runnable."""

    @abstractmethod
    async def run(self, task: "Task", input: Any) -> Any: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return finish(self.run(Task(BLOCKING, config or {}), input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.run(Task(ASYNC, config or {}), input)


class Results:
    """Stores updates as a checkpoint would. A reviewer can write a result, so only the graph's own types are built."""

    def __init__(self, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        types = build_serde_allowlist(schemas=list(graph.builder.schemas), channels=graph.builder.channels)
        self._serializer = JsonPlusSerializer(allowed_msgpack_modules=types)

    def dump(self, result: object) -> str:
        kind, data = self._serializer.dumps_typed(result)
        return f"langgraph:{kind}:{base64.b64encode(data).decode()}"

    def load(self, text: str) -> Any:
        if not text.startswith("langgraph:"):
            # A person who reconciles an attempt writes JSON.
            return json.loads(text)
        _, kind, data = text.split(":")
        return self._serializer.loads_typed((kind, base64.b64decode(data)))


class Task:
    def __init__(self, io: Io, config: RunnableConfig) -> None:
        self.io, self.config = io, config
        self._values = config["configurable"]
        self.id: str = self._values[CONFIG_KEY_TASK_ID]
        self._checkpointer = self._values.get(CONFIG_KEY_CHECKPOINTER)
        self._saved = False
        # With no checkpointer there is nothing to come back to, so a question is waited for in place.
        self.wait = 0.0 if self._checkpointer else math.inf

    def _checkpoint(self, namespace: str) -> RunnableConfig:
        checkpoint = {"checkpoint_ns": namespace, "checkpoint_id": self._values[CONFIG_KEY_CHECKPOINT_MAP][namespace]}
        return {"configurable": {"thread_id": self._values["thread_id"], **checkpoint}}

    async def call(self, adapter: Adapter, tool: Tool, arguments: str, *place: object) -> Call:
        """A call whose key is the same whenever this task runs again."""
        run = RUN.get()
        if self._checkpointer:
            await self._until_saved()
            run = run.or_key("langgraph", str(self._values["thread_id"]))
        return adapter.call(tool, arguments, run, key_of(self.id, tool.name, *place), f"langgraph/{self.id}")

    async def _until_saved(self) -> None:
        # A task's id comes from its checkpoint's, which LangGraph saves in the background. After a crash that lost the
        # checkpoint, the same step would come back under another id and take effect twice.
        if self._saved:
            return
        never = self._values.get(CONFIG_KEY_DURABILITY) == "exit"
        deadline, pause = time.monotonic() + (0 if never else SAVED_WITHIN), 0.0005
        for namespace in self._values[CONFIG_KEY_CHECKPOINT_MAP]:
            while not await method(self.io, self._checkpointer, "get_tuple")(self._checkpoint(namespace)):
                if time.monotonic() >= deadline:
                    raise GateError(
                        "the call is refused because its checkpoint was not saved, and a restart could repeat it; "
                        'a gated graph can\'t use durability="exit" or a subgraph with checkpointer=False'
                    )
                await self.io.sleep(pause)
                pause = min(pause * 2, 0.1)
        self._saved = True

    def effect(self, bind: Callable[[Attempt], Callable[[], Awaitable[Any]]], results: Results) -> Effect[Any]:
        def guarded(attempt: Attempt) -> Callable[[], Awaitable[Any]]:
            work = bind(attempt)

            async def run() -> Any:
                if not attempt.resumed:
                    await self._drop_wake_up()
                return await work()

            return run

        return Effect(guarded, results.dump, results.load, SIGNALS)

    async def _drop_wake_up(self) -> None:
        # LangGraph keeps the value of a plain `Command(resume=...)` for the next `interrupt()`. Code that has not
        # started has asked nothing, so that value was meant for the gate's interrupt and is not its answer.
        if self._values[CONFIG_KEY_SCRATCHPAD].get_null_resume(True) is not None:
            erase = method(self.io, self._checkpointer, "put_writes")
            await erase(self._checkpoint(""), [(RESUME, None)], NULL_TASK_ID)


def pause(pending: Pending) -> GraphInterrupt:
    """Unlike `interrupt()`, this takes no place among the node's own interrupts, which are matched by their order."""
    return GraphInterrupt([Interrupt(value={MARKER: pending.as_dict()}, id=key_of(pending.intent_id))])
