"""Real databases on loopback, each empty, and gone at the end of its block."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from support import PATIENCE, require, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _home():
    """Yields a folder, and the keywords that run a process in it. Databases refuse to be root."""
    with tempfile.TemporaryDirectory(prefix="shmstat-backend-") as path:
        keywords = {"cwd": path, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
            keywords.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        yield Path(path), keywords


@contextlib.contextmanager
def _started(command, keywords, is_ready, stop=signal.SIGKILL):
    with subprocess.Popen(list(map(str, command)), **keywords) as server:
        try:
            until(lambda: server.poll() is not None or is_ready())
            assert server.poll() is None, f"{command[0]} has stopped"
            yield
        finally:
            server.send_signal(stop)
            server.wait(PATIENCE)


@contextlib.contextmanager
def postgresql():
    """Yields a port. The user and the database are `postgres`, and there is no password."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    require(found, "postgresql")
    tools, port = found[-1].parent, free_port()
    with _home() as (home, keywords):
        options = ["--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"]
        subprocess.run([tools / "initdb", *options, home / "data"], check=True, **keywords)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        command = [tools / "postgres", "-D", home / "data", "-F", "-k", "", *address]

        def is_ready():
            return subprocess.run([tools / "pg_isready", *address], **keywords).returncode == 0

        # SIGQUIT stops it at once, and lets it remove its shared memory.
        with _started(command, keywords, is_ready, signal.SIGQUIT):
            yield port


@contextlib.contextmanager
def redis_server():
    """Yields a port."""
    require(shutil.which("redis-server"), "redis-server")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with _home() as (_, keywords), _started(command, keywords, lambda: accepts(port)):
        yield port


@contextlib.contextmanager
def mariadb():
    """Yields a port. Any user is let in."""
    program = shutil.which("mariadbd", path="/usr/sbin")
    require(program, "mariadb-server-core")
    port = free_port()
    with _home() as (home, keywords):
        command = [
            *(program, "--no-defaults", f"--datadir={home}", f"--socket={home}/socket"),
            *("--bind-address=127.0.0.1", f"--port={port}", "--skip-grant-tables"),
            *("--skip-innodb", "--default-storage-engine=MyISAM"),
        ]
        with _started(command, keywords, lambda: accepts(port)):
            yield port
