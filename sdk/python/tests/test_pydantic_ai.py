import json

import pydantic
import pytest
from models import pydantic_model
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    RunContext,
    Tool,
    ToolApproved,
    ToolReturn,
    UserError,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.native_tools import WebSearchTool

import finalgate
from finalgate.pydantic_ai import FinalGate, resume

pytestmark = pytest.mark.anyio


def agent_of(model, *tools, **options):
    return Agent(model, tools=tools, output_type=[str, DeferredToolRequests], capabilities=[FinalGate(**options)])


def mailer(name, ran, **options):
    def send(to: str):
        """Send a mail."""
        ran.append(to)
        if to in ("nobody", "broken"):
            raise finalgate.NoEffect("no such address") if to == "nobody" else ConnectionError
        return ToolReturn(f"sent to {to}", metadata={"to": to})

    return Tool(send, name=name, **options)


async def test_parallel_calls_pause_and_a_saved_run_resumes_with_each_answer(world, name):
    ran = []
    model = pydantic_model([(name, {"to": to}, to) for to in ("ana", "bo", "cy")])
    paused = await agent_of(model, mailer(name, ran)).run("go")
    assert (len(paused.output.approvals), len(world.questions(name)), ran) == (3, 3, [])
    world.answer(world.edit(world.question(name, "ana"), '{"to":"anna"}'))
    world.answer(world.question(name, "bo"), decline="wrong Bo")

    async def in_a_new_process(timeout):
        agent = agent_of(model, mailer(name, ran), gate=finalgate.Gate())
        messages = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        return await resume(agent, messages, paused.output, timeout=timeout)

    assert (len((await in_a_new_process(0.1)).output.approvals), ran) == (1, ["anna"])
    with world.confirming(name) as asked:
        results = json.loads((await in_a_new_process(30)).output)
    assert (sorted(results)[1:], "wrong Bo" in min(results)) == (["sent to anna", "sent to cy"], True)
    assert (ran, len(asked)) == (["anna", "cy"], 1)


async def test_approving_in_the_framework_alone_runs_nothing(world, name):
    ran = []
    agent = agent_of(pydantic_model([(name, {"to": "ana"}, "1")]), mailer(name, ran))
    paused = await agent.run("go")

    async def approve(approval):
        results = paused.output.build_results(approvals={"1": approval})
        return (await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)).output

    assert (await approve(True)).metadata == paused.output.metadata
    world.answer(world.question(name))
    assert (await approve(ToolApproved(override_args={"to": "eve"}))).approvals
    assert (world.question(name).arguments, ran) == ('{"to":"eve"}', [])


async def test_a_reused_call_id_never_gets_the_earlier_decision(world, name):
    ran = []
    agent = agent_of(pydantic_model(*[[(name, {"to": "ana"}, "call_0")]] * 2), mailer(name, ran))
    with world.confirming(name) as asked:
        paused = await agent.run("go")
        await resume(agent, paused.all_messages(), paused.output)
    assert (ran, len(asked)) == (["ana", "ana"], 2)


@pytest.mark.parametrize("declared", [False, True])
async def test_consent_is_no_answer_to_a_tools_own_approval(world, name, declared):
    def send(ctx: RunContext, to: str):
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"own": True})
        return f"sent to {to}"

    agent = agent_of(pydantic_model([(name, {"to": "ana"}, "1")]), Tool(send, name=name, requires_approval=declared))
    with world.confirming(name) as asked:
        paused = await agent.run("go")
        if not declared:
            paused = await resume(agent, paused.all_messages(), paused.output)
            assert paused.output.metadata == {"1": {"own": True}}
        own = paused.output.build_results(approve_all=True)
        result = await resume(agent, paused.all_messages(), paused.output, results=own)
    assert (result.output, len(asked)) == ('["sent to ana"]', 1)


class Order(pydantic.BaseModel):
    number: int = pydantic.Field(alias="no")


async def test_a_toolset_given_to_one_run_is_gated_with_its_own_schema(world, name):
    def cancel(order: Order):
        return order.number

    agent, toolsets = agent_of(pydantic_model([(name, {"no": 7}, "1")])), [FunctionToolset([Tool(cancel, name=name)])]
    paused = await agent.run("go", toolsets=toolsets)
    world.answer(world.edit(world.question(name, '{"no":7}'), '{"no":8}'))
    assert (await resume(agent, paused.all_messages(), paused.output, toolsets=toolsets)).output == "[8]"


async def test_an_exception_is_unknown_and_no_effect_is_told_to_the_model(world, name):
    ran = []

    async def mail(to):
        agent = agent_of(pydantic_model([(name, {"to": to}, "1")]), mailer(name, ran))
        paused = await agent.run("go")
        return (await resume(agent, paused.all_messages(), paused.output)).output

    with world.confirming(name) as asked:
        assert "had no effect: no such address" in await mail("nobody")
        with pytest.raises(ConnectionError):
            await mail("broken")
    assert [world.attempt_state(it.intent_id) for it in asked] == ["FAILED", "UNKNOWN"]


async def test_a_native_tool_is_refused_unless_it_is_skipped():
    native = [NativeTool(WebSearchTool())]
    with pytest.raises(UserError, match="can't gate the native tool web_search"):
        await agent_of(pydantic_model()).run("go", capabilities=native)
    assert (await agent_of(pydantic_model(), skip=["web_search"]).run("go", capabilities=native)).output == "[]"


async def test_an_unreachable_gate_refuses_the_effect(name, dead_gate):
    ran = []
    with pytest.raises(finalgate.Unreachable):
        await agent_of(pydantic_model([(name, {"to": "ana"}, "1")]), mailer(name, ran), gate=dead_gate).run("go")
    assert ran == []
