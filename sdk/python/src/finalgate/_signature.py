"""A function as a tool."""

import inspect
import json
from collections.abc import Callable
from functools import cached_property
from inspect import BoundArguments, Parameter
from types import GenericAlias
from typing import Any, get_type_hints

import pydantic

from ._call import Tool
from ._errors import InvalidCall
from ._schema import SETTINGS, Mark, Record, configuration_of, json_of, mark_of


class Signature:
    """Reads annotations at the first call, by when the names in them are defined."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.signature = inspect.signature(function)

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def marks(self) -> dict[str, Mark | None]:
        marks = {name: mark_of(self.hints.get(name)) for name in self.signature.parameters}
        if (first := next(iter(marks), None)) in ("self", "cls"):
            marks[first] = Mark.LOCAL
        return marks

    def configuration_names(self) -> list[str]:
        try:
            return [name for name, mark in self.marks.items() if mark is Mark.CONFIG]
        except NameError:
            return [name for name, it in self.signature.parameters.items() if "config" in str(it.annotation).lower()]

    def _field(self, name: str) -> Any:
        hint = self.hints.get(name, Any)
        kind = self.signature.parameters[name].kind
        if kind is Parameter.VAR_POSITIONAL:
            return GenericAlias(tuple, (hint, ...))
        return GenericAlias(dict, (str, hint)) if kind is Parameter.VAR_KEYWORD else hint

    @cached_property
    def fields(self) -> dict[str, Any]:
        return {name: self._field(name) for name, mark in self.marks.items() if mark is None}

    @cached_property
    def record(self) -> Record:
        return Record(self.fields)

    @cached_property
    def tool(self) -> Tool:
        for name, hint in self.fields.items():
            try:
                Record({name: hint}).schema()
            except (TypeError, pydantic.PydanticUserError) as error:
                cause = str(error).partition("\n")[0]
                raise TypeError(
                    f"the parameter `{name}` of {self.name} can't be an argument ({cause}); "
                    "mark it `finalgate.Config[...]` or `finalgate.Local[...]`"
                ) from None
        summary = (inspect.getdoc(self.function) or "").partition("\n\n")[0]
        return Tool(self.name, summary, self.record.schema())

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def arguments(self, bound: BoundArguments) -> str:
        return self.record.dump(self.name, {name: bound.arguments[name] for name in self.fields})

    def is_call(self, bound: BoundArguments, arguments: str) -> bool:
        """Whether `bound` is what these arguments and the defaults come to."""
        given = json.loads(arguments)
        if not given.keys() <= self.fields.keys():
            return False
        try:
            expected = Record({name: self.fields[name] for name in given}).load(self.name, arguments)
        except InvalidCall:
            return False
        defaults = {name: it.default for name, it in self.signature.parameters.items()}
        judged = (name for name, mark in self.marks.items() if mark is not Mark.LOCAL)
        return all(bound.arguments[name] == (defaults | expected)[name] for name in judged)

    def configuration(self, bound: BoundArguments) -> dict[str, str]:
        values = {name: value for name, value in bound.arguments.items() if self.marks[name] is Mark.CONFIG}
        return configuration_of(self.name, values)

    @cached_property
    def _result(self) -> pydantic.TypeAdapter[Any]:
        hint = self.hints.get("return", Any)
        try:
            return pydantic.TypeAdapter(hint, config=SETTINGS)
        except pydantic.PydanticUserError:
            # A model, a dataclass or a TypedDict brings its own settings.
            return pydantic.TypeAdapter(hint)

    def dump(self, result: object) -> str:
        return json_of(self.name, result, self._result)

    def load(self, text: str) -> Any:
        return self._result.validate_json(text)
