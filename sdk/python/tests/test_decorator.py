import asyncio
import inspect
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pydantic
import pytest

import finalgate
from finalgate import Config, Local


def pending(function, *args, **kwargs):
    with finalgate.call(wait=0), pytest.raises(finalgate.Pending) as raised:
        function(*args, **kwargs)
    return raised.value


def test_a_new_function_waits_for_consent_and_runs_the_reviewers_edit(world, name):
    @finalgate.gated(name=name)
    def refund(order: str, amount: int = 900):
        """Refund an order."""
        return order, amount

    with ThreadPoolExecutor() as pool:
        result = pool.submit(refund, "A7")
        question = world.question(name)
        edited = world.edit(question, '{"order": "A7", "amount": 90}')
        assert not result.done()
        world.answer(edited)
        assert result.result(30) == ("A7", 90)
    assert (question.arguments, question.description) == ('{"amount":900,"order":"A7"}', "Refund an order.")
    assert world.intent(edited.intent_id).result == '["A7",90]'


@pytest.mark.anyio
async def test_async_calls_wait_side_by_side_and_get_their_own_answers(world, name):
    @finalgate.gated(name=name)
    async def send(to: str) -> str:
        return f"sent to {to}"

    calls = asyncio.gather(send("ana"), send("bo"), return_exceptions=True)
    world.answer(await asyncio.to_thread(world.question, name, "bo"), decline="not on Sundays")
    world.answer(await asyncio.to_thread(world.question, name, "ana"))
    sent, denial = await calls
    assert sent == "sent to ana"
    assert (denial.reasons, denial.next_action) == (["CONSENT_DECLINED"], "NEW_APPROVAL")
    assert "not on Sundays" in str(denial)
    assert str(pickle.loads(pickle.dumps(denial))) == str(denial)


def test_calling_again_rejoins_an_open_question_but_never_a_used_consent(world, name):
    ran = []
    send = finalgate.gated(name=name)(lambda to: ran.append(to))
    first = pending(send, "ana")
    assert pending(send, "ana").intent_id == first.intent_id
    assert pending(send, "bo").intent_id != first.intent_id
    assert not finalgate.default_gate.wait(first.intent_id, timeout=0.05)
    world.answer(world.question(name, "ana"))
    assert finalgate.default_gate.wait(first.intent_id)
    send("ana")
    assert pending(send, "ana").intent_id != first.intent_id
    assert ran == ["ana"]


class Line(pydantic.BaseModel):
    sku: str = pydantic.Field(alias="SKU")
    price: Decimal


@dataclass
class Invoice:
    due: date
    lines: list[Line]


def test_a_replay_in_another_process_gets_the_typed_result_and_no_effect(world, name):
    ran = []

    def bill(lines: list[Line], due: date, /, *copies: str, scan: bytes, **tags: float) -> Invoice:
        ran.append((copies, scan, tags))
        return Invoice(due, lines)

    def attempt(*copies):
        fresh = finalgate.gated(name=name, gate=finalgate.Gate())(bill)
        with finalgate.run(name), finalgate.call("bill"):
            return fresh(lines, date(2030, 1, 2), *copies, scan=b"\xff\x00", rate=1.0)

    lines = [Line(SKU="é\x00😀", price=Decimal("19.99"))]
    with world.confirming(name) as asked:
        assert attempt("x") == attempt("x") == Invoice(date(2030, 1, 2), lines)
    with pytest.raises(finalgate.InvalidCall, match="other content"):
        attempt("y")
    assert (len(asked), ran) == (1, [(("x",), b"\xff\x00", {"rate": 1.0})])


def test_configuration_is_bound_to_the_consent_and_shown_to_nobody(world, name):
    class Shop:
        @finalgate.gated(name=name)
        def pay(self, amount: int, client: Local[object], key: Config[pydantic.SecretStr] | None = None):
            return client is self and key is not None

    shop = Shop()
    assert list(inspect.signature(shop.pay).parameters) == ["amount", "client"]
    with finalgate.call("pay"):
        first = pending(shop.pay, 5, shop, key=pydantic.SecretStr("hunter2"))
        world.answer(question := world.question(name))
        second = pending(shop.pay, 5, shop, key=pydantic.SecretStr("hunter3"))
        world.answer(world.question(name))
        assert shop.pay(5, shop, key=pydantic.SecretStr("hunter3"))
    assert second.intent_id != first.intent_id
    assert question.arguments == '{"amount":5}'
    assert "hunter" not in world.cli("--json", "audit", "list", "--intent", second.intent_id)


class Login(pydantic.BaseModel):
    user: str
    password: Config[str]


def test_configuration_inside_an_argument_is_refused_and_not_shown(name):
    @finalgate.gated(name=name, wait=0)
    def sign_in(login: Login): ...

    with pytest.raises(finalgate.InvalidCall, match=r"login\.password") as raised:
        sign_in(Login(user="ana", password="hunter2"))
    assert "hunter2" not in str(raised.value)


def test_a_changed_signature_is_held_until_an_admin_accepts_it(name):
    pending(finalgate.gated(name=name)(lambda path: None), "a")
    with pytest.raises(finalgate.ToolUnavailable, match="an admin must accept it"):
        finalgate.gated(name=name)(lambda path, force: None)("a", True)


def test_a_manifest_waives_the_question_of_a_declared_tool_and_the_caller_can_add_it(world, name):
    double = finalgate.gated(name=name)(lambda n: 2 * n)
    pending(double, 1)
    world.apply(contracts={name: {"consent": "CONSENT_MODE_WAIVED"}})
    assert double(2) == 4
    with finalgate.call(ask=True):
        pending(double, 3)
    pending(finalgate.gated(name=name, ask=True)(lambda n: None), 4)


def test_another_call_with_the_same_effect_key_is_denied_not_given_the_first_result(world, name, manifest_gate):
    world.define(name, effect_key=f"'{name}' + args.order")
    refund = finalgate.gated(name=name, gate=manifest_gate)(lambda order, amount: amount)
    assert refund("A7", 50) == 50
    with pytest.raises(finalgate.Denied) as raised:
        refund("A7", 60)
    assert raised.value.reasons == ["EFFECT_COMPLETED"]


def test_a_denied_call_is_asked_again_only_when_it_is_replaced(world, name):
    send = finalgate.gated(name=name)(lambda to: to)
    with finalgate.call("send"):
        first = pending(send, "ana")
        world.answer(world.question(name), decline="no")
        with pytest.raises(finalgate.Denied):
            send("ana")
        with finalgate.call(replaces=first.intent_id), world.confirming(name):
            assert send("ana") == "ana"


def test_an_ended_run_wakes_its_waiting_call_with_a_denial(world, name):
    send = finalgate.gated(name=name)(lambda to: to)

    def in_run():
        with finalgate.run(name, purpose="a test"):
            send("ana")

    with ThreadPoolExecutor() as pool:
        result = pool.submit(in_run)
        question = world.question(name)
        finalgate.default_gate.end(finalgate.Run(id=question.run_id), cancel=True)
        assert "RUN_CANCELLED" in result.exception(30).reasons
    assert question.purpose == "a test"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"count": "12"}, "count"),
        ({"count": 2**53 + 1}, "string"),
        ({"ratio": float("nan")}, "arguments"),
        ({"note": "x" * 2**20}, "limit"),
        ({"note": "\ud800"}, "surrogate"),
        ({"note": object()}, "no JSON form"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(name, arguments, cause):
    @finalgate.gated(name=name, wait=0)
    def store(count: int = 0, ratio: float | None = None, note: str = ""):
        pytest.fail("it ran")

    with pytest.raises(finalgate.InvalidCall, match=cause):
        store(**arguments)


def test_what_cannot_be_gated_is_refused_with_advice():
    def generator():
        yield

    def secret(password: pydantic.SecretStr): ...

    def opaque(pool: ThreadPoolExecutor): ...

    with pytest.raises(TypeError, match="generator"):
        finalgate.gated(generator)
    with pytest.raises(TypeError, match="only a function"):
        finalgate.gated("refund")
    with pytest.raises(TypeError, match=r"`password`.*Config"):
        finalgate.gated(secret)(pydantic.SecretStr("x"))
    with pytest.raises(TypeError, match=r"`pool`.*Local"):
        finalgate.gated(opaque)(None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "127.0.0.1"}, "http://HOST:PORT"),
        ({"token": "two words"}, "character"),
        ({"token": "wrong"}, "token"),
    ],
)
def test_a_wrong_address_or_token_is_named(name, options, cause):
    with pytest.raises(finalgate.GateError, match=cause):
        finalgate.gated(name=name, gate=finalgate.Gate(**options))(lambda: pytest.fail("it ran"))()


def test_the_environment_may_have_stray_white_space_and_must_name_a_gate(world, name, monkeypatch):
    monkeypatch.setenv("FINALGATE_URL", f" {world.url}/\r")
    monkeypatch.setenv("FINALGATE_TOKEN", f"{world.env['FINALGATE_WORKER_TOKEN']}\r\n")
    monkeypatch.setenv("FINALGATE_WORKER_TOKEN", "not read")
    waiting = pending(finalgate.gated(name=name, gate=finalgate.Gate())(lambda: None))
    assert json.loads(json.dumps(waiting.as_dict()))["tool"] == name
    monkeypatch.delenv("FINALGATE_URL")
    with pytest.raises(finalgate.GateError, match="FINALGATE_URL is not set"):
        finalgate.gated(name=name, gate=finalgate.Gate())(lambda: None)()


def test_a_tool_that_no_manifest_defines_is_unavailable_without_declaring(name, manifest_gate):
    with pytest.raises(finalgate.ToolUnavailable, match="no tool"):
        finalgate.gated(name=name, gate=manifest_gate)(lambda: None)()
