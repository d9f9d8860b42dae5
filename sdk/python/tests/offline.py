"""Import this before any framework: it turns off all that they would send or fetch by themselves."""

import os

os.environ.update(
    DO_NOT_TRACK="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)
