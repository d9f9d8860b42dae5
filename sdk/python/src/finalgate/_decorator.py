"""`@gated`."""

import functools
import inspect
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from inspect import BoundArguments
from typing import Any, ParamSpec, TypeVar, overload

from ._attempt import ATTEMPT, Attempt
from ._call import Call, Effect
from ._errors import Pending
from ._gate import Gate, default_gate
from ._io import ASYNC, BLOCKING, Io, finish
from ._recent import Recent
from ._scope import OPTIONS, RUN, Options, Run, key_of, new_id
from ._signature import Signature

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class _Function:
    gate: Gate
    signature: Signature
    ask: bool
    wait: float
    # The keys of the calls that had none and raised Pending, so that calling again rejoins the question.
    asked: Recent[tuple[Run, str], str] = field(default_factory=Recent)

    def options(self, given: Options, bound: BoundArguments | None = None) -> Options:
        if bound is None:
            bound = self.signature.signature.bind_partial()
            bound.apply_defaults()
        configuration = self.signature.configuration(bound)
        if not (configuration or self.ask):
            return given
        return replace(given, ask=given.ask or self.ask, configuration={**given.configuration, **configuration})

    async def __call__(self, io: Io, run: Callable[..., Awaitable[Any]], args: Any, kwargs: Any) -> Any:
        signature, outer = self.signature, ATTEMPT.get()
        tool, bound = signature.tool, signature.bind(args, kwargs)
        covered = outer and outer._covers_function and outer.dispatch.tool == tool.name
        if outer and covered and signature.is_call(bound, outer.arguments):
            outer._covers_function = False
            return await run(*args, **kwargs)

        arguments, options, scope = signature.arguments(bound), self.options(OPTIONS.get(), bound), RUN.get()
        if options.key:
            key = key_of(options.key, tool.name)
        elif outer:
            # The outer function runs again after a suspension, and must not repeat what it did.
            content = key_of(outer.dispatch.intent_id, tool.name, arguments)
            outer._inner_calls[content] += 1
            key = key_of(content, outer._inner_calls[content])
        else:
            key = (self.asked.pop((scope, key_of(arguments))) if self.asked else None) or new_id()

        def bind(attempt: Attempt) -> Callable[[], Awaitable[Any]]:
            bound.arguments.update(signature.record.load(tool.name, attempt.arguments))
            return functools.partial(run, *bound.args, **bound.kwargs)

        call, effect = Call(tool, arguments, scope, key, options), Effect(bind, signature.dump, signature.load)
        try:
            return await self.gate._perform(io, call, effect, self.wait if options.wait is None else options.wait)
        except Pending as pending:
            if not (options.key or outer) and pending.tool == tool.name:
                self.asked.put((scope, key_of(arguments)), key)
            raise


@overload
def gated(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def gated(
    *, name: str = "", ask: bool = False, wait: float = math.inf, gate: Gate = default_gate
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def gated(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    ask: bool = False,
    wait: float = math.inf,
    gate: Gate = default_gate,
) -> Callable[..., Any]:
    """Runs a function, blocking or async, only when the gate allows it and with the arguments that the gate gives.

    Args:
        name: The tool's name. Defaults to the function's.
        ask: Ask for consent even if neither the contract nor policy does.
        wait: How many seconds to wait for a reviewer before raising `Pending`. By default, until the question ends.
    """
    if function is None:
        return functools.partial(gated, name=name, ask=ask, wait=wait, gate=gate)
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError(f"only a function can be gated, not {function!r}; put `@gated` below other decorators")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__} is a generator, which would act after its outcome was reported")

    signature = Signature(function, name or function.__name__)
    through = _Function(gate, signature, ask, wait)
    gate._functions[signature.name] = through.options

    async def run_blocking(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{signature.name} returned a coroutine; gate the `async def` function itself")
        return result

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return finish(through(BLOCKING, run_blocking, args, kwargs))

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await through(ASYNC, function, args, kwargs)

    wrapper: Any = functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else blocking)
    # Frameworks build a model's schema from these, and a model must not fill what no reviewer sees.
    hidden = signature.configuration_names()
    shown = [it for it in signature.signature.parameters.values() if it.name not in hidden]
    wrapper.__signature__ = signature.signature.replace(parameters=shown)
    wrapper.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if name not in hidden}
    result: Callable[..., Any] = wrapper
    return result
