"""What the SDK owes the gate once it holds a dispatch. Each test runs a blocking and an async function."""

import asyncio
import hashlib
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from relay import lose_reply, lose_request
from world import until

import finalgate
from finalgate.v1 import admin_pb2, config_pb2, gate_pb2


@pytest.fixture(params=["blocking", "async"])
def tool(request, name, manifest_gate):
    """Gates `body`. `.intents` lists the intent of each time that it ran."""

    def make(body=lambda: "done", gate=manifest_gate, wait=0):
        def blocking(amount: int):
            call.intents.append(finalgate.current().dispatch.intent_id)
            return body()

        async def awaiting(amount: int):
            return blocking(amount)

        def call(amount=100):
            with finalgate.call(name):
                result = gated(amount)
                return asyncio.run(result) if inspect.iscoroutine(result) else result

        gated = finalgate.gated(name=name, gate=gate, wait=wait)(blocking if request.param == "blocking" else awaiting)
        call.intents = []
        return call

    return make


def raising(error):
    def body():
        raise error

    return body


@pytest.mark.parametrize("error", [ConnectionError("password=hunter2"), KeyboardInterrupt()])
def test_an_exception_is_unknown_and_blocks_a_retry_until_it_is_reconciled(world, name, tool, error):
    world.define(name)
    call = tool(raising(error))
    with pytest.raises(type(error)):
        call()
    with pytest.raises(finalgate.OutcomeUnknown):
        call()
    (intent,) = call.intents
    assert "hunter2" not in world.cli("--json", "audit", "list", "--intent", intent)
    world.reconcile(intent, '"found"')
    assert (call(), len(call.intents)) == ("found", 1)


@pytest.mark.parametrize(
    ("make_error", "state", "then"),
    [
        (finalgate.NoEffect, "FAILED", None),
        (finalgate.ProviderRefused, "REFUSED", None),
        (finalgate.Conflict, "CONFLICT", "CONFLICT_REPORTED"),
        (lambda: finalgate.RateLimited(60), "RATE_LIMITED", "RATE_LIMITED"),
    ],
)
def test_a_function_says_that_it_had_no_effect(world, name, tool, make_error, state, then):
    world.define(name)
    call = tool(raising(make_error()))
    with pytest.raises(finalgate.NoEffect):
        call()
    assert world.attempt_state(call.intents[0]) == state
    if then is None:
        assert tool()() == "done"
    else:
        with pytest.raises(finalgate.Denied) as raised:
            call()
        assert raised.value.reasons == [then]


def test_an_exception_object_that_is_raised_twice_means_the_same_both_times(world, name, tool):
    world.define(name)
    call = tool(raising(finalgate.NoEffect()))
    for _ in range(2):
        with pytest.raises(finalgate.NoEffect):
            call()
    assert world.attempt_state(call.intents[1]) == "FAILED"


def test_an_inner_call_without_effect_leaves_the_outer_one_unknown(world, name, tool, manifest_gate):
    world.define(name)
    world.define(f"{name}_inner")
    call = tool(finalgate.gated(name=f"{name}_inner", gate=manifest_gate)(raising(finalgate.NoEffect())))
    with pytest.raises(finalgate.NoEffect):
        call()
    assert world.attempt_state(call.intents[0]) == "UNKNOWN"


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
@pytest.mark.parametrize("method", ["StartRun", "FinalGate", "Report"])
def test_a_lost_message_is_sent_again_unchanged_and_the_effect_happens_once(world, name, tool, relay, method, fault):
    world.define(name)
    relay.once(method, fault)
    call = tool(gate=relay.gate())
    assert call() == "done"
    first, second = relay.sent(method)
    assert first == second
    assert [world.attempt_state(intent) for intent in call.intents] == ["SUCCEEDED"]


def test_a_request_id_is_never_used_for_a_second_call(world, name, tool, relay):
    world.define(name)
    call = tool(gate=relay.gate())
    assert call() == call() == "done"
    assert len({gate_pb2.FinalGateRequest.FromString(it).request_id for it in relay.sent("FinalGate")}) == 2
    assert len(call.intents) == 1


def test_a_wait_survives_a_broken_connection(world, name, tool, relay):
    world.define(name, consent="CONSENT_MODE_ALWAYS")
    relay.once("WaitIntent", lambda forward: time.sleep(1.1) or lose_request(forward))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(tool(gate=relay.gate(timeout=1), wait=60))
        until(lambda: len(relay.sent("WaitIntent")) == 2 or result.done())
        world.answer(world.question(name))
        assert result.result() == "done"
    assert (len(relay.sent("WaitIntent")), len(relay.sent("FinalGate"))) == (2, 2)


@pytest.mark.parametrize("also_the_digest", [False, True])
def test_bytes_that_the_digest_does_not_cover_are_not_run(world, name, tool, relay, also_the_digest):
    def alter(forward):
        response = gate_pb2.FinalGateResponse.FromString(forward())
        intents.append(response.intent_id)
        response.dispatch.arguments = '{"amount":900}'
        if also_the_digest:
            response.dispatch.consequence.arguments_digest = hashlib.sha256(b'{"amount":900}').hexdigest()
        return response.SerializeToString()

    intents = []
    world.define(name)
    relay.once("FinalGate", alter)
    call = tool(gate=relay.gate())
    with pytest.raises(finalgate.GateError, match="doesn't match its digest"):
        call()
    assert (call.intents, world.attempt_state(intents[0])) == ([], "FAILED")


def test_the_digest_covers_pins_and_artifacts_as_the_gate_does(world, name, tool):
    world.define(name, facts={"order": {"source": "shop", "pin": "PIN_KIND_REVISION"}})
    world.set_fact("shop", name, 'r"é\u2028😀')
    call = tool(lambda: finalgate.current().revisions)
    with finalgate.call(artifacts={'s3://"é"\\': "sha256:1", "a": "sha256:2"}):
        assert call() == {"order": 'r"é\u2028😀'}


def test_a_dispatch_that_arrives_after_its_time_to_start_is_not_run(world, name, tool, relay):
    world.define(name, start_within="1s")
    relay.once("FinalGate", lambda forward: (forward(), time.sleep(1.05))[0])
    call = tool(gate=relay.gate())
    with pytest.raises(finalgate.GateError, match="time to start"):
        call()
    assert call.intents == []
    assert gate_pb2.ReportRequest.FromString(*relay.sent("Report")).note.startswith("not started")


def test_heartbeats_keep_the_lease_of_a_function_that_blocks(world, name, tool):
    def outlive_the_first_lease():
        dispatch = finalgate.current().dispatch
        time.sleep(dispatch.lease_until.ToNanoseconds() / 1e9 - time.time() + 0.1)
        return world.attempt_state(dispatch.intent_id), finalgate.current().cancelled.is_set()

    world.define(name, lease="1s", start_within="1s")
    assert tool(outlive_the_first_lease)() == ("LEASED", False)


def test_heartbeats_follow_the_lease_and_not_the_time_to_start(world, name, tool, relay):
    world.define(name, lease="0.3s", start_within="60s")
    assert tool(lambda: until(lambda: len(relay.sent("Heartbeat")) > 3, seconds=5), gate=relay.gate())()


def test_a_function_that_is_cut_off_from_the_gate_is_told_when_its_lease_ends(world, name, tool, relay):
    world.define(name, lease="0.2s", start_within="0.8s")
    relay.faults["Heartbeat"] = lose_request
    assert tool(lambda: finalgate.current().cancelled.wait(30), gate=relay.gate())() is True


def kill_switch(world, name):
    request = admin_pb2.DisableRequest(scope=config_pb2.SWITCH_SCOPE_TOOL, name=name)
    world.admin.Disable(request, metadata=world.token("ADMIN"))


def test_a_kill_switch_reaches_a_running_function(world, name, tool):
    world.define(name, lease="1s")
    assert tool(lambda: kill_switch(world, name) or finalgate.current().cancelled.wait(30))() is True


@pytest.mark.anyio
@pytest.mark.parametrize("by_the_gate", [True, False])
async def test_an_interrupted_async_function_is_unknown(world, name, manifest_gate, by_the_gate):
    world.define(name, lease="1s")
    started = asyncio.Future()

    @finalgate.gated(name=name, gate=manifest_gate)
    async def slow():
        started.set_result(finalgate.current().dispatch.intent_id)
        await asyncio.sleep(60)

    task = asyncio.create_task(slow())
    intent = await started
    kill_switch(world, name) if by_the_gate else task.cancel()
    with pytest.raises(TimeoutError, match="kill switch") if by_the_gate else pytest.raises(asyncio.CancelledError):
        await task
    assert world.attempt_state(intent) == "UNKNOWN"


def test_racing_callers_of_one_key_share_one_effect(world, name, tool):
    world.define(name)
    call = tool(lambda: time.sleep(0.2) or "done", wait=60)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, [100] * 8)) == ["done"] * 8
    assert len(call.intents) == 1


def test_an_unreachable_gate_refuses_the_effect(tool, dead_gate):
    call = tool(gate=dead_gate)
    with pytest.raises(finalgate.Unreachable, match=r"finalgate at http://127.0.0.1:\d+ gave no answer.*refused"):
        call()
    assert call.intents == []


def test_a_gate_that_hangs_meets_the_deadline(world, name, tool, relay):
    world.define(name)
    relay.faults["StartRun"] = lambda forward: time.sleep(0.6) or forward()
    with pytest.raises(finalgate.Unreachable):
        tool(gate=relay.gate(timeout=0.2))()


def test_a_report_that_is_lost_does_not_hide_the_result(world, name, tool, relay, caplog):
    world.define(name)
    relay.faults["Report"] = lose_request
    assert tool(gate=relay.gate(timeout=1.5))() == "done"
    assert "was not reported" in caplog.text


@pytest.mark.parametrize("result", [object(), "é" * 2**19], ids=["no JSON", "too large"])
def test_a_result_that_cannot_be_stored_is_still_a_success(world, name, tool, result):
    world.define(name)
    call = tool(lambda: result)
    assert call() is result
    with pytest.raises(finalgate.Denied, match="stored result is missing"):
        call()
    assert [world.attempt_state(intent) for intent in call.intents] == ["SUCCEEDED"]


def test_reported_costs_replace_the_estimate(world, name, tool):
    world.define(name, costs={name: "args.amount"})
    world.apply(budgets=[{"name": name, "measure": "MEASURE_COST", "unit": name, "limit": 1000}])
    call = tool(lambda: finalgate.current().costs.update({name: 7, "fraction": 0.5}))
    call()
    with finalgate.run():
        call(993)
    with finalgate.run(), pytest.raises(finalgate.Denied, match=name):
        call(987)
