"""The provider, and its meters."""

import threading
from collections.abc import Sequence

from opentelemetry import metrics
from opentelemetry.util.types import Attributes

from .. import _base, _checks
from . import _instruments, _polling, _streams

_Callbacks = Sequence[metrics.CallbackT] | None
_MOST_STREAMS = 10_000


class MeterProvider(metrics.MeterProvider):
    """Records to this process's segment.

    Each process calls the callbacks of its observable instruments every `interval` seconds. Beyond
    `series_limit` sets of attributes, an instrument records to one overflow series.
    """

    def __init__(self, *, interval: float = 5, series_limit: int = _base.SERIES_LIMIT) -> None:
        if not 0 < interval <= threading.TIMEOUT_MAX:
            raise ValueError(f"interval must be a positive number of seconds, not {interval}")
        self._series_limit = _checks.whole("series_limit", series_limit, 1, _base.MOST_SERIES)
        self._streams: set[_streams.Stream] = set()
        self._poller = _polling.Poller(interval)

    def get_meter(
        self,
        name: str,
        version: str | None = None,
        schema_url: str | None = None,
        attributes: Attributes = None,
    ) -> metrics.Meter:
        return _Meter(self, name, version, schema_url)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        """Calls this process's callbacks now. All else is in the segment already."""
        self._poller.poll()
        return True

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        """Calls this process's callbacks for the last time."""
        self._poller.close()


class _Meter(metrics.Meter):
    def __init__(
        self, provider: MeterProvider, name: str, version: str | None, schema_url: str | None
    ) -> None:
        super().__init__(name, version, schema_url)
        self._provider, self._scope = provider, str(name or "")

    def create_counter(self, name: str, unit: str = "", description: str = "") -> metrics.Counter:
        return _instruments.Counter(self._stream(_streams.COUNTER, name, unit, description))

    def create_up_down_counter(
        self, name: str, unit: str = "", description: str = ""
    ) -> metrics.UpDownCounter:
        return _instruments.UpDownCounter(
            self._stream(_streams.UP_DOWN_COUNTER, name, unit, description)
        )

    def create_gauge(self, name: str, unit: str = "", description: str = "") -> metrics._Gauge:
        return _instruments.Gauge(self._stream(_streams.GAUGE, name, unit, description))

    def create_histogram(
        self,
        name: str,
        unit: str = "",
        description: str = "",
        *,
        explicit_bucket_boundaries_advisory: Sequence[float] | None = None,
    ) -> metrics.Histogram:
        advice = explicit_bucket_boundaries_advisory
        stream = self._stream(_streams.HISTOGRAM, name, unit, description, advice)
        return _instruments.Histogram(stream)

    def create_observable_counter(
        self, name: str, callbacks: _Callbacks = None, unit: str = "", description: str = ""
    ) -> metrics.ObservableCounter:
        sort = _streams.OBSERVABLE_COUNTER
        return _instruments.ObservableCounter(
            self._polled(sort, name, unit, description, callbacks)
        )

    def create_observable_up_down_counter(
        self, name: str, callbacks: _Callbacks = None, unit: str = "", description: str = ""
    ) -> metrics.ObservableUpDownCounter:
        sort = _streams.OBSERVABLE_UP_DOWN_COUNTER
        return _instruments.ObservableUpDownCounter(
            self._polled(sort, name, unit, description, callbacks)
        )

    def create_observable_gauge(
        self, name: str, callbacks: _Callbacks = None, unit: str = "", description: str = ""
    ) -> metrics.ObservableGauge:
        sort = _streams.OBSERVABLE_GAUGE
        return _instruments.ObservableGauge(self._polled(sort, name, unit, description, callbacks))

    def _stream(
        self,
        sort: _streams.Sort,
        name: str,
        unit: str,
        help: str,
        advice: Sequence[float] | None = None,
    ) -> _streams.Stream | None:
        kept, limit = self._provider._streams, self._provider._series_limit
        try:
            given = (_checks.text("name", name), _checks.text("unit", unit or ""), str(help or ""))
            stream = _streams.find(sort, self._scope, *given, advice, limit)
        except Exception as error:
            _streams.complain(str(name), f"({sort.name}) records nothing", error)
            return None
        # Any more last only as long as their instruments.
        if len(kept) < _MOST_STREAMS:
            kept.add(stream)
        return stream

    def _polled(
        self, sort: _streams.Sort, name: str, unit: str, help: str, callbacks: _Callbacks
    ) -> _streams.Stream | None:
        if (stream := self._stream(sort, name, unit, help)) and callbacks:
            try:
                self._provider._poller.add(stream, self._scope, callbacks)
            except Exception as error:
                _streams.complain(stream.name, "has callbacks that cannot be used", error)
        return stream
