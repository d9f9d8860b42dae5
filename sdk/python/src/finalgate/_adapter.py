"""What the adapters for agent frameworks share."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ._attempt import Attempt
from ._call import Call, Effect, Tool
from ._errors import Denied, InvalidCall, NoEffect, OutcomeUnknown, ToolUnavailable
from ._gate import Gate
from ._io import Io
from ._scope import OPTIONS, Run

T = TypeVar("T")

# The key under which a pause names its intent.
MARKER = "finalgate"


class Refusal(Exception):
    """A tool had no effect, for a reason that its model should read and can act on."""


@dataclass(frozen=True, slots=True)
class Adapter:
    gate: Gate
    skip: Collection[str]
    only: Collection[str] | None

    def __post_init__(self) -> None:
        if isinstance(self.skip, str) or isinstance(self.only, str):
            raise TypeError("`skip` and `only` take a list of names, not one string")

    def covers(self, name: str) -> bool:
        return name not in self.skip and (self.only is None or name in self.only)

    def call(self, tool: Tool, arguments: str, run: Run, key: str, checkpoint: str = "") -> Call:
        options = OPTIONS.get()
        if decorated := self.gate._functions.get(tool.name):
            options = decorated(options)
        return Call(tool, arguments, run, key, options, checkpoint)

    async def perform(self, io: Io, call: Call, effect: Effect[T], wait: float) -> T:
        def bind(attempt: Attempt) -> Any:
            attempt._covers_function = True
            return effect.bind(attempt)

        return await self.gate._perform(io, call, replace(effect, bind=bind), wait)

    async def perform_for_model(self, io: Io, call: Call, effect: Effect[T], wait: float) -> T:
        """As `perform`. An unknown outcome is no `Refusal`, since a model would answer it by trying again."""
        try:
            return await self.perform(io, call, effect, wait)
        except OutcomeUnknown:
            raise
        except (Denied, InvalidCall, ToolUnavailable) as error:
            raise Refusal(str(error)) from error
        except NoEffect as error:
            raise Refusal(f"{call.tool.name} had no effect: {error}") from error


def tool_of(name: str, description: str | None, schema: Mapping[str, Any]) -> Tool:
    return Tool(name, description or "", json.dumps(schema))


def intent_of(pause: object) -> str | None:
    """The intent that an interrupt's value, or a deferred call's metadata, waits on."""
    return str(pause[MARKER]["intent_id"]) if isinstance(pause, Mapping) and MARKER in pause else None
