"""One application for WSGI servers and one for ASGI. /stuck never answers."""

import asyncio
import time

import shmstat

ORDERS = shmstat.Counter("orders", "Orders taken.")
shmstat.Info("build", "The release.").info({"version": "1"})


@shmstat.WSGIMiddleware
def _wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/stuck":
        with shmstat.wait("db:lock"):
            time.sleep(600)
    ORDERS.inc()
    start_response("200 OK", [])
    return [b"ok"]


@shmstat.ASGIMiddleware
async def _asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        for _ in ("startup", "shutdown"):
            await send({"type": (await receive())["type"] + ".complete"})
        return
    if scope["path"] == "/stuck":
        with shmstat.wait("db:lock"):
            await asyncio.sleep(600)
    ORDERS.inc()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ok"})


_wsgi_page, _asgi_page = shmstat.make_wsgi_app(), shmstat.make_asgi_app()


def wsgi(environ, start_response):
    return (_wsgi_page if environ["PATH_INFO"] == "/metrics" else _wsgi)(environ, start_response)


async def asgi(scope, receive, send):
    await (_asgi_page if scope.get("path") == "/metrics" else _asgi)(scope, receive, send)
