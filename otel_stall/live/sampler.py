"""Keep detection working in traces that are sampled out."""

import re
from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import Decision, ParentBasedTraceIdRatio, Sampler, SamplingResult
from opentelemetry.trace import Link, SpanKind
from opentelemetry.trace.span import TraceState
from opentelemetry.util.types import Attributes

from otel_stall.live import health

_RATIO = r"(?i)ratio(?:\w*\{|=)([\d.e-]+)"
"""As in `TraceIdRatioBased{0.1}` and `MlflowSampler(default_ratio=0.1)`."""


class RecordingSampler(Sampler):
    """Wraps a sampler so that the spans it would drop are recorded, and so seen by the processor, but not exported."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Attributes = None,
        links: Sequence[Link] | None = None,
        trace_state: TraceState | None = None,
    ) -> SamplingResult:
        result = self._sampler.should_sample(parent_context, trace_id, name, kind, attributes, links, trace_state)
        if result.decision is Decision.DROP:
            return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        return f"Recording{{{self._sampler.get_description()}}}"


def ratio_sampler(argument: str | None) -> Sampler:
    """The sampler of `OTEL_TRACES_SAMPLER=stall_parentbased_traceidratio`."""
    return RecordingSampler(ParentBasedTraceIdRatio(float(argument or 1)))


def warn_if_dropping(sampler: object) -> None:
    """A dropped span reaches no processor, so this can only be told from the sampler."""
    if not isinstance(sampler, Sampler):
        return
    try:
        description = str(sampler.get_description())
    except Exception as error:  # the sampler is the application's, and may be of any class
        health.fault("sampler", "the sampler gives no description, so it may be dropping traces unseen", error)
        return
    root = description.removeprefix("ParentBased{root:").partition(",remoteParent")[0]
    ratios = set(re.findall(_RATIO, root))
    if not (root.startswith(("Recording{", "AlwaysOn", "AlwaysRecord")) or (ratios and ratios <= {"1", "1.0"})):
        health.warn_once(
            "sampling",
            "detection is blind in traces that are sampled out; wrap your sampler in otel_stall.RecordingSampler, "
            "set OTEL_TRACES_SAMPLER=stall_parentbased_traceidratio, or use watch() or an adapter",
        )
