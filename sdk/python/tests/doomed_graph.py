"""A graph for a process of its own, which is killed at a chosen point."""

import os
import signal
import sqlite3
import time
from typing import TypedDict

import offline  # noqa: F401
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

import finalgate
from finalgate._transport import Transport
from finalgate.langgraph import install, resume


class State(TypedDict, total=False):
    plan: str
    done: str


def main(name, folder, point):
    def reach(here):
        if here == point:
            os.kill(os.getpid(), signal.SIGKILL)

    class Saver(SqliteSaver):
        def put(self, config, checkpoint, *rest):
            values = checkpoint["channel_values"]
            if "done" in values:
                reach("before the last checkpoint")
            elif "plan" in values and point == "before the first checkpoint":
                # Long enough for a node that doesn't wait for its checkpoint to act.
                time.sleep(1)
                reach(point)
            return super().put(config, checkpoint, *rest)

    async def send(self, io, rpc, request, real=Transport.send):
        method = type(request).__name__.removesuffix("Request")
        reach(f"before {method}")
        response = await real(self, io, rpc, request)
        reach(f"after {method}" + (" asks" if method == "FinalGate" and not response[0].HasField("dispatch") else ""))
        return response

    def act(state):
        reach("before the effect")
        with open(folder / "effects", "a") as effects:
            effects.write("effect\n")
        reach("after the effect")
        return {"done": "yes"}

    Transport.send = send
    builder = StateGraph(State).add_node("planner", lambda state: {"plan": "go"}).add_node(name, act)
    builder.add_edge(START, "planner").add_edge("planner", name)
    saver = Saver(sqlite3.connect(folder / "checkpoints", check_same_thread=False))
    gate, config = finalgate.Gate(declare=False), {"configurable": {"thread_id": name}}
    graph = install(builder.compile(checkpointer=saver), skip=["planner"], gate=gate)
    try:
        graph.invoke(None if saver.get_tuple(config) else {}, config)
        outcome = resume(graph, config, gate=gate)["done"]
    except finalgate.OutcomeUnknown as unknown:
        outcome = f"unknown {unknown.intent_id}"
    (folder / "outcome").write_text(outcome)
