"""It has the middleware, and never calls `instrument`."""

import os

import deeds

import shmstat

if "FAIL_TO_LOAD" in os.environ:
    shmstat.Counter("loads", "Attempts to load.").inc()
    deeds.fail()


@shmstat.WSGIMiddleware
def app(environ, start_response):
    _, is_deed, deed = environ["PATH_INFO"].partition("/do/")
    body = deeds.do(deed) if is_deed else "\n"
    start_response("200 OK", [])
    return [body.encode()]
