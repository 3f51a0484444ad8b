"""A gunicorn configuration as deployments of prometheus_client have it."""

import os
from pathlib import Path

from shmstat import multiprocess


def on_starting(server):
    for file in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).iterdir():
        file.unlink()


def child_exit(server, worker):
    multiprocess.mark_process_dead(worker.pid)
