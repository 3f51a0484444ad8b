"""Pages. The segment's metrics come from one native snapshot; prometheus_client does the rest."""

import gzip
import threading
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import parse_qs, urlparse
from wsgiref.simple_server import WSGIServer

import prometheus_client
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar, Sample

from . import _collect, _compat, _native, _peer, _registries, _segment
from ._peer import DOTS, UNDERSCORES
from ._registries import Gathered

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
ASGIApp = Callable[[Message, Receive, Send], Awaitable[None]]
WSGIApp = Callable[[dict[str, Any], Any], Iterable[bytes]]

_END = b"# EOF\n"
_UNESCAPED = "allow-utf-8"


def generate_latest(registry: Collector = REGISTRY, escaping: str = UNDERSCORES) -> bytes:
    """The registry's metrics as Prometheus text."""
    return _text(_gather(registry), False, escaping=escaping)


def generate_openmetrics(
    registry: Collector, escaping: str = UNDERSCORES, version: str = "1.0.0"
) -> bytes:
    return _text(_gather(registry), True, escaping=escaping, version=version)


def _gather(registry: Collector) -> Gathered:
    gathered = _registries.gather(registry)
    if gathered.ours or not _compat.is_strict():
        _segment.warn_if_private()
    return gathered


def _is_written_natively(ours: _native.Reading, escaping: str) -> bool:
    # Only shmstat's own layout escapes names, and only with underscores.
    escapes = escaping == UNDERSCORES and not _compat.is_strict()
    is_plain = escapes or (escaping != DOTS and ours.has_plain_names())
    return is_plain and ours.greatest_bound() < _peer.SPELLED_ALIKE_BELOW


def _text(gathered: Gathered, openmetrics: bool, **options: str) -> bytes:
    others, ours = gathered
    if not ours:
        return _peer.encode(others, openmetrics, **options)
    if not _is_written_natively(ours, options["escaping"]):
        return _peer.encode(others + _collect.families(ours), openmetrics, **options)
    start, strict = _peer.encode(others, openmetrics, **options), _compat.is_strict()
    if openmetrics:
        return b"".join([start.removesuffix(_END), ours.text(True, strict), _END])
    return start + ours.text(False, strict)


def _protobuf(gathered: Gathered, accept: str, escaping: str) -> bytes | None:
    """The series of the text page, with native histograms. None if text serves better."""
    others, ours = gathered
    if not ours or escaping == DOTS or not (exponential := ours.exponential_names()):
        return None
    is_native = _is_written_natively(ours, escaping) and not _compat.is_strict()
    rest = [] if is_native else _collect.families(ours)
    samples = (sample for family in others + rest for sample in family.samples)
    if not all(_is_sent_unchanged(sample, escaping) for sample in samples):
        return None
    if not is_native:
        ours.select(exponential, False)
        taken = ours.names()
        others = others + [family for family in rest if family.name not in taken]
    lines = [(it.documentation, it.type, [_line(one) for one in it.samples]) for it in others]
    return ours.protobuf(accept, lines)


def _is_sent_unchanged(sample: Sample, escaping: str) -> bool:
    if getattr(sample, "native_histogram", None):
        return False
    labels = [*sample.labels, *(sample.exemplar.labels if sample.exemplar else ())]
    names = [sample.name.replace(":", "_"), *labels]
    return escaping == _UNESCAPED or all(name.isascii() and name.isidentifier() for name in names)


def _line(sample: Sample) -> object:
    def parts(of: Sample | Exemplar) -> tuple[object, ...]:
        at = None if of.timestamp is None else float(of.timestamp)
        return list(of.labels.items()), float(of.value), at

    return sample.name, *parts(sample), parts(sample.exemplar) if sample.exemplar else None


def _respond(
    registry: Any, query: str, accept: str, encodings: str
) -> tuple[list[tuple[str, str]], bytes]:
    """The headers and body of a page."""
    chosen, content_type = choose_encoder(accept)
    options = {"escaping": UNDERSCORES, **getattr(chosen, "keywords", {})}
    if names := parse_qs(query).get("name[]"):
        registry = registry.restricted_registry(names)
    gathered = _gather(registry)
    protobuf_type = _native.Reading.protobuf_type(accept)
    if protobuf_type and (body := _protobuf(gathered, accept, options["escaping"])) is not None:
        content_type = protobuf_type
    else:
        body = _text(gathered, content_type.startswith("application/openmetrics-text"), **options)
    headers = [("Content-Type", content_type)]
    if gzip_accepted(encodings):
        # The usual level would take several times as long as the rest of the scrape.
        body = gzip.compress(body, compresslevel=1)
        headers.append(("Content-Encoding", "gzip"))
    return headers, body


def make_wsgi_app(registry: Collector = REGISTRY, disable_compression: bool = False) -> WSGIApp:
    """A WSGI application that serves the registry, at any path."""
    other_requests: WSGIApp = prometheus_client.make_wsgi_app(registry, disable_compression)

    def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] != "GET" or environ.get("PATH_INFO") == "/favicon.ico":
            return other_requests(environ, start_response)
        encodings = "" if disable_compression else environ.get("HTTP_ACCEPT_ENCODING", "")
        query, accept = environ.get("QUERY_STRING", ""), environ.get("HTTP_ACCEPT", "")
        headers, body = _respond(registry, query, accept, encodings)
        start_response("200 OK", headers)
        return [body]

    return app


class _ASGIPage:
    """Not a function, which Starlette would take for an endpoint and call with a request."""

    def __init__(self, registry: Collector, disable_compression: bool) -> None:
        self._registry, self._disable_compression = registry, disable_compression

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            raise ValueError(f"a page of metrics cannot handle {scope['type']!r}")
        if (await receive()).get("type") != "http.request":
            return

        def header(wanted: bytes) -> str:
            values = [value for name, value in scope["headers"] if name.lower() == wanted]
            return b",".join(values).decode("latin-1")

        encodings = "" if self._disable_compression else header(b"accept-encoding")
        query = scope.get("query_string", b"").decode(errors="replace")
        headers, body = _respond(self._registry, query, header(b"accept"), encodings)
        encoded = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]
        await send({"type": "http.response.start", "status": 200, "headers": encoded})
        await send({"type": "http.response.body", "body": body})


def make_asgi_app(registry: Collector = REGISTRY, disable_compression: bool = False) -> ASGIApp:
    """An ASGI application that serves the registry, at any path."""
    return _ASGIPage(registry, disable_compression)


def start_wsgi_server(
    port: int, addr: str = "0.0.0.0", registry: Collector = REGISTRY, *args: Any, **kwargs: Any
) -> tuple[WSGIServer, threading.Thread]:
    """Serves the registry from a daemon thread. The other arguments are prometheus_client's."""
    server, thread = prometheus_client.start_wsgi_server(port, addr, registry, *args, **kwargs)
    server.set_app(make_wsgi_app(registry))
    return server, thread


start_http_server = start_wsgi_server


class MetricsHandler(prometheus_client.MetricsHandler):
    """A handler for `http.server` that serves its `registry`."""

    def do_GET(self) -> None:
        accept, encodings = (self.headers.get(name, "") for name in ("Accept", "Accept-Encoding"))
        headers, body = _respond(self.registry, urlparse(self.path).query, accept, encodings)
        self.send_response(200)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
