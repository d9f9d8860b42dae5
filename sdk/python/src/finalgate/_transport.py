"""One connection to a gate: its token, deadlines, transport retries and errors."""

import random
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from ._errors import GateError, InvalidCall, ToolUnavailable, Unreachable
from ._io import Io, Metadata
from ._security import Security
from ._tracing import trace_context
from .v1.audit_pb2_grpc import AuditServiceStub
from .v1.gate_pb2_grpc import GateServiceStub

T = TypeVar("T")
Request = TypeVar("Request")
Code = grpc.StatusCode

TRANSIENT = {Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.CANCELLED, Code.ABORTED, Code.RESOURCE_EXHAUSTED}
ERRORS: dict[Code, type[GateError]] = {Code.INVALID_ARGUMENT: InvalidCall, Code.ALREADY_EXISTS: InvalidCall}
# At least half of a pause is waited, and an overloaded gate asks for 0.5 s.
OVERLOADED_PAUSE = 1.0
OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # gRPC's own pause grows to two minutes, during which every call would fail although the gate is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]


class Transport:
    def __init__(self, url: str, token: str, security: Security, timeout: float) -> None:
        self.url, self.timeout, self._token, self._security = url.strip(), timeout, token.strip(), security
        if not re.fullmatch(r"[!-~]+", self._token):
            raise GateError("the token has a character that no token has")
        self.channel = _channel(self.url, security)
        self.gate, self.audit = GateServiceStub(self.channel), AuditServiceStub(self.channel)

    @property
    def metadata(self) -> Metadata:
        token = f"{self._token}.{self._security.jwt()}" if self._token.endswith(".jwt") else self._token
        return (("authorization", f"Bearer {token}"), *trace_context().items())

    async def send(self, io: Io, rpc: "grpc.UnaryUnaryMultiCallable[Request, T]", request: Request) -> tuple[T, float]:
        """Gives the response, and the monotonic time at which the try that it answers was sent."""

        async def once(seconds: float) -> tuple[T, float]:
            sent_at = time.monotonic()
            return await io.call(rpc, request, seconds, self.metadata), sent_at

        return await self.retry(io, once)

    async def retry(self, io: Io, once: Callable[[float], Awaitable[T]], *, waits: bool = False) -> T:
        """Calls `once` with the seconds that it may take, until it succeeds or the timeout passes."""
        deadline, pause = time.monotonic() + self.timeout, 0.02
        while True:
            began = time.monotonic()
            try:
                return await once(deadline - began)
            except grpc.RpcError as error:
                if error.code() not in TRANSIENT:
                    raise _failure(error) from None
                now = time.monotonic()
                if error.code() == Code.RESOURCE_EXHAUSTED:
                    pause = OVERLOADED_PAUSE
                # A wait that stood for a while before it broke off has used none of the time for retries.
                if waits and now - began > self.timeout / 2 and error.code() != Code.DEADLINE_EXCEEDED:
                    deadline = now + self.timeout
                if now + 2 * pause >= deadline:
                    raise Unreachable(
                        f"finalgate at {self.url} gave no answer within {self.timeout:g} s, "
                        f"so the call is refused: {error.details()}"
                    ) from None
            await io.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, 0.25)


def _channel(url: str, security: Security) -> grpc.Channel:
    if url.startswith("unix:"):
        # gRPC would send the socket's path as the host's name.
        return grpc.insecure_channel(url, [*OPTIONS, ("grpc.default_authority", "localhost")])
    address = re.fullmatch(r"(https?)://([^/@\s]+?)(:\d+)?/?", url)
    if not address:
        raise GateError(f"the gate's URL {url!r} is not of the form http://HOST:PORT, https://HOST:PORT or unix:PATH")
    scheme, host, port = address.groups()
    if scheme == "https":
        return grpc.secure_channel(host + (port or ":443"), security.credentials(), OPTIONS)
    if security.ca_file or security.cert_file:
        raise GateError("the gate's URL must start with https://, since a certificate was given")
    return grpc.insecure_channel(host + (port or ":80"), OPTIONS)


def _failure(error: grpc.RpcError) -> GateError:
    details = error.details() or error.code().name
    unknown_tool = error.code() == Code.NOT_FOUND and details.startswith("proposal.tool")
    kind = ToolUnavailable if unknown_tool else ERRORS.get(error.code(), GateError)
    return kind(f"finalgate refused the request: {details}")
