"""Which dialect a span speaks. A new one is a module beside this, and a line here."""

import functools

from otel_stall.dialects import adk, monocle, openinference, openllmetry, vercel
from otel_stall.dialects.any_library import AnyLibrary
from otel_stall.dialects.base import Attributes, Dialect, provider_of
from otel_stall.dialects.haystack import Haystack
from otel_stall.dialects.llamaindex import LlamaIndex
from otel_stall.dialects.openinference import OpenInferenceLangChain, OpenInferenceOpenAIAgents, OpenInferenceSmolagents
from otel_stall.dialects.pydantic_ai import PydanticAI
from otel_stall.dialects.strands import Strands

_ANY = AnyLibrary()
_ADK, _STRANDS, _OPENLLMETRY = adk.Adk(), Strands(), openllmetry.OpenLLMetry()
_OPENINFERENCE, _LANGCHAIN = openinference.OpenInference(), OpenInferenceLangChain()

_BY_LIBRARY: dict[str, Dialect] = {
    "openinference.instrumentation.langchain": _LANGCHAIN,
    "@arizeai/openinference-instrumentation-langchain": _LANGCHAIN,
    "openinference.instrumentation.openai_agents": OpenInferenceOpenAIAgents(),
    "openinference.instrumentation.smolagents": OpenInferenceSmolagents(),
    "opentelemetry.instrumentation.langchain": _OPENLLMETRY,
    "pydantic-ai": PydanticAI(),
    "strands.telemetry": _STRANDS,
    "gcp.vertex.agent": _ADK,
    "haystack": Haystack(),
    "llamaindex.opentelemetry": LlamaIndex(),
}
_BY_ATTRIBUTE: dict[str, Dialect] = {
    openinference.SPAN_KIND: _OPENINFERENCE,
    openllmetry.SPAN_KIND: _OPENLLMETRY,
    openllmetry.REQUEST_TYPE: _OPENLLMETRY,
    adk.LEGACY_ARGS: _ADK,
    "gcp.vertex.agent.invocation_id": _ADK,
    "gcp.vertex.agent.event_id": _ADK,
    monocle.VERSION: monocle.Monocle(),
    vercel.OPERATION_ID: vercel.Vercel(),
}


@functools.lru_cache(maxsize=512)
def dialect_of_library(library: str) -> Dialect | None:
    return next((dialect for prefix, dialect in _BY_LIBRARY.items() if library.startswith(prefix)), None)


def dialect_of_attributes(attributes: Attributes) -> Dialect:
    """For a library that we have never seen, or an export that lost the library's name."""
    key = next(filter(attributes.__contains__, _BY_ATTRIBUTE), None)
    if key is None:
        return _STRANDS if provider_of(attributes) == "strands-agents" else _ANY
    dialect = _BY_ATTRIBUTE[key]
    if dialect is _OPENINFERENCE:
        metadata = attributes.get("metadata")
        if isinstance(metadata, str) and ('"langgraph_' in metadata or '"ls_integration"' in metadata):
            return _LANGCHAIN
    return dialect


def dialect_of(library: str, attributes: Attributes) -> Dialect:
    return dialect_of_library(library) or dialect_of_attributes(attributes)
