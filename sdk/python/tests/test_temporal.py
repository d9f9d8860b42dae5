"""The example, on Temporal's own dev server: `temporal` on PATH, or in FINALGATE_TEMPORAL."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import temporal_payout
from world import running, until

import finalgate
from finalgate.v1 import call_pb2

EXAMPLE = Path(__file__).parents[1] / "examples/temporal_payout.py"


@pytest.fixture(scope="module")
def temporal():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        assert server.poll() is None, "the Temporal server stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [
        os.environ.get("FINALGATE_TEMPORAL", "temporal"),
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
    ]
    command += ["--port", str(port), "--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    with running([*command, "--log-level", "never"]) as server:
        until(listens)
        yield ["--temporal", f"127.0.0.1:{port}"]


@pytest.fixture(scope="module", autouse=True)
def short_lease(world):
    with finalgate.run() as run, finalgate.call(wait=0), pytest.raises(finalgate.Pending):
        temporal_payout.pay_out("only to declare the tool", 1, Path())
    finalgate.default_gate.end(run, cancel=True)
    world.apply(contracts={"pay_out": {"lease": "2s", "start_within": "2s"}})


@pytest.mark.parametrize("killed", ["before", "after"])
def test_an_activity_retried_after_its_worker_is_killed_pays_once(world, temporal, tmp_path, killed):
    ledger, python = tmp_path / "ledger", sys.executable
    doomed = [python, Path(__file__).with_name("doomed_worker.py"), killed, *temporal, "worker", ledger]
    with (
        running(doomed, env=os.environ | {"PYTHONPATH": str(EXAMPLE.parent)}) as first,
        running([python, EXAMPLE, *temporal, "pay", killed, "500"], stdout=subprocess.PIPE) as workflow,
    ):
        world.answer(question := world.question("pay_out", killed))
        assert first.wait(60) == -signal.SIGKILL
        reference = ledger.read_text().split()[0]
        with running([python, EXAMPLE, *temporal, "worker", ledger]):
            if killed == "before":
                until(lambda: "EFFECT_UNKNOWN" in world.cli("--json", "audit", "list", "--intent", question.intent_id))
                assert workflow.poll() is None
                world.reconcile(question.intent_id, f'"{reference}"')
            assert workflow.communicate(timeout=90)[0].decode().strip() == reference
    assert ledger.read_text() == f"{reference} {killed} 500\n"
    assert world.intent(question.intent_id).state == call_pb2.INTENT_STATE_SUCCEEDED
