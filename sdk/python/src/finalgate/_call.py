"""A call as each way in describes it to the core."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ._attempt import Attempt
from ._errors import InvalidCall
from ._scope import Options, Run
from .v1 import call_pb2

T = TypeVar("T")
PAYLOAD_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    schema: str


@dataclass(frozen=True, slots=True)
class Call:
    tool: Tool
    arguments: str
    run: Run
    key: str
    options: Options
    checkpoint: str = ""

    def proposal(self, run_id: str) -> call_pb2.Proposal:
        options = self.options
        if len(self.arguments) > PAYLOAD_BYTES:
            raise InvalidCall(f"the arguments of {self.tool.name} are larger than the limit of {PAYLOAD_BYTES} bytes")
        try:
            return call_pb2.Proposal(
                run_id=run_id,
                tool=self.tool.name,
                arguments=self.arguments,
                key=self.key,
                configuration=options.configuration,
                artifacts=[call_pb2.Artifact(address=at, digest=it) for at, it in sorted(options.artifacts.items())],
                expected_revisions=options.expected_revisions,
                ask=options.ask,
                checkpoint=self.checkpoint,
                replaces=options.replaces,
            )
        except UnicodeError:
            raise InvalidCall(f"the call to {self.tool.name} has a lone surrogate, which is not text") from None


@dataclass(frozen=True, slots=True)
class Effect(Generic[T]):
    """How to execute a call, and how to store its result.

    Attributes:
        bind: Reads the attempt's arguments and gives the work to run. It must have no effect itself.
        signals: The exceptions by which a framework steers, and what each says of the attempt.
    """

    bind: Callable[[Attempt], Callable[[], Awaitable[T]]]
    dump: Callable[[T], str]
    load: Callable[[str], T]
    signals: Mapping[type[BaseException], call_pb2.AttemptState.ValueType] = field(default_factory=dict)
