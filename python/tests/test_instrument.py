"""`instrument`, in interpreters of its own, with applications called as a server calls them."""

import pytest

from support import APPS, python


@pytest.fixture
def check(folder):
    def run(code):
        done = python(code, SHMSTAT_SEGMENT=folder / "s", PYTHONPATH=APPS.parent)
        assert done.stderr == ""

    return run


def test_a_hook_that_does_not_fit_warns_once_and_stands_aside(folder, tmp_path):
    (tmp_path / "flask.py").write_text("answer = 42")
    code = """
        import importlib.machinery, sys, warnings, shmstat
        shmstat.instrument()
        shmstat.instrument()
        import flask
        assert isinstance(flask.__loader__, importlib.machinery.SourceFileLoader)
        del sys.modules["flask"]
        import flask
        warnings.simplefilter("error")
        import httpx
        print(flask.answer, httpx.answer)
    """
    (tmp_path / "httpx.py").write_text("answer = 7")
    done = python(code, SHMSTAT_SEGMENT=folder / "s", PYTHONPATH=tmp_path)
    assert done.stdout == "42 7\n"
    assert done.stderr.count("the hook for flask does not fit") == 1


def test_a_request_counts_once_in_each_namespace_however_it_is_wrapped(check):
    check("""
        import flask, shmstat, warnings
        from werkzeug.middleware.dispatcher import DispatcherMiddleware
        site, inner = flask.Flask("site"), flask.Flask("inner")
        from probe import request, totals

        @inner.get("/users/<name>")
        def user(name):
            if name == "me":
                shmstat.set_route("/me")
            return request()["route"]

        inner.wsgi_app = shmstat.WSGIMiddleware(inner.wsgi_app, namespace="mine")
        site.wsgi_app = shmstat.WSGIMiddleware(DispatcherMiddleware(site.wsgi_app, {"/v1": inner}))
        get = lambda path: site.test_client().get(path, buffered=True).text
        assert [get("/v1/users/ann"), get("/v1/users/me")] == ["/users/<name>", "/me"]
        expected = {("GET", "/users/<name>", "200"): 1, ("GET", "/me", "200"): 1}
        assert totals("http_requests") == totals("mine_http_requests") == expected

        warnings.filterwarnings("ignore", ".*wsgi")
        import fastapi, starlette.middleware.wsgi
        from support import call_asgi
        api, v2 = fastapi.FastAPI(), fastapi.FastAPI()
        v2.get("/items/{id}")(lambda: request()["route"])
        v2.add_middleware(shmstat.ASGIMiddleware)
        api.mount("/v2", v2)
        api.mount("/old", starlette.middleware.wsgi.WSGIMiddleware(inner))
        assert call_asgi(api, "/v2/items/7")[1]["body"] == b'"/v2/items/{id}"'
        assert call_asgi(api, "/old/users/me", http_version="1.1")[1]["body"] == b"/me"
        expected |= {("GET", "/v2/items/{id}", "200"): 1, ("GET", "/me", "200"): 2}
        assert totals("http_requests") == expected, totals("http_requests")
    """)


def test_a_coroutine_runs_only_while_it_or_a_part_of_it_does(check):
    check("""
        import asyncio, threading, time, anyio, shmstat
        from probe import phase, request, waited

        async def child():
            return phase()

        def in_thread(parked):
            parked.wait()
            time.sleep(0)
            return phase(), waited()

        @shmstat.ASGIMiddleware
        async def app(scope, receive, send):
            loop = asyncio.get_running_loop()
            assert phase() == "running"
            seen = loop.create_future()
            loop.call_soon(lambda: seen.set_result(phase()))
            assert await seen == "awaiting"
            assert await asyncio.create_task(child()) == "running"
            for offload in anyio.to_thread.run_sync, lambda *a: loop.run_in_executor(None, *a):
                parked = threading.Event()
                loop.call_later(0.01, parked.set)
                assert await offload(in_thread, parked) == ("offloaded", "timer:sleep")
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
                await anyio.sleep(0)
                group.cancel_scope.cancel()
            assert phase() == "running"

        asyncio.run(app({"type": "http", "method": "GET", "path": "/"}, None, None))
        assert not any(slot["task"] for slot in shmstat.snapshot()["slots"])
    """)


def test_a_greenlet_runs_only_until_it_switches_and_another_tracer_still_hears(check):
    check("""
        import greenlet, shmstat
        from probe import phase
        heard = []
        greenlet.settrace(lambda event, _: heard.append(event))

        @shmstat.WSGIMiddleware
        def app(environ, start_response):
            for _ in range(2):
                greenlet.getcurrent().parent.switch(phase())
            return []

        request = greenlet.greenlet(app)
        assert [request.switch({}, None), phase(), request.switch()] == [
            "running", "awaiting", "running"]
        assert (request.switch(), heard) == ([], ["switch"] * 6)
    """)


def test_sleep_and_collection_show_only_in_a_request(check):
    check("""
        import gc, pickle, time, shmstat
        from probe import request, waited

        class Clock:
            sleep = time.sleep

        class Garbage:
            def __del__(self):
                seen.append(request()["waits"])

        def work(*_):
            Clock().sleep(0)
            seen.append(waited())
            cycle = [Garbage()]
            cycle.append(cycle)
            del cycle
            gc.collect()
            return []

        gc.disable()
        seen = []
        shmstat.activity("no request")(work)()
        shmstat.WSGIMiddleware(work)({}, None)
        assert seen == [None, [], "timer:sleep", ["cpu:gc"]], seen
        assert pickle.loads(pickle.dumps(time.sleep)) is time.sleep
    """)


def test_growth_goes_to_the_request_that_ran_and_an_awaiting_one_shows_its_stack(check):
    check("""
        import asyncio, deeds, shmstat
        from probe import request, totals

        go = asyncio.Event()

        async def long_poll():
            await go.wait()

        @shmstat.ASGIMiddleware
        async def app(scope, receive, send):
            shmstat.set_route(scope["path"])
            if scope["path"] == "/poll":
                await asyncio.create_task(long_poll())
            else:
                deeds.leak()

        async def main():
            call = lambda path: app({"type": "http", "method": "GET", "path": path}, None, None)
            poll = asyncio.create_task(call("/poll"))
            await asyncio.sleep(0.01)
            await call("/leak")
            while not (stack := request()["stack"]):
                await asyncio.sleep(0.05)
            assert stack.index("in app") < stack.index("in long_poll") and "shmstat/_" not in stack
            go.set()
            await poll

        asyncio.run(main())
        grown = totals("memory_growth_bytes")
        # The poll gets the 3 MiB that waiting for its stack took. A share of the leak would be 16.
        assert grown["/leak",] > 30 << 20 and grown.get(("/poll",), 0) < 10 << 20, grown
        assert b'memory_growth_bytes_total{route="/leak"}' in shmstat.generate_latest()
    """)


@pytest.mark.parametrize("start", ["", "shmstat.install()"])
def test_a_program_keeps_its_own_metric_of_the_same_name(folder, start):
    code = f"""
        import shmstat
        {start}
        shmstat.instrument()
        import prometheus_client, unchanged_flask
        prometheus_client.Counter("http_requests_total", "Theirs.", ["path"]).labels("/").inc()
        print(unchanged_flask.app.test_client().get("/do/ok").text)
        print(prometheus_client.REGISTRY.get_sample_value("http_requests_total", dict(path="/")))
    """
    done = python(code, SHMSTAT_SEGMENT=folder / "s")
    assert done.stdout == "ok\n1.0\n"
    assert "leaves out its metric http_requests_total" in done.stderr
