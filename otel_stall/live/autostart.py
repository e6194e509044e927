"""Start the processor under `opentelemetry-instrument`, with no change to the application."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_stall.config import load_policy
from otel_stall.errors import InputError
from otel_stall.live import health
from otel_stall.live.processor import StallSpanProcessor


def start() -> None:
    """If `OTEL_STALL_ENABLED` is true, add a processor that observes, unless the policy says otherwise."""
    if os.environ.get("OTEL_STALL_ENABLED", "").strip().lower() not in ("true", "1", "yes", "on"):
        return
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        health.warn_once(
            "autostart", "OTEL_STALL_ENABLED is set, but no SDK is configured; install opentelemetry-distro"
        )
        return
    try:
        provider.add_span_processor(StallSpanProcessor(load_policy(mode="observe")))
    except InputError as error:
        health.fault("policy", f"the processor is off: {error}")
