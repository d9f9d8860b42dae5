import os
import socket

import offline  # noqa: F401
import pytest
from relay import Relay
from world import dev

import finalgate


@pytest.fixture(scope="session", autouse=True)
def world():
    with dev() as world:
        os.environ.pop("FINALGATE_TOKEN", None)
        os.environ.update({name: world.env[name] for name in ("FINALGATE_URL", "FINALGATE_WORKER_TOKEN")})
        yield world


@pytest.fixture
def name(request):
    """A tool's name that no other test uses."""
    return f"{request.node.originalname.removeprefix('test_')[:40]}_{os.urandom(4).hex()}"


@pytest.fixture(scope="session")
def manifest_gate():
    """For the tools that `world.define` makes."""
    return finalgate.Gate(declare=False)


@pytest.fixture
def relay(world):
    relay = Relay(world.channel)
    yield relay
    relay.server.stop(0).wait()


@pytest.fixture
def dead_gate():
    """A gate whose port is ours, and refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield finalgate.Gate(f"http://127.0.0.1:{closed.getsockname()[1]}", timeout=0.3)


@pytest.fixture
def anyio_backend():
    return "asyncio"
