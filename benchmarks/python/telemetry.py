"""aioredisq under an OpenTelemetry SDK that samples every trace, and exports to nowhere.

An SDK cannot be taken out of a process again, so this is a contender with a process of its own.
"""

from collections.abc import Sequence

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks.python.aioredisq import choose


class Discard(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS


tracing = TracerProvider()
tracing.add_span_processor(BatchSpanProcessor(Discard()))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))

with_sdk = choose
