"""A node as a tool, whose arguments are the state that it is given."""

import copy
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from types import UnionType
from typing import Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from langchain_core.runnables import Runnable

from .._adapter import Adapter, tool_of
from .._attempt import Attempt
from .._errors import InvalidCall, Pending
from .._schema import ANY, Mark, Record, configuration_of, json_of, mark_of
from ._task import Results, Task, Wrapper, method, pause

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class GatedNode(Wrapper):
    def __init__(self, name: str, inner: Runnable[Any, Any], state: type, adapter: Adapter, results: Results) -> None:
        self.name, self._inner, self._adapter, self._results = name, inner, adapter, results
        self._marks = {field: mark_of(hint) for field, hint in get_type_hints(state, include_extras=True).items()}
        self._hints = {field: _bare(hint) for field, hint in get_type_hints(state).items()}
        # Nothing checks a state against its annotations, so the schema lists only the types that policy can read.
        properties = {field: _schema(hint) for field, hint in self._hints.items() if not self._marks[field]}
        # A `Send` may carry fields that the state doesn't list.
        self._tool = tool_of(name, "", {"type": "object", "properties": properties, "additionalProperties": True})

    async def run(self, task: Task, input: Any) -> Any:
        name = self._tool.name
        if not isinstance(input, Mapping) and not hasattr(input, "__dict__"):
            raise InvalidCall(f"the input of the gated node {name} is not a dict, a dataclass or a model")
        fields = dict(input if isinstance(input, Mapping) else vars(input))
        shown = {field: value for field, value in fields.items() if not self._marks.get(field)}
        secret = {field: value for field, value in fields.items() if self._marks.get(field) is Mark.CONFIG}
        call = await task.call(self._adapter, self._tool, json_of(name, _present(shown)))
        configuration = {**call.options.configuration, **configuration_of(name, secret)}
        call = replace(call, options=replace(call.options, configuration=configuration))

        def bind(attempt: Attempt) -> Callable[[], Awaitable[Any]]:
            approved = self._approved(input, shown, json.loads(attempt.arguments))
            return partial(method(task.io, self._inner, "invoke"), approved, task.config)

        try:
            return await self._adapter.perform(task.io, call, task.effect(bind, self._results), task.wait)
        except Pending as pending:
            raise pause(pending) from None

    def _approved(self, input: Any, shown: dict[str, Any], arguments: dict[str, Any]) -> Any:
        """The input as the gate gave it. A field whose JSON is unchanged keeps its objects, such as messages."""
        name, sent = self._tool.name, json.loads(json_of(self._tool.name, _present(shown)))
        edits = {field: value for field, value in arguments.items() if field not in sent or sent[field] != value}
        removed = sent.keys() - arguments.keys()
        if not (edits or removed):
            return input
        if hidden := [field for field in edits if self._marks.get(field)]:
            raise InvalidCall(f"an edit of {name} sets `{hidden[0]}`, which is not an argument")
        record = Record({field: self._hints.get(field, Any) for field in edits})
        edits = record.load(name, ANY.dump_json(edits).decode())
        if isinstance(input, Mapping):
            return {**{field: value for field, value in input.items() if field not in removed}, **edits}
        edited = copy.copy(input)
        vars(edited).update(dict.fromkeys(removed), **edits)
        return edited


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    """A field that is None counts as unset, as it usually does in a state."""
    return {field: value for field, value in fields.items() if value is not None}


def _bare(hint: Any) -> Any:
    return _bare(get_args(hint)[0]) if get_origin(hint) in (Required, NotRequired) else hint


def _schema(hint: Any) -> dict[str, Any]:
    inner = [it for it in get_args(hint) if it is not type(None)]
    if get_origin(hint) is list and inner:
        return {"type": "array", "items": _schema(inner[0])}
    if get_origin(hint) in (Union, UnionType) and len(inner) == 1 and inner[0] in SCALARS:
        return {"type": [SCALARS[inner[0]], "null"]}
    return {"type": SCALARS[hint]} if isinstance(hint, type) and hint in SCALARS else {}
