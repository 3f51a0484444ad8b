"""Real servers, whose applications are instrumented from outside."""

import contextlib
import shutil
import socket
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

import shmstat
from servers import Server, running, serving
from support import APPS, require, until

OUTSIDE = APPS / "instrumenting"


@contextlib.contextmanager
def uwsgi(app, **settings):
    program = shutil.which(f"uwsgi_python{sysconfig.get_config_var('py_version_nodot')}")
    require(program, "uWSGI for this Python (uwsgi-core and uwsgi-plugin-python3)")
    settings["PYTHONPATH"] = f"{OUTSIDE}:{sysconfig.get_path('purelib')}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        command = [program, "--master", "--need-app", "--http-socket", f"fd://{fd}", "-w", app]
        with running(command, [fd], **settings) as master:
            yield Server(listener.getsockname()[1], master)


def series(segment, name):
    kinds = shmstat.snapshot(segment)["kinds"]
    return [one for kind in kinds if kind["name"] == name for one in kind["series"]]


@pytest.mark.parametrize(
    ("command", "route"),
    [
        ("gunicorn unchanged_django:app", "/do/<deed>"),
        ("gunicorn unchanged_flask:app --threads 2 --preload", "/do/<deed>"),
        ("gunicorn unchanged_flask:app --worker-class gevent", "/do/<deed>"),
        ("uwsgi unchanged_flask:app", "/do/<deed>"),
        ("uvicorn unchanged_fastapi:app", "/do/{deed}"),
        ("uvicorn unchanged_django:asgi", "/do/<deed>"),
    ],
)
def test_a_request_shows_its_route_wait_statement_and_stack(folder, capfd, command, route):
    segment, (program, *arguments) = folder / "s", command.split()
    if program == "uwsgi":
        started = uwsgi(*arguments, SHMSTAT_SEGMENT=segment)
    else:
        arguments += ["--workers", 1]
        started = serving(program, *arguments, SHMSTAT_SEGMENT=segment, PYTHONPATH=OUTSIDE)

    def slots():
        return shmstat.snapshot(segment)["slots"]

    def stuck():
        return [slot for slot in slots() if slot["stack"] and slot["waits"] == ["timer:sleep"]]

    with ThreadPoolExecutor(1) as client, started as server:
        assert server.get("/do/ok") == b"ok"
        answer = client.submit(server.get, "/do/linger")
        [slot] = until(stuck)
        assert (slot["activity"]["text"], slot["route"]) == ("GET /do/linger", route)
        assert slot["role"] == "worker"
        assert 'deeds.py", line' in slot["stack"] and ", in linger\n" in slot["stack"]
        if program == "gunicorn":
            [master] = [one for one in slots() if one["process"]["pid"] == server.master.pid]
            assert master["role"] == "master"
        (folder / "s.go").touch()
        assert answer.result() == b"ok"
        until(lambda: not any(slot["stack"] or slot["route"] for slot in slots()))

    counts = {tuple(one["labels"]): one["total"] for one in series(segment, "http_requests")}
    assert counts["GET", route, "200"] == {"total": 2}
    assert [one["text"] for one in series(segment, "sql_statements")] == ["SELECT ?"]
    assert "Warning" not in capfd.readouterr().err
