"""Many async calls at once share RPCs, and behave as if they didn't."""

import asyncio
import threading

import pytest
from relay import lose_reply, lose_request

import finalgate
from finalgate.v1 import gate_pb2

pytestmark = pytest.mark.anyio


@pytest.fixture
async def double(world, name, relay):
    """A tool whose run is already started. `.ran` lists the amount of each time that it ran since."""
    world.define(name, start_within="60s")

    @finalgate.gated(name=name, gate=relay.gate(timeout=60))
    async def double(amount: int):
        ran.append(amount)
        return 2 * amount

    ran = []
    await double(0)
    ran.clear()
    double.ran = ran
    return double


@pytest.mark.parametrize("fault", [lambda forward: forward(), lose_request, lose_reply])
async def test_each_call_of_a_batch_runs_once_and_gets_its_own_answer(relay, double, fault):
    relay.once("FinalGateBatch", fault)
    assert await asyncio.gather(*map(double, range(60))) == list(range(0, 120, 2))
    assert sorted(double.ran) == list(range(60))
    assert max(len(gate_pb2.FinalGateBatchRequest.FromString(it).calls) for it in relay.sent("FinalGateBatch")) > 1


async def test_a_call_that_fails_in_a_batch_fails_alone_and_as_it_would_by_itself(double):
    *good, bad = await asyncio.gather(*map(double, [*range(40), 2**53 + 1]), return_exceptions=True)
    assert good == list(range(0, 80, 2))
    assert isinstance(bad, finalgate.InvalidCall)
    assert "send it as a string" in str(bad)


async def test_a_call_that_is_cancelled_while_it_waits_for_a_batch_is_never_sent(relay, double):
    held, release = threading.Event(), threading.Event()

    def hold(forward):
        held.set()
        release.wait()
        return forward()

    relay.once("FinalGateBatch", hold)
    # These stay in flight behind the batch that is held, so the next call waits too.
    others = asyncio.gather(*map(double, range(60)))
    await asyncio.to_thread(held.wait)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(double(123_456), 0.05)
    release.set()
    await others
    assert not any(b'"amount":123456' in request.replace(b" ", b"") for _, request in relay.seen)
