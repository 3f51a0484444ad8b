"""The pages and the middleware, called as a server calls them."""

import asyncio
import gc
import gzip
import http.client
import http.server
import io
import threading
from wsgiref.util import FileWrapper

import fastapi
import flask
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route
from werkzeug.test import Client, create_environ

import shmstat
from support import busy_slots, parse, samples, scrape

OPENMETRICS = "application/openmetrics-text; version=1.0.0"


def call_asgi(app, path="/", query="", headers=(), method="GET", **scope):
    sent = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    scope.update(type="http", method=method, path=path, query_string=query.encode())
    scope["headers"] = [(name.lower().encode(), value.encode()) for name, value in headers]
    asyncio.run(app(scope, receive, send))
    return sent


@pytest.fixture(params=["wsgi", "asgi", "server", "handler"])
def get(request, registry):
    """Asks for the registry's page, and gives its headers and body."""

    def wsgi(query, headers):
        response = Client(shmstat.make_wsgi_app(registry)).get("/?" + query, headers=headers)
        return {name.lower(): value for name, value in response.headers}, response.data

    def asgi(query, headers):
        start, body = call_asgi(shmstat.make_asgi_app(registry), "/", query, headers.items())
        return {name.decode(): value.decode() for name, value in start["headers"]}, body["body"]

    def over_loopback(query, headers):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", "/?" + query, headers=headers)
        with connection.getresponse() as response:
            return {name.lower(): value for name, value in response.getheaders()}, response.read()

    if request.param in ("wsgi", "asgi"):
        yield wsgi if request.param == "wsgi" else asgi
        return
    if request.param == "server":
        server, thread = shmstat.start_http_server(0, "127.0.0.1", registry)
    else:
        server = http.server.HTTPServer(("127.0.0.1", 0), shmstat.MetricsHandler.factory(registry))
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
    yield over_loopback
    server.shutdown()
    server.server_close()
    thread.join()


def test_a_page_is_negotiated_compressed_and_filtered(registry, get, monkeypatch):
    shmstat.Counter("hits", "h", registry=registry).inc()
    shmstat.Info("build", "h", registry=registry).info({"version": "1"})
    shmstat.PlatformCollector(registry)
    everything = scrape(registry)
    assert parse(get("name[]=hits_total", {})[1]) == {"hits_total": 1}

    # A whole page must not go through Python's samples.
    monkeypatch.delattr(shmstat._collect, "families")
    headers, body = get("", {})
    assert (headers["content-type"], parse(body)) == (shmstat.CONTENT_TYPE_PLAIN_0_0_4, everything)
    headers, body = get("", {"Accept": OPENMETRICS, "Accept-Encoding": "br, gzip"})
    assert headers["content-type"].startswith(OPENMETRICS)
    assert headers["content-encoding"] == "gzip"
    assert samples(parse_openmetrics(gzip.decompress(body).decode())) == everything


def test_a_page_answers_only_get_and_need_not_compress(registry):
    client = Client(shmstat.make_wsgi_app(registry, disable_compression=True))
    assert client.post("/").status_code == 405
    assert "Content-Encoding" not in client.get("/", headers={"Accept-Encoding": "gzip"}).headers


def requests(registry):
    # Ends the requests that nobody closed.
    gc.collect()
    totals = scrape(registry)
    assert (totals["http_requests_in_progress"], busy_slots()) == (0, [])
    counted = {name: value for name, value in totals.items() if "http_requests_total" in name}
    timed = [value for name, value in totals.items() if "http_latency_seconds_count" in name]
    assert sum(timed) == sum(counted.values())
    return {name.removeprefix("http_requests_total"): value for name, value in counted.items()}


def test_wsgi_requests_show_without_their_query_and_have_bounded_labels(registry):
    app = flask.Flask("shop")
    app.get("/users/<name>")(lambda name: busy_slots())
    app.wsgi_app = shmstat.WSGIMiddleware(app.wsgi_app, registry=registry)
    client = app.test_client()
    assert client.get("/users/zoë?token=secret", buffered=True).json == [["GET /users/zoë"]]
    for number in range(20):
        client.get(f"/users/{number}").close()
        client.get(f"/scan/{number}").close()
        # Not closed.
        client.open("/users/a", method=f"BREW{number}")
    assert requests(registry) == {
        "{method=GET,route=/users/<name>,status=200}": 21,
        "{method=GET,route=,status=404}": 20,
        "{method=other,route=,status=405}": 20,
    }


def test_a_wsgi_request_lasts_until_its_body_is_closed_and_failures_count(registry):
    def call(body):
        def app(environ, start_response):
            start_response("200 OK", [])
            return body()

        environ = {**create_environ("/"), "wsgi.file_wrapper": FileWrapper}
        wrapped = shmstat.WSGIMiddleware(app, route=lambda _: body.__name__, registry=registry)
        return wrapped(environ, lambda *_: None)

    def stream():
        yield b"a"
        raise KeyError

    def fail():
        raise KeyError

    def download():
        return FileWrapper(file)

    file = io.BytesIO(b"a")
    body = call(stream)
    chunks = iter(body)
    assert next(chunks) == b"a"
    assert (scrape(registry)["http_requests_in_progress"], busy_slots()) == (1, [("GET /",)])
    with pytest.raises(KeyError):
        next(chunks)
    body.close()
    with pytest.raises(KeyError):
        call(fail)
    assert call(list) == []
    body = call(download)
    assert (type(body), busy_slots()) == (FileWrapper, [("GET /",)])
    body.close()
    assert file.closed
    assert requests(registry) == {
        "{method=GET,route=stream,status=500}": 1,
        "{method=GET,route=fail,status=500}": 1,
        "{method=GET,route=list,status=200}": 1,
        "{method=GET,route=download,status=200}": 1,
    }


def test_asgi_requests_show_and_count_and_other_events_pass(registry):
    seen = []

    async def app(scope, receive, send):
        seen.append(busy_slots())
        if scope["type"] == "http":
            scope["route"] = type("Route", (), {"path": "/users/{id}"})
            if scope["method"] == "PUT":
                raise KeyError
            await send({"type": "http.response.start", "status": 201})

    wrapped = shmstat.ASGIMiddleware(app, registry=registry)
    assert call_asgi(wrapped, "/users/7", "token=secret")[0]["status"] == 201
    with pytest.raises(KeyError):
        call_asgi(wrapped, "/users/8", method="PUT")
    asyncio.run(wrapped({"type": "lifespan"}, None, None))
    assert seen == [[("GET /users/7",)], [("PUT /users/8",)], []]
    assert requests(registry) == {
        "{method=GET,route=/users/{id},status=201}": 1,
        "{method=PUT,route=/users/{id},status=500}": 1,
    }


@pytest.mark.parametrize("root", ["", "/behind/a/proxy"])
@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/plain/7", "/plain/{id}"),
        ("/users/7", "/users/{id}"),
        ("/users", "/users"),
        ("/v1/users/7", "/v1/users/{id}"),
        ("/v1/missing", "/v1"),
        ("/tenants/acme/deep/7", "/tenants/{id}/deep/{id}"),
        ("/files/a/b", "/files"),
        ("/missing", ""),
    ],
)
def test_a_route_has_the_patterns_of_its_routers_and_mounts(registry, root, path, route):
    app, inner, users = fastapi.FastAPI(), fastapi.FastAPI(), fastapi.APIRouter()
    users.get("/{id}")(lambda: 1)
    users.get("")(lambda: 1)
    app.get("/plain/{id}")(lambda: 1)
    for each in (app, inner):
        each.include_router(users, prefix="/users")
    app.mount("/v1", inner)
    deep = Mount("/deep", routes=[Route("/{id}", lambda _: Response())])
    app.mount("/tenants/{id}", Starlette(routes=[deep]))
    app.mount("/files", Response())
    app.add_middleware(shmstat.ASGIMiddleware, registry=registry)
    status = call_asgi(app, root + path, root_path=root)[0]["status"]
    assert status == (404 if "missing" in path else 200)
    assert requests(registry) == {f"{{method=GET,route={route},status={status}}}": 1}


def test_a_name_that_the_application_has_taken_fails_no_request(registry):
    shmstat.Counter("http_requests_total", "Ours.", registry=registry).inc(5)
    app = Starlette(routes=[Route("/", lambda _: Response())])
    app.add_middleware(shmstat.ASGIMiddleware, registry=registry)
    with pytest.warns(RuntimeWarning, match="http_requests_total.*namespace="):
        assert call_asgi(app)[0]["status"] == 200
    totals = scrape(registry)
    assert totals["http_requests_total"] == 5
    assert totals["http_latency_seconds_count{method=GET,route=/}"] == 1


def test_the_middleware_needs_no_registry(registry):
    shmstat.WSGIMiddleware(lambda *_: [], registry=None)(create_environ("/"), None)
    kinds = {kind["name"]: kind for kind in shmstat.snapshot()["kinds"]}
    assert kinds["http_requests"]["series"][0]["total"] == {"total": 1}


def test_the_middleware_follows_a_segment_that_is_removed(registry, folder):
    app = shmstat.WSGIMiddleware(lambda *_: [], namespace="shop", registry=registry)
    (folder / "segment").unlink()
    app(create_environ("/"), None)
    kinds = {kind["name"]: kind for kind in shmstat.snapshot(folder / "segment")["kinds"]}
    assert kinds["shop_http_requests"]["series"][0]["total"] == {"total": 1}
