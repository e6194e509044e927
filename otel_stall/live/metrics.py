"""The detector's counters as OpenTelemetry metrics.

They are observable, so a call pays nothing for them, and their only labels come from fixed sets.
"""

import functools
import weakref

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter_provider

from otel_stall.live import health

METRICS = {
    health.CALLS: ("{call}", "", "Tool calls seen"),
    health.BLIND_CALLS: ("{call}", "", "Tool calls that could not be compared with others"),
    health.STALLS: ("{stall}", "stall.reason", "Agent invocations that stalled"),
    health.HALTS: ("{halt}", "stall.reason", "Agent invocations that were stopped"),
    health.EVICTIONS: ("{run}", "", "Runs forgotten because too many never ended"),
    health.INTERNAL_ERRORS: ("{error}", "stall.where", "Failures that were kept from the agent"),
    health.LOST_SPANS: ("{span}", "", "Spans that the Parquet exporter could not write"),
}
_published: weakref.WeakValueDictionary[int, MeterProvider] = weakref.WeakValueDictionary()
"""By `id`, since a provider need not be hashable. Logfire's is not."""


def _observe(counter: str, attribute: str, _: CallbackOptions) -> list[Observation]:
    with health.process.lock:
        found = [(label, amount) for (name, label), amount in health.process.counts.items() if name == counter]
    if attribute:
        return [Observation(amount, {attribute: str(label)}) for label, amount in found]
    return [Observation(sum(amount for _, amount in found))]


def publish(provider: MeterProvider | None = None) -> None:
    """Offer the counters to a meter provider; by default the global one, even if it is set later."""
    try:
        provider = provider or get_meter_provider()
        if id(provider) in _published:
            return
        _published[id(provider)] = provider
        meter = provider.get_meter("otel_stall")
        for counter, (unit, attribute, description) in METRICS.items():
            callback = functools.partial(_observe, counter, attribute)
            meter.create_observable_counter(f"stall.{counter}", [callback], unit, description)
    except Exception as error:  # the provider is the application's, and may be of any class
        health.fault("metrics", "the meter provider did not take the detector's counters", error)
