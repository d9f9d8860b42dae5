"""From typed fields to a JSON Schema and JSON text, and back."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

import pydantic
import pydantic_core
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ._errors import InvalidCall

T = TypeVar("T")


class Mark(Enum):
    CONFIG = "configuration"
    LOCAL = "local"

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> JsonSchemaValue:
        # Wherever else a mark is put, no schema offers the field to a model, and the gate refuses a value for it.
        raise pydantic_core.PydanticOmit


Config: TypeAlias = Annotated[T, Mark.CONFIG]
"""An endpoint or a credential. Consent is bound to its value, which no model, reviewer or record is shown."""

Local: TypeAlias = Annotated[T, Mark.LOCAL]
"""An object such as a client or a framework's context. It is passed through, and the gate knows nothing of it."""

# NaN would otherwise be sent as null. As a constant it is refused.
SETTINGS = pydantic.ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants", arbitrary_types_allowed=True
)
ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any, config=SETTINGS)


def mark_of(annotation: object) -> Mark | None:
    """Looks inside unions too, so that `Config[str] | None` is configuration."""
    if isinstance(annotation, Mark):
        return annotation
    inner = get_args(annotation) if get_origin(annotation) else ()
    return next(filter(None, map(mark_of, inner)), None)


def text_of(value: object) -> str:
    """A configuration value as text. A masked secret would make all secrets equal."""

    def plain(item: Any) -> Any:
        if isinstance(item, set | frozenset):
            return sorted(map(text_of, item))
        reveal = getattr(item, "get_secret_value", None)
        return reveal() if reveal else pydantic_core.to_jsonable_python(item, bytes_mode="base64")

    return json.dumps(ANY.dump_python(value), default=plain, sort_keys=True)


def configuration_of(tool: str, values: Mapping[str, object]) -> dict[str, str]:
    try:
        return {name: text_of(value) for name, value in values.items()}
    except (TypeError, ValueError):
        names = ", ".join(values)
        raise InvalidCall(f"the configuration of {tool} ({names}) has no JSON form; mark an object `Local`") from None


def json_of(tool: str, value: object, adapter: pydantic.TypeAdapter[Any] = ANY) -> str:
    try:
        return adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False).decode()
    except ValueError as error:
        raise InvalidCall(f"the arguments of {tool} have no JSON form: {error}") from None


def explain(tool: str, error: pydantic.ValidationError) -> InvalidCall:
    faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    return InvalidCall(f"the arguments of {tool} are not valid: {'; '.join(faults)}")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        if result.get("writeOnly"):
            raise TypeError("a secret would be shown to reviewers, or be executed as asterisks")
        return result


class Record:
    """A JSON object with these fields, all required."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        make: Any = typing_extensions.TypedDict
        record = pydantic.with_config(SETTINGS)(make("Arguments", dict(fields)))
        self._reader: pydantic.TypeAdapter[dict[str, Any]] = pydantic.TypeAdapter(record)
        # Writing heeds only the adapter's own settings, and one for a bare TypedDict takes none.
        self._writer: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(record | None, config=SETTINGS)

    def schema(self) -> str:
        schema = self._reader.json_schema(schema_generator=_Generator)
        del schema["title"]
        return json.dumps({**schema, "additionalProperties": False})

    def dump(self, tool: str, values: dict[str, Any]) -> str:
        return json_of(tool, values, self._writer)

    def load(self, tool: str, text: str) -> dict[str, Any]:
        try:
            return self._reader.validate_json(text)
        except pydantic.ValidationError as error:
            raise explain(tool, error) from None
