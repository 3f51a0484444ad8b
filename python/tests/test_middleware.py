"""The middleware, called as a server calls it."""

import asyncio
import contextlib
import gc
import io
import json
from pathlib import Path
from wsgiref.util import FileWrapper

import fastapi
import flask
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Mount, Route
from werkzeug.test import create_environ

import shmstat
from support import busy_slots, call_asgi, in_killed_worker, parse, python, scrape


def requests(registry):
    # Ends the requests that nobody closed.
    gc.collect()
    totals = scrape(registry)
    assert (totals["http_requests_in_progress"], busy_slots()) == (0, [])
    counted = {name: value for name, value in totals.items() if "http_requests_total" in name}
    for latency in ("http_latency_seconds_count", "http_latency_native_seconds_count"):
        timed = [value for name, value in totals.items() if latency in name]
        assert sum(timed) == sum(counted.values())
    return {name.removeprefix("http_requests_total"): value for name, value in counted.items()}


def test_the_kinds_are_those_of_the_rust_layer(registry):
    shmstat.WSGIMiddleware(flask.Flask("shop"), registry=registry)
    keys = ("name", "help", "labels", "fields")
    kinds = [{key: kind[key] for key in keys} for kind in shmstat.snapshot()["kinds"]]
    shared = Path(__file__).parents[2] / "writer/tests/tasks/http-kinds.json"
    assert [kind for kind in kinds if "http_" in kind["name"]] == json.loads(shared.read_text())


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


def test_what_runs_after_the_response_is_not_part_of_the_request(registry):
    seen = []

    def task():
        totals = scrape(registry)
        timed = sum(value for name, value in totals.items() if "latency_seconds_count" in name)
        seen.append((timed, totals["http_requests_in_progress"], busy_slots()))

    async def fail_later():
        task()
        raise KeyError

    app = Starlette(routes=[Route("/", lambda _: Response(background=BackgroundTask(fail_later)))])
    app.add_middleware(shmstat.ASGIMiddleware, registry=registry)
    with pytest.raises(KeyError):
        call_asgi(app)

    def view():
        response = flask.Response("ok")
        response.call_on_close(task)
        return response

    app = flask.Flask("shop")
    app.get("/")(view)
    app.wsgi_app = shmstat.WSGIMiddleware(app.wsgi_app, registry=registry)
    app.test_client().get("/").close()
    assert seen == [(1, 0, []), (2, 0, [])]
    assert requests(registry) == {"{method=GET,route=/,status=200}": 2}


def counted(registry):
    return sum(value for name, value in scrape(registry).items() if "requests_total" in name)


@pytest.mark.parametrize(
    ("method", "status", "length", "when"),
    [("GET", 200, "2", 2), ("GET", 200, None, 3), ("HEAD", 200, "9", 0), ("GET", 204, None, 0)],
)
def test_a_request_is_counted_just_before_its_client_can_have_it_all(
    registry, method, status, length, when
):
    """`when` is which of the head, two bytes and the end completes the response."""
    headers, seen = [("Content-Length", length)] if length else [], []

    async def asgi(scope, receive, send):
        encoded = ((name.encode(), value.encode()) for name, value in headers)
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        for body in b"a", b"b", b"":
            await send({"type": "http.response.body", "body": body, "more_body": bool(body)})

    async def server(message):
        assert len(list(message.get("headers", headers))) == len(headers)
        seen.append(counted(registry))

    scope = {"type": "http", "method": method, "path": "/"}
    asyncio.run(shmstat.ASGIMiddleware(asgi, registry=registry)(scope, None, server))
    assert seen == [int(step >= when) for step in range(4)]

    def wsgi(environ, start_response):
        start_response(f"{status} OK", headers)
        yield from (b"", b"a", b"b")

    body = shmstat.WSGIMiddleware(wsgi, registry=registry)({"REQUEST_METHOD": method}, lambda *_: 0)
    assert [*(counted(registry) - 1 for _ in body), counted(registry) - 1] == seen


def test_a_client_that_hangs_up_is_no_failure_of_the_server(registry):
    async def upload(request):
        await request.body()

    async def slow(request):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def hang_up():
        return {"type": "http.disconnect"}

    async def ignore(message):
        pass

    routes = [Route("/upload", upload), Route("/slow", slow)]
    inside, outside = Starlette(routes=routes), Starlette(routes=routes)
    inside.add_middleware(shmstat.ASGIMiddleware, registry=registry)
    for app in inside, shmstat.ASGIMiddleware(outside, registry=registry):
        for route in routes:
            scope = {"type": "http", "method": "GET", "path": route.path, "headers": []}
            with pytest.raises((ClientDisconnect, asyncio.CancelledError)):
                asyncio.run(app(scope, hang_up, ignore))

    def broken(*_):
        raise ConnectionResetError

    def call(path, work):
        def app(environ, start_response):
            return work(environ, start_response("200 OK", []))

        environ = create_environ("/", data="body")
        environ["wsgi.input"] = type("Stream", (), {"read": broken})()
        wrapped = shmstat.WSGIMiddleware(app, route=lambda _: path, registry=registry)
        with (
            contextlib.suppress(ConnectionResetError),
            contextlib.closing(wrapped(environ, lambda *_: broken)) as body,
        ):
            next(iter(body))

    call("read", lambda environ, write: environ["wsgi.input"].read())
    call("write", lambda environ, write: write(b"a"))
    call("stream", lambda environ, write: iter([b"a", b"b"]))
    call("database", broken)
    assert requests(registry) == {
        "{method=GET,route=/upload,status=499}": 2,
        "{method=GET,route=/slow,status=499}": 2,
        "{method=GET,route=read,status=499}": 1,
        "{method=GET,route=write,status=499}": 1,
        "{method=GET,route=stream,status=200}": 1,
        "{method=GET,route=database,status=500}": 1,
    }


def test_another_instrumentator_keeps_its_metrics_in_any_order_and_across_deploys(folder, compat):
    def deploy(*steps):
        done = python(f"import instrumented; instrumented.run{steps}", **settings)
        totals = parse(done.stdout)
        assert totals["http_requests_total{handler=/cart,method=GET,status=2xx}"] >= 1
        assert totals["http_request_duration_seconds_count{handler=/cart,method=GET}"] >= 1
        assert totals["http_latency_seconds_count{method=GET,route=/cart}"] >= 1
        assert done.stderr.count("leaves out its metric http_requests_total") == 1

    settings = {"PROMETHEUS_MULTIPROC_DIR": folder}
    for order in ("ours", "theirs"), ("theirs", "ours"), ("ours", "theirs"):
        deploy("install", *order)
    # Without `install`, theirs are in prometheus_client's files.
    (folder / "shmstat.db").unlink()
    deploy("theirs", "ours")


def test_the_middleware_takes_a_name_that_only_an_earlier_release_used(registry):
    in_killed_worker(lambda: shmstat.Counter("http_requests", "Theirs.", registry=None).inc())
    app = shmstat.WSGIMiddleware(lambda *_: [], registry=registry)
    app(create_environ("/"), None)
    assert requests(registry) == {"{method=GET,route=,status=500}": 1}


def test_the_middleware_declares_its_metrics_again_once_a_test_has_unregistered_them(
    registry, strict
):
    for _ in range(2):
        shmstat.WSGIMiddleware(lambda *_: [], registry=registry)(create_environ("/"), None)
        labels = {"method": "GET", "route": "", "status": "500"}
        assert registry.get_sample_value("http_requests_total", labels) == 1
        for collector in list(registry._collector_to_names):
            registry.unregister(collector)


def test_a_file_goes_back_as_itself_to_a_server_whose_file_wrapper_is_a_function(registry):
    def app(environ, start_response):
        start_response("200 OK", [])
        return environ["wsgi.file_wrapper"](file, 8192)

    environ = {"REQUEST_METHOD": "GET", "wsgi.file_wrapper": lambda given, _size: given}
    with open(__file__, "rb") as file:
        assert shmstat.WSGIMiddleware(app, registry=registry)(environ, lambda *_: None) is file
    assert scrape(registry)["http_requests_total{method=GET,route=,status=200}"] == 1


def test_a_body_that_is_a_response_keeps_its_attributes(registry):
    class Response(list):
        status_code = 204

    app = shmstat.WSGIMiddleware(lambda *_: Response(), registry=registry)
    body = app({"REQUEST_METHOD": "GET"}, None)
    assert body.status_code == 204
    assert not hasattr(body, "__len__")
    body.close()
