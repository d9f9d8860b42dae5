"""A real `finalgate dev`, and the people around it."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.json_format import ParseDict

from finalgate.v1 import admin_pb2, admin_pb2_grpc, call_pb2, gate_pb2, gate_pb2_grpc, review_pb2, review_pb2_grpc

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("FINALGATE_BIN", str(ROOT / "target/debug/finalgate"))


def until(condition: Callable[[], T | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class World:
    def __init__(self, env: dict[str, str], keys: str) -> None:
        self.env, self.url, self.keys = env, env["FINALGATE_URL"], keys
        self.channel = grpc.insecure_channel(self.url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)])
        self.gate = gate_pb2_grpc.GateServiceStub(self.channel)
        self.review = review_pb2_grpc.ReviewServiceStub(self.channel)
        self.admin = admin_pb2_grpc.AdminServiceStub(self.channel)

    def token(self, role: str) -> tuple[tuple[str, str]]:
        return (("authorization", f"Bearer {self.env[f'FINALGATE_{role}_TOKEN']}"),)

    def cli(self, *arguments: str) -> str:
        command = [BINARY, *arguments]
        return subprocess.run(command, env=os.environ | self.env, check=True, text=True, stdout=subprocess.PIPE).stdout

    def apply(self, **manifest: Any) -> None:
        self.admin.Apply(ParseDict({"manifest": manifest}, admin_pb2.ApplyRequest()), metadata=self.token("ADMIN"))

    def define(self, tool: str, **contract: Any) -> None:
        """A tool that takes any arguments, and needs no consent unless `contract` says so."""
        self.apply(
            tools=[{"name": tool, "input_schema": '{"type":"object"}'}],
            contracts={tool: {"consent": "CONSENT_MODE_WAIVED", **contract}},
        )

    def questions(self, tool: str | None = None) -> list[call_pb2.IntentView]:
        page = self.review.ListQuestions(review_pb2.ListQuestionsRequest(limit=200), metadata=self.token("REVIEWER"))
        return [intent for intent in page.intents if tool in (None, intent.tool)]

    def question(self, tool: str, containing: str = "") -> call_pb2.IntentView:
        (only,) = until(lambda: [intent for intent in self.questions(tool) if containing in intent.arguments])
        return only

    def answer(self, intent: call_pb2.IntentView, decline: str = "") -> None:
        choice = call_pb2.CHOICE_DECLINE if decline else call_pb2.CHOICE_CONFIRM
        request = review_pb2.AnswerRequest(
            intent_id=intent.intent_id, digest=intent.digest, choice=choice, note=decline
        )
        self.review.Answer(request, metadata=self.token("REVIEWER"))

    def edit(self, intent: call_pb2.IntentView, arguments: str) -> call_pb2.IntentView:
        request = review_pb2.EditRequest(intent_id=intent.intent_id, digest=intent.digest, arguments=arguments)
        return self.intent(self.review.Edit(request, metadata=self.token("REVIEWER")).intent_id)

    def intent(self, intent_id: str) -> call_pb2.IntentView:
        return self.gate.GetIntent(
            gate_pb2.GetIntentRequest(intent_id=intent_id), metadata=self.token("AUDITOR")
        ).intent

    def attempt_state(self, intent_id: str) -> str:
        return call_pb2.AttemptState.Name(self.intent(intent_id).attempt.state).removeprefix("ATTEMPT_STATE_")

    def set_fact(self, source: str, resource: str, revision: str) -> None:
        self.apply(principals=[{"id": source, "kind": "PRINCIPAL_KIND_SERVICE"}])
        token = {"principal": source, "grants": ["GRANT_SOURCE"], "sources": [source]}
        made = self.admin.CreateToken(
            ParseDict({"token": token}, admin_pb2.CreateTokenRequest()), metadata=self.token("ADMIN")
        )
        request = gate_pb2.SetFactsRequest(facts=[call_pb2.Fact(source=source, resource=resource, revision=revision)])
        self.gate.SetFacts(request, metadata=(("authorization", f"Bearer {made.secret}"),))

    def reconcile(self, intent_id: str, result: str) -> None:
        request = gate_pb2.ReconcileRequest(
            intent_id=intent_id, attempt=1, state=call_pb2.ATTEMPT_STATE_SUCCEEDED, result=result, note="it happened"
        )
        self.gate.Reconcile(request, metadata=self.token("ADMIN"))

    @contextmanager
    def confirming(self, tool: str | None) -> Iterator[list[call_pb2.IntentView]]:
        """A reviewer who says yes to each new question. Gives what was asked."""
        asked: list[call_pb2.IntentView] = []
        stop = threading.Event()
        earlier = {intent.intent_id for intent in self.questions()} if tool is None else set()

        def review() -> None:
            while not stop.wait(0.03):
                for intent in self.questions(tool):
                    if intent.intent_id not in earlier:
                        asked.append(intent)
                        self.answer(intent)

        reviewer = threading.Thread(target=review)
        reviewer.start()
        try:
            yield asked
        finally:
            stop.set()
            reviewer.join()


@contextmanager
def running(command: list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def dev() -> Iterator[World]:
    with (
        tempfile.TemporaryDirectory(prefix="finalgate-python-") as parent,
        running([BINARY, "dev", "--dir", f"{parent}/dev", "--listen", "127.0.0.1:0"]) as process,
    ):
        # Under root, Postgres runs as another user, who must be able to reach its directory.
        os.chmod(parent, 0o711)
        file = Path(parent, "dev/env")
        until(lambda: file.exists() or process.poll() is not None, 120)
        env = dict(line.split("=", 1) for line in file.read_text().splitlines())
        yield World(env, file.with_name("keys").read_text())
