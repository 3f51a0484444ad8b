"""What the unchanged applications do, by the name in a request's path."""

import ctypes
import os
import resource
import sqlite3
import time

kept = []


def ok():
    sqlite3.connect(":memory:").execute("SELECT 'secret'")


def leak():
    # The peak starts at that of the process which ran `exec`.
    kept.append(b"x" * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + (32 << 20)))


def linger():
    while not os.path.exists(os.environ["SHMSTAT_SEGMENT"] + ".go"):
        time.sleep(0.5)


def hang():
    time.sleep(600)


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def fail():
    raise KeyError("no such thing")


def do(deed):
    globals()[deed]()
    return "ok"
