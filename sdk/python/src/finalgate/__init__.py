"""The last check before a Python function, graph or agent does something real."""

from ._attempt import Attempt, current
from ._decorator import gated
from ._errors import (
    Conflict,
    Denied,
    GateError,
    InvalidCall,
    NoEffect,
    OutcomeUnknown,
    Pending,
    ProviderRefused,
    RateLimited,
    ToolUnavailable,
    Unreachable,
)
from ._gate import Gate, default_gate
from ._schema import Config, Local
from ._scope import Run, call, run
from ._security import Security

__all__ = [
    "Attempt",
    "Config",
    "Conflict",
    "Denied",
    "Gate",
    "GateError",
    "InvalidCall",
    "Local",
    "NoEffect",
    "OutcomeUnknown",
    "Pending",
    "ProviderRefused",
    "RateLimited",
    "Run",
    "Security",
    "ToolUnavailable",
    "Unreachable",
    "call",
    "current",
    "default_gate",
    "gated",
    "run",
]
