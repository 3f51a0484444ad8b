"""OpenTelemetry's metrics API, with exact totals over all of a server's workers.

from opentelemetry import metrics
from shmstat.otel import MeterProvider

metrics.set_meter_provider(MeterProvider())
"""

# _names          names, units and attributes
# _streams        an instrument's kind and series
# _polling        the callbacks of observable instruments
# _instruments    what the application records through
# _provider       the provider and its meters

from typing import TYPE_CHECKING

from .._platform import IS_SUPPORTED

try:
    from opentelemetry import metrics
except ModuleNotFoundError as error:
    _ADVICE = "shmstat.otel needs the package opentelemetry-api, which the extra `otel` brings"
    raise ModuleNotFoundError(_ADVICE, name=error.name) from error

__all__ = ["MeterProvider"]

if TYPE_CHECKING or IS_SUPPORTED:
    from ._provider import MeterProvider
else:

    class MeterProvider(metrics.NoOpMeterProvider):
        """Records nothing."""

        def __init__(self, **_options: object) -> None:
            pass

        def force_flush(self, *_args: object, **_kwargs: object) -> bool:
            return True

        def shutdown(self, *_args: object, **_kwargs: object) -> None:
            pass
