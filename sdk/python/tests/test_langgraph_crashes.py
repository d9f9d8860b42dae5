import multiprocessing
import signal

import doomed_graph
import pytest

# Each process is forked from one that has the imports done, and has never opened a channel.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["finalgate.langgraph", "langgraph.checkpoint.sqlite", "pytest"])


def play(*arguments):
    process = PROCESSES.Process(target=doomed_graph.main, args=arguments, daemon=True)
    process.start()
    process.join(90)
    return process.exitcode


@pytest.mark.parametrize(
    ("point", "consent", "effects", "settled"),
    [
        ("before the first checkpoint", "WAIVED", 1, True),
        ("before StartRun", "ALWAYS", 1, True),
        ("after StartRun", "ALWAYS", 1, True),
        ("before FinalGate", "ALWAYS", 1, True),
        ("after FinalGate asks", "ALWAYS", 1, True),
        ("after FinalGate", "ALWAYS", 0, False),
        ("before the effect", "WAIVED", 0, False),
        ("after the effect", "ALWAYS", 1, False),
        ("before Report", "WAIVED", 1, False),
        ("after Report", "ALWAYS", 1, True),
        ("before the last checkpoint", "ALWAYS", 1, True),
    ],
)
def test_a_killed_process_that_restarts_never_repeats_the_effect(
    world, name, tmp_path, point, consent, effects, settled
):
    world.define(name, consent=f"CONSENT_MODE_{consent}", **({} if settled else {"lease": "1s", "start_within": "1s"}))
    (tmp_path / "effects").touch()
    with world.confirming(name) as asked:
        assert play(name, tmp_path, point) == -signal.SIGKILL
        assert play(name, tmp_path, "never") == 0
    outcome = (tmp_path / "outcome").read_text()
    if not settled:
        assert outcome.startswith("unknown ")
        world.reconcile(outcome.removeprefix("unknown "), '{"done": "yes"}')
        assert play(name, tmp_path, "never") == 0
    assert (tmp_path / "outcome").read_text() == "yes"
    assert ((tmp_path / "effects").read_text().count("effect"), len(asked)) == (effects, consent == "ALWAYS")
