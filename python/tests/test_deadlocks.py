"""Each runs in an interpreter of its own, so a deadlock is a timeout."""

from support import python

EVERY_CALL = """
import gc, itertools, os, signal, sys, threading, warnings, shmstat
warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
hits = shmstat.Counter("hits", "h", ["a"])
level = shmstat.Gauge("level", "h", multiprocess_mode="livesum")
build, names = shmstat.Info("build", "h"), itertools.count()

def every_call():
    name = next(names)
    with shmstat.activity("a"), shmstat.wait("w:x"), shmstat.progress("p") as job:
        job.advance()
        hits.labels("kept").inc()
        hits.labels(name).inc()
        hits.remove(name)
        with level.track_inprogress():
            build.info({"n": name % 2})
        shmstat.REGISTRY.unregister(shmstat.Counter(f"c{name}", "h"))
        shmstat.generate_latest()
        shmstat.REGISTRY.get_sample_value("hits_total", {"a": "kept"})

def check(calls):
    value = shmstat.REGISTRY.get_sample_value
    assert (value("hits_total", {"a": "kept"}), value("level")) == (calls, 0)
    assert all(not slot["waits"] and not slot["progress"] for slot in shmstat.snapshot()["slots"])
"""


def run(code, folder):
    done = python(EVERY_CALL + code, SHMSTAT_SEGMENT=folder / "segment")
    assert done.stderr == ""


def test_a_fork_from_a_threaded_parent(folder):
    code = """
sys.setswitchinterval(1e-5)
stop = threading.Event()
def churn():
    while not stop.is_set():
        every_call()
threads = [threading.Thread(target=churn) for _ in range(3)]
for thread in threads:
    thread.start()
for child in range(30):
    if os.fork() == 0:
        names = itertools.count(10**6 + child)
        every_call()
        os._exit(0)
    assert os.wait()[1] == 0
stop.set()
for thread in threads:
    thread.join()
check(next(names) + 30)
"""
    run(code, folder)


def test_a_fork_while_another_thread_is_registering(folder):
    code = """
inside, go = threading.Event(), threading.Event()
class Slow:
    def describe(self):
        inside.set()
        go.wait()
        return []
    def collect(self):
        return []
threading.Thread(target=shmstat.REGISTRY.register, args=[Slow()]).start()
inside.wait()
if os.fork() == 0:
    every_call()
    os._exit(0)
assert os.wait()[1] == 0
go.set()
check(1)
"""
    run(code, folder)


def test_calls_from_a_signal_handler(folder):
    code = """
handled = 0
def handle(*_):
    global handled
    every_call()
    handled += 1
    if handled < 60:
        signal.setitimer(signal.ITIMER_REAL, 0.02 * (handled % 7 + 1) / 7)
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.001)
while handled < 60:
    every_call()
check(next(names))
"""
    run(code, folder)


def test_calls_from_finalizers_also_at_exit(folder):
    code = """
class Garbage:
    def __init__(self):
        self.cycle = self
    def __del__(self):
        every_call()

# A collection, and so a finalizer, falls on a different allocation each time.
for threshold in range(1, 200, 4):
    gc.collect(0)
    gc.set_threshold(threshold, 1000)
    Garbage()
    every_call()
gc.collect()
check(next(names))

class Last:
    def __del__(self, inc=hits.labels("last").inc):
        inc()
        inc(amount=2)
last = Last()
"""
    run(code, folder)
    code = "import shmstat; print(shmstat.REGISTRY.get_sample_value('hits_total', {'a': 'last'}))"
    assert python(code, SHMSTAT_SEGMENT=folder / "segment").stdout == "3.0\n"
