"""The instruments of OpenTelemetry's API. One that has no stream records nothing."""

import os

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.util.types import Attributes

from .. import _native, _segment
from . import _polling
from ._streams import Stream, complain

_DROPPED = "has dropped a measurement"


class Instrument:
    def __init__(self, stream: Stream | None) -> None:
        self._stream, self._epoch = stream, 0
        self._has_exemplars = os.environ.get("OTEL_METRICS_EXEMPLAR_FILTER") != "always_off"

    def _series(self, stream: Stream, attributes: Attributes) -> _native.Series:
        if self._epoch != _native.epoch():
            self._epoch = _segment.follow_and_watch()
            _polling.notice_fork()
        return stream.series(attributes)

    def _exemplar(self, context: Context | None) -> list[tuple[str, str]] | None:
        if self._has_exemplars:
            span = trace.get_current_span(context).get_span_context()
            if span.trace_flags.sampled and span.is_valid:
                return [("trace_id", f"{span.trace_id:032x}"), ("span_id", f"{span.span_id:016x}")]
        return None


class Counter(Instrument, metrics.Counter):
    def add(
        self, amount: float, attributes: Attributes = None, context: Context | None = None
    ) -> None:
        if stream := self._stream:
            try:
                amount, series = stream.addable(amount), self._series(stream, attributes)
                if exemplar := self._exemplar(context):
                    series._add_with_exemplar(amount, exemplar)
                else:
                    series._add(amount)
            except Exception as error:
                complain(stream.name, _DROPPED, error)


class UpDownCounter(Instrument, metrics.UpDownCounter):
    def add(
        self, amount: float, attributes: Attributes = None, context: Context | None = None
    ) -> None:
        if stream := self._stream:
            try:
                amount = stream.addable(amount)
                self._series(stream, attributes)._add(amount)
            except Exception as error:
                complain(stream.name, _DROPPED, error)


class Histogram(Instrument, metrics.Histogram):
    def record(
        self, amount: float, attributes: Attributes = None, context: Context | None = None
    ) -> None:
        if stream := self._stream:
            try:
                amount, series = stream.addable(amount), self._series(stream, attributes)
                if exemplar := self._exemplar(context):
                    series._observe_with_exemplar(amount, exemplar)
                else:
                    series._observe(amount)
            except Exception as error:
                complain(stream.name, _DROPPED, error)


class Gauge(Instrument, metrics._Gauge):
    def set(
        self, amount: float, attributes: Attributes = None, context: Context | None = None
    ) -> None:
        if stream := self._stream:
            try:
                amount = float(amount + 0)
                self._series(stream, attributes)._set(amount)
            except Exception as error:
                complain(stream.name, _DROPPED, error)


class ObservableCounter(Instrument, metrics.ObservableCounter):
    pass


class ObservableUpDownCounter(Instrument, metrics.ObservableUpDownCounter):
    pass


class ObservableGauge(Instrument, metrics.ObservableGauge):
    pass
