import asyncio
import json
import sys
from pathlib import Path

import pytest
from agents import Agent, Runner, RunState, SQLiteSession, UserError, WebSearchTool, function_tool, handoff
from agents.mcp import MCPServerStdio
from models import openai_model

import finalgate
from finalgate.openai_agents import install, resume

pytestmark = pytest.mark.anyio


def mailer(name, ran, **options):
    @function_tool(name_override=name, **options)
    def send(to: str) -> str:
        """Send a mail."""
        ran.append(to)
        if to in ("nobody", "broken"):
            raise finalgate.NoEffect("no such address") if to == "nobody" else ConnectionError
        return f"sent to {to}"

    return send


def agent_of(name, ran, *recipients, **options):
    model = openai_model([(name, {"to": to}, f"call_{to}") for to in recipients])
    return Agent("mailer", model=model, tools=[mailer(name, ran, **options)])


async def test_parallel_calls_pause_and_a_saved_run_resumes_with_each_answer(world, name):
    ran, agent = [], None
    with finalgate.run(name):
        paused = await Runner.run(install(agent_of(name, ran, "ana", "bo", "cy")), "go")
    saved = paused.to_state().to_string()
    assert (len(paused.interruptions), len(world.questions(name)), ran) == (3, 3, [])
    world.answer(world.edit(world.question(name, "ana"), '{"to":"anna"}'))
    world.answer(world.question(name, "bo"), decline="wrong Bo")

    async def in_a_new_process(timeout):
        nonlocal agent
        agent = install(Agent("mailer", model=openai_model(), tools=[mailer(name, ran)]), gate=finalgate.Gate())
        with finalgate.run(name):
            return await resume(agent, await RunState.from_string(agent, saved), timeout=timeout)

    assert (len((await in_a_new_process(0.1)).interruptions), ran) == (1, ["anna"])
    with world.confirming(name) as asked:
        results = json.loads((await in_a_new_process(30)).final_output)
    assert (sorted(results)[1:], "wrong Bo" in min(results)) == (["sent to anna", "sent to cy"], True)
    assert (ran, len(asked)) == (["anna", "cy"], 1)


async def test_approving_in_the_sdk_alone_runs_nothing(world, name):
    ran = []
    agent = install(agent_of(name, ran, "ana"))
    with finalgate.run():
        state = (await Runner.run(agent, "go")).to_state()
        state.approve(*state.get_interruptions(), always_approve=True)
        running = asyncio.create_task(Runner.run(agent, state))
        await asyncio.sleep(0.3)
        world.answer(world.question(name), decline="no")
        assert ("denied" in (await running).final_output, ran) == (True, [])


async def test_a_tools_own_approval_is_still_asked_for(world, name):
    ran = []
    agent = install(agent_of(name, ran, "ana", needs_approval=True))
    with finalgate.run(), world.confirming(name) as asked:
        result = await resume(agent, (await Runner.run(agent, "go")).to_state())
        state = result.to_state()
        assert ran == []
        state.approve(*result.interruptions)
        await Runner.run(agent, state)
    assert (ran, len(asked)) == (["ana"], 1)


async def test_resuming_keeps_a_rejection_made_in_the_sdk(world, name):
    ran = []
    agent = install(agent_of(name, ran, "ana"))
    with finalgate.run():
        state = (await Runner.run(agent, "go")).to_state()
        state.reject(*state.get_interruptions())
        world.answer(world.question(name))
        assert ((await resume(agent, state)).interruptions, ran) == ([], [])


async def test_a_call_id_reused_later_in_a_session_asks_again(world, name):
    ran, session = [], SQLiteSession(name)
    with finalgate.run(name), world.confirming(name) as asked:
        for _ in range(2):
            agent = install(agent_of(name, ran, "ana"))
            paused = await Runner.run(agent, "again", session=session)
            assert paused.interruptions
            await resume(agent, await RunState.from_string(agent, paused.to_state().to_string()), session=session)
    assert (ran, len(asked)) == (["ana", "ana"], 2)


async def test_an_exception_that_the_sdk_hides_from_the_model_is_unknown(world, name):
    agent = install(agent_of(name, [], "broken", "nobody", 5, failure_error_function=lambda _, error: repr(error)))
    with finalgate.run(), world.confirming(name) as asked:
        told = (await resume(agent, (await Runner.run(agent, "go")).to_state())).final_output
    assert [cause in told for cause in ("ConnectionError()", "no such address", "arguments.to")] == [True] * 3
    states = {it.arguments: world.attempt_state(it.intent_id) for it in asked}
    assert states == {'{"to":"broken"}': "UNKNOWN", '{"to":"nobody"}': "FAILED"}


@pytest.mark.parametrize("way", ["added later", "clone", "agent", "handoff", "agent as a tool"])
async def test_no_tool_slips_past_an_installed_agent(world, name, way):
    ran = []
    other = agent_of(name, ran, "ana")
    agent = install(Agent("front", model=other.model))
    if way == "added later":
        agent.tools.extend(other.tools)
    elif way == "clone":
        agent = agent.clone(tools=other.tools)
    elif way == "agent as a tool":
        agent.tools.append(other.as_tool("ask", "Ask the mailer."))
        agent.model = openai_model([("ask", {"input": "mail ana"}, "1")])
    else:
        agent.handoffs.append(other if way == "agent" else handoff(other))
        agent.model = openai_model([("transfer_to_mailer", {}, "1")])
    with finalgate.run():
        paused = await Runner.run(agent, "go")
        assert (len(paused.interruptions), ran) == (1, [])
        with world.confirming(name) as asked:
            result = await resume(agent, paused.to_state())
    assert ("sent to ana" in result.final_output, ran, len(asked)) == (True, ["ana"], 1)


async def test_the_tools_of_an_mcp_server_are_gated(world, name):
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("mail_server.py")), name]}
    model = openai_model([(name, {"to": "ana"}, "1"), (name, {"to": "broken"}, "2")])
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        agent = install(Agent("mailer", model=model, mcp_servers=[server]))
        with finalgate.run():
            paused = await Runner.run(agent, "go")
            world.answer(sent := world.edit(world.question(name, "ana"), '{"to":"bo"}'))
            world.answer(broken := world.question(name, "broken"))
            assert "sent to bo" in (await resume(agent, paused.to_state())).final_output
    assert [world.attempt_state(it.intent_id) for it in (sent, broken)] == ["SUCCEEDED", "UNKNOWN"]


async def test_a_hosted_tool_is_refused_unless_it_is_skipped():
    with pytest.raises(UserError, match="can't gate web_search"):
        await Runner.run(install(Agent("a", model=openai_model(), tools=[WebSearchTool()])), "go")
    skipping = install(Agent("a", model=openai_model(), tools=[WebSearchTool()]), skip=["web_search"])
    assert (await Runner.run(skipping, "go")).final_output == "[]"


async def test_without_a_gate_or_a_run_the_effect_is_refused(name, dead_gate):
    ran = []
    with finalgate.run(), pytest.raises(UserError, match="gave no answer"):
        await Runner.run(install(agent_of(name, ran, "ana"), gate=dead_gate), "go")
    with pytest.raises(UserError, match=r"inside `with finalgate\.run"):
        await Runner.run(install(agent_of(name, ran, "ana")), "go")
    assert ran == []


async def test_a_tool_that_never_asks_is_not_prepared_and_still_waits_once_it_does(world, relay, name):
    ran, gate = [], relay.gate()
    world.define(name)

    async def send(to):
        with finalgate.run():
            return await Runner.run(install(agent_of(name, ran, to), gate=gate), "go")

    for to in ("ana", "bo", "cy"):
        await send(to)
    assert (len(relay.sent("Prepare")), len(ran)) == (1, 3)

    world.define(name, consent="CONSENT_MODE_ALWAYS")
    waiting = asyncio.create_task(send("di"))
    question = await asyncio.to_thread(world.question, name)
    assert len(ran) == 3
    world.answer(question)
    await waiting
    assert (len((await send("ed")).interruptions), ran[3:]) == (1, ["di"])
