"""Which run a call belongs to, and what its caller adds to it."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypeVar

T = TypeVar("T")


def new_id() -> str:
    """Sorts by time, which keeps the gate's indexes compact."""
    return f"{time.time_ns():016x}{os.urandom(12).hex()}"


def key_of(*parts: object) -> str:
    """One key, within the gate's limits, for any number of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Run:
    """One piece of work for a requester. The gate starts it at its first call."""

    key: str = ""
    id: str = ""
    requester: str = ""
    delegation: str = ""
    purpose: str = ""
    persisted: bool = False
    nonce: str = field(default="", repr=False)

    def or_key(self, *parts: str) -> "Run":
        """This run if it can be found again by itself, and otherwise the one that `parts` name."""
        return self if self.key or self.id else replace(self, key=key_of(*parts), nonce="")


@dataclass(frozen=True, slots=True)
class Options:
    key: str = ""
    wait: float | None = None
    ask: bool = False
    configuration: Mapping[str, str] = field(default_factory=dict, repr=False)
    expected_revisions: Mapping[str, str] = field(default_factory=dict)
    artifacts: Mapping[str, str] = field(default_factory=dict)
    replaces: str = ""


PROCESS_RUN, NO_OPTIONS = Run(nonce=new_id()), Options()
RUN = ContextVar("finalgate_run", default=PROCESS_RUN)
OPTIONS = ContextVar("finalgate_options", default=NO_OPTIONS)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def run(
    key: str = "",
    *,
    id: str = "",
    requester: str = "",
    delegation: str = "",
    purpose: str = "",
    persisted: bool = False,
) -> AbstractContextManager[Run]:
    """Puts the block's calls in one run: the one with this `id` or `key`, in any process, or else a new one.

    A question that expires unanswered cancels a `persisted` run. In any other it counts as a decline.
    """
    if id and (key or requester or delegation or purpose or persisted):
        raise ValueError("`id` joins a run that has been started, and takes nothing else")
    return setting(RUN, Run(key, id, requester, delegation, purpose, persisted, "" if key or id else new_id()))


def call(
    key: str = "",
    *,
    wait: float | None = None,
    ask: bool = False,
    configuration: Mapping[str, str] | None = None,
    expected_revisions: Mapping[str, str] | None = None,
    artifacts: Mapping[str, str] | None = None,
    replaces: str = "",
) -> AbstractContextManager[object]:
    """Adds to the calls in the block. An inner block keeps what an outer one gave, unless it gives another value.

    Args:
        key: Names each tool's call within the run, so that a replay finds it and doesn't repeat it.
        wait: How many seconds to wait for a reviewer before raising `Pending`.
        ask: Ask for consent even if neither the contract nor policy does.
        configuration: Values that consent is bound to, and that nobody is shown.
        expected_revisions: The revisions that the call was planned against, by the contract's name for the fact.
        artifacts: The digests of content that the call refers to, by address.
        replaces: The denied intent that this call replaces under the same key.
    """
    outer = OPTIONS.get()
    options = Options(
        key or outer.key,
        outer.wait if wait is None else wait,
        ask or outer.ask,
        {**outer.configuration, **(configuration or {})},
        {**outer.expected_revisions, **(expected_revisions or {})},
        {**outer.artifacts, **(artifacts or {})},
        replaces or outer.replaces,
    )
    return setting(OPTIONS, options)
