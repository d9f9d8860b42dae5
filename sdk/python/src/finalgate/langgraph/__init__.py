"""Gates the nodes and tools of a LangGraph graph. A question pauses the graph with an interrupt."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, StateSnapshot

from .._adapter import Adapter, intent_of
from .._gate import Gate, default_gate
from .._io import ASYNC, BLOCKING, Io, finish, lifted
from ._nodes import GatedNode
from ._task import Results, Wrapper
from ._tools import GatedTools

__all__ = ["aresume", "install", "resume"]

Graph = TypeVar("Graph", bound=CompiledStateGraph[Any, Any, Any, Any])


def install(
    graph: Graph, *, skip: Collection[str] = (), only: Collection[str] | None = None, gate: Gate = default_gate
) -> Graph:
    """Gives a copy of a compiled graph in which every node, and every tool of a `ToolNode`, passes the gate.

    Subgraphs are gated in the same way.

    Args:
        skip: The nodes and tools to leave alone, such as the node that calls the model.
        only: Gate just these, in place of all.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise TypeError("install takes a compiled StateGraph: install(builder.compile(...))")
    names: set[str] = set()
    gated = _install(graph, Adapter(gate, skip, only), names)
    if unknown := sorted({*skip, *(only or ())} - names):
        raise ValueError(f"the graph has no node or tool named {unknown[0]!r}; it has {', '.join(sorted(names))}")
    return gated


def _install(graph: Graph, adapter: Adapter, names: set[str]) -> Graph:
    nodes, results = dict(graph.nodes), Results(graph)
    for name, node in graph.nodes.items():
        if name == START:
            continue
        names.add(name)
        bound = node.bound
        if isinstance(bound, Wrapper):
            raise ValueError(f"the node {name!r} is already gated; install once, on the outermost graph")
        # To name a node that holds others is to name all that it holds.
        whole = adapter.only is not None and name in adapter.only
        inner = Adapter(adapter.gate, adapter.skip, None) if whole else adapter
        if name in adapter.skip:
            continue
        if isinstance(bound, CompiledStateGraph):
            subgraph = _install(bound, inner, names)
            nodes[name] = node.copy({"bound": subgraph, "subgraphs": [subgraph]})
        elif isinstance(bound, ToolNode):
            names.update(bound.tools_by_name)
            nodes[name] = node.copy({"bound": GatedTools(bound, inner, results)})
        elif adapter.covers(name):
            schema = graph.builder.nodes[name].input_schema
            nodes[name] = node.copy({"bound": GatedNode(name, bound, schema, adapter, results)})
    return graph.copy({"nodes": nodes})


def resume(
    graph: Graph, config: RunnableConfig, *, timeout: float = math.inf, gate: Gate = default_gate, **options: Any
) -> Any:
    """Continues a thread as each of its questions is answered, in any process, and gives the graph's output.

    It returns when no call waits on the gate, or after `timeout` seconds. `options` are passed to `invoke`.
    """
    return finish(_resume(BLOCKING, gate, lifted(graph.get_state), lifted(graph.invoke), config, timeout, options))


async def aresume(
    graph: Graph, config: RunnableConfig, *, timeout: float = math.inf, gate: Gate = default_gate, **options: Any
) -> Any:
    """As `resume`, through `ainvoke`."""
    return await _resume(ASYNC, gate, graph.aget_state, graph.ainvoke, config, timeout, options)


async def _resume(
    io: Io,
    gate: Gate,
    get_state: Callable[..., Awaitable[StateSnapshot]],
    invoke: Callable[..., Awaitable[Any]],
    config: RunnableConfig,
    timeout: float,
    options: dict[str, Any],
) -> Any:
    deadline = time.monotonic() + timeout
    state = await get_state(config)
    output = None
    while waiting := {it.id: intent for it in state.interrupts if (intent := intent_of(it.value))}:
        if not await gate._wait(io, waiting.values(), deadline):
            break
        # The value means nothing: only the gate's own answer is read.
        output = await invoke(Command(resume=dict.fromkeys(waiting, True)), config, **options)
        state = await get_state(config)
    # Another process may have finished the thread since this one's own invocation paused.
    if output is None or (isinstance(output, dict) and "__interrupt__" in output and not state.interrupts):
        return {**state.values, "__interrupt__": list(state.interrupts)} if state.interrupts else state.values
    return output
