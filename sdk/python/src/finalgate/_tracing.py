"""Joins the program's OpenTelemetry trace, if it has one. The SDK doesn't depend on that package."""

import sys


def trace_context() -> dict[str, str]:
    trace = sys.modules.get("opentelemetry.trace")
    span = trace and trace.get_current_span().get_span_context()
    if not (span and span.is_valid):
        return {}
    return {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
