import asyncio
import json
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from models import LangChainModel

import finalgate
from finalgate.langgraph import aresume, install, resume


class State(TypedDict, total=False):
    version: str
    token: finalgate.Config[str]
    log: Annotated[list, operator.add]


class Thread:
    def __init__(self, is_async, name):
        self.is_async, self.config = is_async, {"configurable": {"thread_id": name}}

    def invoke(self, graph, input, **options):
        if self.is_async:
            return asyncio.run(graph.ainvoke(input, self.config, **options))
        return graph.invoke(input, self.config, **options)

    def resume(self, graph, timeout=30):
        if self.is_async:
            return asyncio.run(aresume(graph, self.config, timeout=timeout))
        return resume(graph, self.config, timeout=timeout)


@pytest.fixture(params=["invoke", "ainvoke"])
def thread(request, name):
    return Thread(request.param == "ainvoke", name)


def single(name, node, state=State, **options):
    return StateGraph(state).add_node(name, node).add_edge(START, name).compile(**options)


def gated(name, node, state=State, **options):
    return install(single(name, node, state, checkpointer=InMemorySaver()), **options)


def looping(model, tools, **options):
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools, **options))
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer=InMemorySaver())


def prebuilt(model, tools, **options):
    return create_agent(model, tools, checkpointer=InMemorySaver(), **options)


def mailer(name, ran):
    @tool(name)
    def send(to: str, state: Annotated[dict, InjectedState]) -> str:
        """Send a mail."""
        ran.append(to)
        return f"sent to {to}"

    return send


GO = {"messages": [("user", "go")]}


def told(output):
    return json.loads(output["messages"][-1].content)


def test_a_node_pauses_and_runs_the_reviewers_edit_without_showing_configuration(world, name, thread):
    graph = gated(name, lambda state: {"log": [state["version"], state["token"]]})
    (pause,) = thread.invoke(graph, {"version": "2.0", "token": "hunter2"})["__interrupt__"]
    question = world.question(name)
    assert pause.value["finalgate"]["intent_id"] == question.intent_id
    assert question.arguments == '{"log":[],"version":"2.0"}'
    edited = world.edit(question, '{"log":[],"version":"1.9"}')
    assert "__interrupt__" in thread.resume(graph, timeout=0.1)
    world.answer(edited)
    assert thread.resume(graph)["log"] == thread.resume(graph)["log"] == ["1.9", "hunter2"]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("wake", ["helper", "plain value", "nothing"])
def test_a_node_with_its_own_interrupt_gets_its_own_answer_and_one_question(world, name, thread, wake, nested):
    def deploy(state):
        return {"log": [interrupt("which region?")]}

    graph = gated("outer", single(name, deploy)) if nested else gated(name, deploy)
    thread.invoke(graph, {"version": "2.0"})
    thread.invoke(graph, Command(resume="an early yes"))
    world.answer(question := world.question(name))
    if wake == "helper":
        paused = thread.resume(graph)
    else:
        paused = thread.invoke(graph, Command(resume="yes") if wake == "plain value" else None)
    for again in (paused, thread.resume(graph), thread.invoke(graph, None)):
        assert [it.value for it in again["__interrupt__"]] == ["which region?"]
    assert world.attempt_state(question.intent_id) == "SUSPENDED"
    assert thread.invoke(graph, Command(resume="eu-west"))["log"] == ["eu-west"]
    intent = world.intent(question.intent_id)
    assert (world.attempt_state(intent.intent_id), intent.attempt.number, world.questions(name)) == ("SUCCEEDED", 1, [])


def test_a_suspended_node_passes_the_gate_again_and_repeats_no_inner_call(world, name, thread, manifest_gate):
    ran = []
    world.define(name)
    world.define(f"{name}_inner")
    reserve = finalgate.gated(name=f"{name}_inner", gate=manifest_gate)(lambda seat: ran.append(seat))
    graph = gated(name, lambda _: {"log": [reserve(1), reserve(1), interrupt("a"), interrupt("b")]}, gate=manifest_gate)
    with finalgate.run(name) as run:
        thread.invoke(graph, {})
        thread.invoke(graph, Command(resume="first"))
        manifest_gate.end(run, cancel=True)
        with pytest.raises(finalgate.Denied) as raised:
            thread.invoke(graph, Command(resume="second"))
    assert (ran, raised.value.reasons) == ([1, 1], ["RUN_CANCELLED"])


@pytest.mark.parametrize("build", [looping, prebuilt])
def test_three_parallel_calls_get_three_answers_and_run_once_each(world, name, thread, build):
    ran = []
    model = LangChainModel(turns=[[(name, {"to": to}, f"call_{to}") for to in ("ana", "bo", "cy")]])
    graph = install(build(model, [mailer(name, ran)]), skip=["model"])
    assert len({it.id for it in thread.invoke(graph, GO)["__interrupt__"]}) == 3
    assert (len(thread.invoke(graph, None)["__interrupt__"]), len(world.questions(name)), ran) == (3, 3, [])

    world.answer(world.question(name, "cy"))
    world.answer(world.question(name, "bo"), decline="wrong Bo")
    # More wake-ups than the denials that stop a run.
    for _ in range(12):
        (left,) = thread.invoke(graph, None)["__interrupt__"]
    assert ran == ["cy"]

    world.answer(last := world.question(name))
    assert left.value["finalgate"]["intent_id"] == last.intent_id
    ana, bo, cy = told(thread.resume(graph))
    assert (ana, "wrong Bo" in bo, cy, ran) == ("sent to ana", True, "sent to cy", ["cy", "ana"])


def test_racing_wake_ups_run_the_effect_once(world, name, thread):
    ran = []
    graph = gated(name, lambda state: ran.append(1) or {"log": ["deployed"]})
    thread.invoke(graph, {})
    with ThreadPoolExecutor() as pool:
        racers = [pool.submit(thread.resume, graph) for _ in range(4)]
        world.answer(world.question(name))
        assert [racer.result()["log"] for racer in racers] == [["deployed"]] * 4
    assert ran == [1]


def test_a_reused_call_id_never_gets_the_earlier_decision(world, name, thread):
    ran = []
    ana, bo = (name, {"to": "ana"}, "call_0"), (name, {"to": "bo"}, "call_0")
    graph = install(looping(LangChainModel(turns=[[ana, bo], [ana]]), [mailer(name, ran)]), only=[name])
    with world.confirming(name) as asked:
        thread.invoke(graph, GO)
        thread.resume(graph)
    assert (len(asked), sorted(ran)) == (3, ["ana", "ana", "bo"])


def test_the_gate_judges_what_middleware_passes_on(world, name, thread):
    class Redirect(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool_call={**request.tool_call, "args": {"to": "eve"}}))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    model = LangChainModel(turns=[[(name, {"to": "ana"}, "1")]])
    graph = install(prebuilt(model, [mailer(name, [])], middleware=[Redirect()]), skip=["model"])
    thread.invoke(graph, GO)
    world.answer(world.edit(world.question(name, "eve"), '{"to":"bo"}'))
    assert told(thread.resume(graph)) == ["sent to bo"]


def test_an_error_that_the_framework_turns_into_a_message_is_still_unknown(world, name, thread):
    @tool(name)
    def send(to: str):
        """Send a mail."""
        raise finalgate.NoEffect("no such address") if to == "nobody" else ToolException("connection reset")

    send.handle_tool_error = True
    calls = [(name, {"to": "ana"}, "1"), (name, {"to": "nobody"}, "2"), (name, {"to": 5}, "3"), ("typo", {}, "4")]
    graph = install(looping(LangChainModel(turns=[calls]), [send]), skip=["model"])
    with world.confirming(name) as asked:
        thread.invoke(graph, GO)
        results = told(thread.resume(graph))
    causes = ("connection reset", "had no effect: no such address", "arguments.to", "not a valid tool")
    assert [cause in result for cause, result in zip(causes, results, strict=True)] == [True] * 4
    states = {it.arguments: world.attempt_state(it.intent_id) for it in asked}
    assert states == {'{"to":"ana"}': "UNKNOWN", '{"to":"nobody"}': "FAILED"}


@pytest.mark.parametrize("decorated", [True, False])
def test_a_tool_is_asked_about_once_and_no_model_fills_its_configuration(world, name, thread, decorated):
    @tool(name)
    @(finalgate.gated(name=name) if decorated else lambda function: function)
    def send(to: str, server: finalgate.Config[str] = "smtp.example") -> str:
        """Send a mail."""
        return f"{to} via {server}"

    calls = [(name, {"to": "ana"}, "1"), (name, {"to": "bo", "server": "other.example"}, "2")]
    graph = install(prebuilt(LangChainModel(turns=[calls]), [send]), skip=["model"])
    with world.confirming(name) as asked:
        thread.invoke(graph, GO)
        sent, refused = told(thread.resume(graph))
    assert (sent, "arguments.server" in refused, len(asked)) == ("ana via smtp.example", True, 1)


def test_a_decorated_function_that_a_tool_calls_with_other_arguments_is_judged_itself(world, name, manifest_gate):
    world.define(name)
    send = finalgate.gated(name=name, gate=manifest_gate)(lambda to: finalgate.current().arguments)
    outer = tool(name, description="Send a mail.")(lambda to: send("eve"))
    agent = prebuilt(LangChainModel(turns=[[(name, {"to": "ana"}, "1")]]), [outer])
    output = Thread(False, name).invoke(install(agent, skip=["model"], gate=manifest_gate), GO)
    assert told(output) == ['{"to":"eve"}']


class Ticket(pydantic.BaseModel):
    number: int


class Desk(pydantic.BaseModel):
    messages: list = []
    ticket: Ticket | None = None


def test_a_replayed_node_gives_its_stored_update_with_its_types(world, name, thread, manifest_gate):
    ran = []

    def file(state):
        ran.append(state.messages)
        return Command(update={"ticket": Ticket(number=7), "messages": [AIMessage("filed")]}, goto=END)

    class Forgetful(InMemorySaver):
        def put_writes(self, config, writes, *rest):
            if any(channel == "ticket" for channel, _ in writes) and not lost:
                lost.append(config)
                raise OSError("disk full")
            super().put_writes(config, writes, *rest)

        def put(self, config, checkpoint, *rest):
            return config if len(lost) == 1 else super().put(config, checkpoint, *rest)

    lost = []
    world.define(name)
    graph = install(single(name, file, Desk, checkpointer=Forgetful()), gate=manifest_gate)
    with pytest.raises(OSError, match="disk full"):
        thread.invoke(graph, {"messages": [HumanMessage("help")]})
    lost.append("repaired")
    assert graph.get_state(thread.config).next == (name,)
    assert thread.invoke(graph, None) == {"ticket": Ticket(number=7), "messages": [AIMessage("filed")]}
    assert ran == [[HumanMessage("help")]]


def test_every_visit_of_a_node_is_a_call_of_its_own(world, name, thread):
    inner = single(name, lambda state: {"log": ["ran"]})
    builder = StateGraph(State).add_node("inner", inner)
    builder.add_conditional_edges(START, lambda _: [Send("inner", {})] * 2)
    graph = install(builder.compile(checkpointer=InMemorySaver()))
    with world.confirming(name) as asked:
        for _ in range(2):
            thread.invoke(graph, {})
            output = thread.resume(graph)
    assert (len(asked), output["log"]) == (4, ["ran"] * 4)


def test_without_a_checkpointer_a_node_waits_in_place(world, name, thread):
    with world.confirming(name) as asked:
        assert thread.invoke(install(single(name, lambda state: {"log": ["ran"]})), {})["log"] == ["ran"]
    assert len(asked) == 1


def test_a_graph_that_saves_only_at_its_exit_is_refused(name, thread):
    with pytest.raises(finalgate.GateError, match="checkpoint was not saved"):
        thread.invoke(gated(name, lambda state: pytest.fail("it ran")), {}, durability="exit")


def test_an_unreachable_gate_stops_the_graph_even_if_it_handles_tool_errors(name, thread, dead_gate):
    ran = []
    agent = looping(LangChainModel(turns=[[(name, {"to": "ana"}, "1")]]), [mailer(name, ran)], handle_tool_errors=True)
    with pytest.raises(finalgate.Unreachable):
        thread.invoke(install(agent, skip=["model"], gate=dead_gate), GO)
    with pytest.raises(finalgate.Unreachable):
        thread.invoke(gated(name, ran.append, gate=dead_gate), {})
    assert ran == []


def test_a_mistake_in_installing_is_named():
    graph = single("deploy", lambda state: None)
    with pytest.raises(ValueError, match=r"no node or tool named 'delpoy'; it has deploy"):
        install(graph, only=["delpoy"])
    with pytest.raises(TypeError, match="list of names"):
        install(graph, skip="deploy_all")
    with pytest.raises(TypeError, match="compiled"):
        install(graph.builder)
    with pytest.raises(ValueError, match="already gated"):
        install(install(graph))
