"""What the tests share. scripts/test-with-c has installed the library under PREFIX."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

CAPI = Path(__file__).parents[1]
PREFIX = Path(os.environ["SHMSTAT_TEST_PREFIX"])
ENVIRONMENT = {
    **os.environ,
    "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig"),
    "LD_LIBRARY_PATH": str(PREFIX / "lib"),
}


def run(*command, check=True):
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def parse(page):
    def key(sample):
        labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
        return f"{sample.name}{{{labels}}}" if labels else sample.name

    families = text_string_to_metric_families(page)
    return {key(sample): sample.value for family in families for sample in family.samples}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
        return response.read().decode()


def until(condition):
    """The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(OSError):
            if found := condition():
                return found
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def running(*command, **options):
    """Whatever is left of its process group is killed at the end."""
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
