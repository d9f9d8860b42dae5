"""The only code that differs between blocking and async callers.

Everything else is written once, as coroutines over an `Io`. Those over `BLOCKING` never suspend, so `finish` runs them
without an event loop.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import grpc

T = TypeVar("T")
Request = TypeVar("Request")
Metadata = tuple[tuple[str, str], ...]


class Cancellable(Protocol):
    on_cancel: Callable[[], object]


class Io(Protocol):
    async def call(
        self, rpc: "grpc.UnaryUnaryMultiCallable[Request, T]", request: Request, timeout: float, metadata: Metadata
    ) -> T: ...

    async def first(self, calls: Sequence["grpc.Future[Any]"]) -> None:
        """Waits until one of `calls` is done."""

    async def sleep(self, seconds: float) -> None: ...

    async def effect(self, work: Callable[[], Awaitable[T]], attempt: Cancellable) -> T:
        """Runs `work`, and interrupts it if that is possible and the attempt is cancelled."""


class Blocking:
    async def call(
        self, rpc: "grpc.UnaryUnaryMultiCallable[Request, T]", request: Request, timeout: float, metadata: Metadata
    ) -> T:
        return rpc(request, timeout=timeout, metadata=metadata)

    async def first(self, calls: Sequence["grpc.Future[Any]"]) -> None:
        done = threading.Event()
        for call in calls:
            call.add_done_callback(lambda _: done.set())
        done.wait()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def effect(self, work: Callable[[], Awaitable[T]], attempt: Cancellable) -> T:
        return await work()


class Async:
    """Uses the blocking channel's futures, since a `grpc.aio` channel is tied to one event loop."""

    async def call(
        self, rpc: "grpc.UnaryUnaryMultiCallable[Request, T]", request: Request, timeout: float, metadata: Metadata
    ) -> T:
        # The call outlives a cancelled caller, so that a report still arrives.
        call = rpc.future(request, timeout=timeout, metadata=metadata)
        await self.first([call])
        return call.result()

    async def first(self, calls: Sequence["grpc.Future[Any]"]) -> None:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        for call in calls:
            call.add_done_callback(lambda _: _post(loop, done.set))
        await done.wait()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def effect(self, work: Callable[[], Awaitable[T]], attempt: Cancellable) -> T:
        loop = asyncio.get_running_loop()

        def expire() -> None:
            # The work may have ended first.
            with suppress(RuntimeError):
                limit.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as limit:
                attempt.on_cancel = partial(_post, loop, expire)
                return await work()
        except TimeoutError as error:
            if limit.expired():
                error.args = ("finalgate stopped the call: a kill switch, a cancelled run or the end of its lease",)
            raise


def _post(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    # The loop may have closed.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


BLOCKING: Io = Blocking()
ASYNC: Io = Async()


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that does all its waiting through `BLOCKING`."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    work.close()
    raise RuntimeError("a blocking call tried to suspend")


def lifted(function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    """A blocking function in the shape of an async one."""

    async def call(*args: Any, **kwargs: Any) -> T:
        return function(*args, **kwargs)

    return call
