"""What each way in adds to the two RPCs that an allowed call needs.

FINALGATE_BIN=target/release/finalgate python sdk/python/benches/latency.py
"""

import asyncio
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypedDict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import offline  # noqa: F401

# isort: split
import agents
import agents.testing
import pydantic_ai
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.models.function import FunctionModel
from world import World, dev

import finalgate
import finalgate.langgraph
import finalgate.openai_agents
import finalgate.pydantic_ai
from finalgate._io import lifted
from finalgate._scope import new_id
from finalgate.v1 import call_pb2, gate_pb2

Way = Callable[[str], Awaitable[object]]
SIZES = {"200 B": (200, 300), "500 KiB": (500 << 10, 30)}
calls = 0
# What the tool does besides counting.
extra: Callable[[], None] | None = None


def store(text: str) -> str:
    """Store a text."""
    global calls
    calls += 1
    if extra:
        extra()
    return "stored"


def two_rpcs(world: World, text: str) -> Callable[[], None]:
    """FinalGate and Report on the blocking stubs, with arguments that are already JSON."""
    token, arguments = world.token("WORKER"), json.dumps({"text": text})
    run_id = world.gate.StartRun(gate_pb2.StartRunRequest(), metadata=token).run_id

    def call() -> None:
        proposal = call_pb2.Proposal(run_id=run_id, tool="store", arguments=arguments)
        request = gate_pb2.FinalGateRequest(request_id=new_id(), proposal=proposal)
        given = world.gate.FinalGate(request, metadata=token).dispatch
        report = gate_pb2.ReportRequest(intent_id=given.intent_id, attempt=given.attempt, fence=given.fence)
        report.state, report.result = call_pb2.ATTEMPT_STATE_SUCCEEDED, '"stored"'
        world.gate.Report(report, metadata=token)

    return call


def function(gate: finalgate.Gate | None) -> Way:
    return lifted(finalgate.gated(gate=gate)(store) if gate else store)


def coroutine(gate: finalgate.Gate | None) -> Way:
    async def call(text: str) -> str:
        return store(text)

    return finalgate.gated(name="store", gate=gate)(call) if gate else call


class State(TypedDict):
    text: str


def _graph(builder: StateGraph[Any, Any, Any, Any], gate: finalgate.Gate | None, input: Callable[[str], Any]) -> Way:
    graph = builder.add_edge(START, "store").compile(checkpointer=(saver := InMemorySaver()))
    graph = finalgate.langgraph.install(graph, gate=gate) if gate else graph

    async def call(text: str) -> None:
        graph.invoke(input(text), {"configurable": {"thread_id": "bench"}})
        saver.delete_thread("bench")

    return call


def node(gate: finalgate.Gate | None) -> Way:
    builder = StateGraph(State).add_node("store", lambda state: {"text": store(state["text"])})
    return _graph(builder, gate, lambda text: {"text": text})


def tool_node(gate: finalgate.Gate | None) -> Way:
    def input(text: str) -> Any:
        return {"messages": [AIMessage("", tool_calls=[{"name": "store", "args": {"text": text}, "id": "1"}])]}

    return _graph(StateGraph(MessagesState).add_node("store", ToolNode([store])), gate, input)


def openai_agent(gate: finalgate.Gate | None) -> Way:
    agent = agents.Agent("bench", tools=[agents.function_tool(store)], tool_use_behavior="stop_on_first_tool")
    agent = finalgate.openai_agents.install(agent, gate=gate) if gate else agent

    async def call(text: str) -> None:
        step = [agents.testing.function_call("store", {"text": text}, call_id=new_id())]
        agent.model = agents.testing.ScriptedModel([step])
        await agents.Runner.run(agent, "go")

    return call


def pydantic_agent(gate: finalgate.Gate | None) -> Way:
    parts: list[pydantic_ai.ModelResponsePart] = []

    async def reply(*_: object) -> pydantic_ai.ModelResponse:
        return pydantic_ai.ModelResponse([parts.pop()], usage=pydantic_ai.RequestUsage(input_tokens=1))

    capabilities = [finalgate.pydantic_ai.FinalGate(gate=gate)] if gate else []
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[store], capabilities=capabilities)

    async def call(text: str) -> None:
        parts.extend([pydantic_ai.TextPart("done"), pydantic_ai.ToolCallPart("store", {"text": text})])
        await agent.run("go")

    return call


WAYS = {
    "`@gated`, blocking": function,
    "`@gated`, async": coroutine,
    "LangGraph node": node,
    "LangGraph tool": tool_node,
    "OpenAI Agents SDK": openai_agent,
    "Pydantic AI": pydantic_agent,
}


async def medians(work: list[tuple[Way, Callable[[], None] | None]], text: str, rounds: int) -> list[float]:
    """In milliseconds. The ways take turns, so that a slow spell of the machine is shared."""
    global extra
    samples: list[list[float]] = [[] for _ in work]
    turns, order = list(zip(work, samples, strict=True)), random.Random(0)
    for _ in range(rounds + 5):
        order.shuffle(turns)
        for (way, besides), taken in turns:
            extra, before, began = besides, calls, time.perf_counter()
            await way(text)
            taken.append(1000 * (time.perf_counter() - began))
            assert calls == before + 1, "the call was not executed"
    return [statistics.median(taken[5:]) for taken in samples]


async def measure(world: World) -> None:
    world.define("store")
    gate = finalgate.Gate(world.url, world.env["FINALGATE_WORKER_TOKEN"], declare=False)
    print("| way in | arguments | ungated | added | RPCs in the tool | RPCs alone | added / in the tool | / alone |")
    print("|---" * 8 + "|")
    for label, (size, rounds) in SIZES.items():
        text = os.urandom(size).hex()[: size - len('{"text":""}')]
        rpcs = two_rpcs(world, text)
        for name, make in WAYS.items():
            work = [(make(None), None), (make(gate), None), (make(None), rpcs), (function(None), rpcs)]
            # With no key, Pydantic AI's adapter would start a run for each conversation, and so for each call here.
            with finalgate.run(new_id()):
                plain, gated, by_hand, alone = await medians(work, text, rounds)
            added, bases = gated - plain, (by_hand - plain, alone)
            times = " | ".join(f"{ms:.2f} ms" for ms in (plain, added, *bases))
            print(f"| {name} | {label} | {times} | {' | '.join(f'{added / it:.2f}' for it in bases)} |", flush=True)


if __name__ == "__main__":
    with dev() as started:
        asyncio.run(measure(started))
