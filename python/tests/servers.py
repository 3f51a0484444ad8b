"""Real servers on loopback, and their clients."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import threading

from support import APPS, BIN, PATIENCE, environment, parse, until

MOST_REQUESTS = 20_000
# uvicorn's master waits this long, and replaces nobody, if a worker exits as it is being pinged.
UVICORN_PING = 10


@contextlib.contextmanager
def running(command, pass_fds=(), stdout=None, **settings):
    """A process that is gone, with all that it started, at the end of the block."""
    with subprocess.Popen(
        list(map(str, command)),
        cwd=APPS,
        env=environment(**settings),
        pass_fds=pass_fds,
        stdout=stdout,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def serving(program, *arguments, **settings):
    """gunicorn or uvicorn, with two workers, on a socket that stays open across their restarts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        usual = {
            "gunicorn": ["--bind", f"fd://{fd}", "--timeout", PATIENCE, "--no-control-socket"],
            "uvicorn": [
                "--fd",
                fd,
                "--lifespan",
                "off",
                "--timeout-worker-healthcheck",
                UVICORN_PING,
            ],
        }
        command = [BIN / program, *usual[program], "--workers", 2, "--log-level", "warning"]
        with running([*command, *arguments], [fd], **settings) as master:
            server = Server(listener.getsockname()[1], master)
            listener.close()
            server.metrics()
            yield server


class Server:
    def __init__(self, port, master):
        self.port, self.master = port, master

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE))

    def get(self, path):
        """The body, or None if the worker went away instead of answering."""
        assert self.master.poll() is None, "the server has stopped"
        with self.connect() as connection:
            try:
                connection.request("GET", path, headers={"Connection": "close"})
                response = connection.getresponse()
                body = response.read()
            except (ConnectionError, http.client.HTTPException):
                return None
        assert response.status == 200, body
        return body

    def metrics(self):
        return parse(until(lambda: self.get("/metrics")))

    def order(self, times):
        """Until so many have been answered."""
        for _ in range(times):
            until(lambda: self.get("/order"))


class Load:
    """Clients that order until the end of the block, and count."""

    def __init__(self, server):
        self._server, self._stop, self.outcomes = server, threading.Event(), []
        self._threads = [threading.Thread(target=self._order) for _ in range(3)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for(self, more):
        goal = sum(self.outcomes) + more
        until(lambda: sum(self.outcomes) >= goal)

    def _order(self):
        while not self._stop.wait(0.005) and len(self.outcomes) < MOST_REQUESTS:
            self.outcomes.append(self._server.get("/order") is not None)
