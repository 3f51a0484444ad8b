#!/usr/bin/env python3
"""Times shmstat beside prometheus_client's multiprocess mode, and prints Markdown rows.

It makes a release build in a virtual environment of its own. Each figure is the least of many
runs, the two packages take turns, and every total is checked. A ratio is shmstat's figure over the
other, as in the Rust benchmarks: 0.05 is 20 times as fast.
"""

import contextlib
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
PACKAGES = ("shmstat", "prometheus_client")

CALLS = {
    "inc()": "plain.inc()",
    'labels("GET", "/cart").inc()': 'labelled.labels("GET", "/cart").inc()',
    'labels(method="GET", route=200).inc()': 'labelled.labels(method="GET", route=200).inc()',
    "observe(0.03)": "histogram.observe(0.03)",
    # prometheus_client has only its default buckets, and its multiprocess mode drops exemplars.
    "observe(0.03), exponential": "exponential.observe(0.03)",
    'inc(1, {"trace_id": ...})': 'traced.inc(1, {"trace_id": "4bf92f3577b34da6a3ce929d0e0e4736"})',
    "Gauge.set(1.5)": "gauge.set(1.5)",
}
# So that the loop itself costs next to nothing.
UNROLLED = 20


class Subject:
    """One package's metrics and workers. It lives in a process of its own, with its own folder."""

    def __init__(self, package, folder):
        os.environ.pop("SHMSTAT_SEGMENT", None)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        self.api, self.folder = importlib.import_module(package), Path(folder)
        self.multiprocess = importlib.import_module(package + ".multiprocess")
        self.stay, self.leave = os.pipe()
        self.workers = []

    def time_call(self, statement, loops):
        api = self.api
        if not hasattr(self, "metrics"):
            buckets = getattr(api, "EXPONENTIAL", api.Histogram.DEFAULT_BUCKETS)
            self.metrics = {
                "plain": api.Counter("plain", "h"),
                "labelled": api.Counter("labelled", "h", ["method", "route"]),
                "histogram": api.Histogram("histogram", "h"),
                "exponential": api.Histogram("exponential", "h", buckets=buckets),
                "traced": api.Counter("traced", "h"),
                "gauge": api.Gauge("gauge", "h", multiprocess_mode="livesum"),
            }
        timer = timeit.Timer(";".join([statement] * UNROLLED), globals=self.metrics)
        return timer.timeit(loops) / (loops * UNROLLED)

    def start_workers(self, count, label_sets, with_histogram, stay):
        for _ in range(count):
            wait, done = os.pipe()
            pid = os.fork()
            if pid == 0:
                os.close(self.leave)
                self.record(label_sets, with_histogram)
                os.close(done)
                if stay:
                    os.read(self.stay, 1)
                os._exit(0)
            os.close(done)
            os.read(wait, 1)
            os.close(wait)
            if stay:
                self.workers.append(pid)
            else:
                os.waitpid(pid, 0)
                self.multiprocess.mark_process_dead(pid)

    def record(self, label_sets, with_histogram):
        counter = self.api.Counter("requests", "Requests answered.", ["method", "route"])
        histogram = self.api.Histogram("latency_seconds", "Time taken.", ["method", "route"])
        for number in range(label_sets):
            counter.labels("GET", f"/route/{number}").inc()
            if with_histogram:
                histogram.labels("GET", f"/route/{number}").observe(0.03)

    def scrape(self):
        registry = self.api.CollectorRegistry()
        self.multiprocess.MultiProcessCollector(registry)
        return self.api.generate_latest(registry)

    def time_scrape(self):
        """The least of as many scrapes as fit in a tenth of a second."""
        times = []
        while sum(times) < 0.1:
            times.append(timeit.timeit(self.scrape, number=1))
        return min(times)

    def time_scrape_from_rust(self):
        return float(
            subprocess.check_output([TARGET / "release/scrape", self.folder / "shmstat.db"])
        )

    def total(self, name):
        lines = self.scrape().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def size(self):
        return sum(file.stat().st_size for file in self.folder.iterdir())

    def stop(self):
        os.close(self.leave)
        for pid in self.workers:
            os.waitpid(pid, 0)


def obey(pipe, package, folder):
    subject = Subject(package, folder)
    while call := pipe.recv():
        pipe.send(getattr(subject, call[0])(*call[1:]))
    subject.stop()


@contextlib.contextmanager
def subject(package):
    """Yields a function that calls a method of a new `Subject`, by name."""
    ours, theirs = multiprocessing.Pipe()

    def call(*method_and_arguments):
        ours.send(method_and_arguments)
        return ours.recv()

    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="shmstat-bench-") as folder:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=obey, args=(theirs, package, folder))
        process.start()
        theirs.close()
        try:
            yield call
        finally:
            ours.send(None)
            process.join()


def least(rounds, *measures):
    turns = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def check(call, name, expected):
    if (found := call("total", name)) != expected:
        sys.exit(f"{name} is {found}, not {expected}")


def row(work, ours, beside, unit, scale, name="prometheus_client"):
    ratio = ours / beside
    ours, beside = (f"{value * scale:,.{1 if unit == 'ns' else 2}f}" for value in (ours, beside))
    print(f"| {work} | {ours} {unit} | {name} {beside} {unit} | {ratio:.4f} |", flush=True)


def recording():
    rounds, loops = 25, (5000, 250)
    with subject(PACKAGES[0]) as ours, subject(PACKAGES[1]) as theirs:
        for work, statement in CALLS.items():
            times = least(
                rounds,
                lambda statement=statement: ours("time_call", statement, loops[0]),
                lambda statement=statement: theirs("time_call", statement, loops[1]),
            )
            row(f"`{work}`", *times, "ns", 1e9)
        for call, count in zip((ours, theirs), loops, strict=True):
            calls = rounds * count * UNROLLED
            check(call, "plain_total", calls)
            check(call, "labelled_total", 2 * calls)
            check(call, "histogram_count", calls)
            check(call, "exponential_count", calls)
            check(call, "traced_total", calls)
            check(call, "gauge", 1.5)


def scraping(work, processes, label_sets, with_histogram, exits=0):
    with subject(PACKAGES[0]) as ours, subject(PACKAGES[1]) as theirs:
        for call in (ours, theirs):
            call("start_workers", processes, label_sets, with_histogram, True)
            call("start_workers", exits, label_sets, with_histogram, False)
            updates = (processes + exits) * label_sets
            check(call, "requests_total", updates)
            check(call, "latency_seconds_count", updates * with_histogram)
        rust, python, peer = least(
            3 if exits else 15,
            lambda: ours("time_scrape_from_rust"),
            lambda: ours("time_scrape"),
            lambda: theirs("time_scrape"),
        )
        row(f"Scrape from Rust, {work}", rust, peer, "ms", 1e3)
        row("The same, from Python", python, peer, "ms", 1e3)


def churn():
    with subject("shmstat") as many, subject("shmstat") as few:
        for call, exits in ((many, 1000), (few, 100)):
            call("start_workers", 16, 200, True, True)
            call("start_workers", exits, 200, True, False)
            check(call, "latency_seconds_count", (16 + exits) * 200)
        times = least(10, lambda: many("time_scrape"), lambda: few("time_scrape"))
        sizes = many("size"), few("size")
    for what, (after, before), unit, scale in (
        ("Scrape", times, "ms", 1e3),
        ("File size", sizes, "MB", 1e-6),
    ):
        row(f"{what} after 1,000 exits", after, before, unit, scale, "after 100")


def main():
    print("| Work | shmstat | Beside | Ratio |\n|---|---|---|---|", flush=True)
    recording()
    scraping("64 processes x 1,000 counter series", 64, 1000, False)
    scraping("16 processes x 200 label sets x (counter + histogram)", 16, 200, True)
    scraping("those 16 after 100 exits", 16, 200, True, exits=100)
    churn()


def rerun_with_a_release_build():
    build = ["cargo", "build", "--quiet", "--locked", "--release", "-p", "shmstat-benches"]
    subprocess.run([*build, "--bin", "scrape"], cwd=HERE, check=True)
    venv = TARGET / "python" / "bench"
    python = venv / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, HERE], check=True)
    # -I keeps this folder, which holds the package's source, off the module path.
    os.execv(python, [python, "-I", __file__, "--installed"])


if __name__ == "__main__":
    main() if sys.argv[1:] == ["--installed"] else rerun_with_a_release_build()
