"""This version beside the released one, whose real package is built from its commit."""

import contextlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from test_containers import NAMESPACES, ask, assert_sound, is_inside, overlay, total, works

import shmstat
from support import BIN, environment, parse, require, run, until

RELEASED = "fb63a9bc188c2ab0d70d6901a6d630ece15d8225"
REPOSITORY = Path(__file__).parents[2]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
WORKERS, BATCH = 3, 2000

# Records as many jobs as each line says. It prints an empty line whenever it is ready for more.
WORKER = """
import sys, shmstat
jobs = shmstat.Counter("jobs", "Jobs done.", ["queue"])
seconds = shmstat.Histogram("job_seconds", "Their times.")
shmstat.set_role("worker")
print(flush=True)
for line in sys.stdin:
    for number in range(int(line)):
        jobs.labels(number % 7).inc()
        seconds.observe(0.25)
    print(flush=True)
"""

# The same, where each job is a request. The new version gives exemplars.
SERVER = """
import sys, shmstat
jobs = shmstat.Counter("jobs", "Jobs done.", ["queue"])
seconds = shmstat.Histogram("job_seconds", "Their times.")
exemplar = {"trace_id": "abc"} if hasattr(shmstat, "EXPONENTIAL") else None

@shmstat.WSGIMiddleware
def app(environ, start_response):
    jobs.labels(0).inc(1, exemplar)
    seconds.observe(0.25, exemplar)
    start_response("200 OK", [])
    return []

print(flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        app({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *_: None)
    print(flush=True)
"""

# Every few processes that attach, one folds the counts of the dead into the totals of the exited.
VISITORS = """
import os, shmstat
jobs = shmstat.Counter("jobs", "Jobs done.", ["queue"])
for _ in range(16):
    if os.fork() == 0:
        jobs.labels(0).inc(0)
        shmstat.mark_orderly_exit()
        os._exit(0)
    assert os.wait()[1] == 0
"""


def build_release(work):
    """Builds its wheel with the dependencies that scripts/test-python has compiled."""
    source = work / "source"
    source.mkdir(parents=True, exist_ok=True)
    run("git", "archive", "--output", work / "source.tar", RELEASED, cwd=REPOSITORY)
    run("tar", "--extract", "--file", work / "source.tar", cwd=source)

    # Nothing that is built here may take the place of this version's files in the target folder. A
    # wrapper gives the workspace's crates other hashes, and the one file that has none is renamed.
    manifest = source / "python/Cargo.toml"
    manifest.write_text(manifest.read_text().replace('"shmstat_python"', '"shmstat_released"'))
    settings = environment(CARGO_TARGET_DIR=TARGET, RUSTC_WORKSPACE_WRAPPER="/usr/bin/env")
    build = [BIN / "maturin", "build", "--quiet", "--profile", "dev", "--strip", "--out", work]
    build += ["--manifest-path", manifest, "--interpreter", BIN / "python"]
    subprocess.run(build, cwd=source, env=settings, check=True)
    (wheel,) = work.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(work / "unpacking")
    (work / "unpacking").rename(work / "package")


class Version:
    def __init__(self, *settings):
        self.python = ["env", *settings, sys.executable]
        self.command = [*self.python, "-m", "shmstat"]


NEW, PORTABLE = Version(), Version("SHMSTAT_BACKEND=portable")


@pytest.fixture(autouse=True)
def no_backend_is_forced(monkeypatch):
    monkeypatch.delenv("SHMSTAT_BACKEND", raising=False)


@pytest.fixture(scope="session")
def old():
    work = TARGET / "released" / RELEASED
    if not (work / "package").exists():
        require(works("git", "-C", REPOSITORY, "cat-file", "-e", RELEASED), f"commit {RELEASED}")
        build_release(work)
    version = Version(f"PYTHONPATH={work / 'package'}")
    native = run(*version.python, "-c", "import shmstat; print(shmstat._native.__file__)").stdout
    assert native.startswith(str(work))
    return version


class Fleet(contextlib.ExitStack):
    """The workers of one segment, oldest first, and how many jobs all have finished."""

    def __init__(self, segment, program=WORKER, batch=BATCH):
        super().__init__()
        self.program, self.batch = program, batch
        self.segment, self.workers, self.jobs, self.kills = segment, [], 0, 0

    def start(self, version):
        """The others go on recording while it attaches."""
        self.send(self.workers)
        worker = subprocess.Popen(
            [*version.python, "-W", "ignore", "-c", self.program],
            env=environment(SHMSTAT_SEGMENT=self.segment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.enter_context(worker)
        self.callback(worker.kill)
        self.workers.append(worker)
        self.wait()
        self.send(self.workers)
        self.wait()

    def send(self, workers):
        for worker in workers:
            worker.stdin.write(b"%d\n" % self.batch)
            self.jobs += self.batch

    def wait(self):
        for worker in self.workers:
            assert worker.stdout.readline() == b"\n", "a worker has failed"

    def kill(self, index=0):
        worker = self.workers.pop(index)
        worker.kill()
        worker.wait()
        self.kills += 1

    def kill_all(self):
        while self.workers:
            self.kill()

    def assert_exact(self, *readers, source=None):
        for reader in readers:
            assert total(source or self.segment, "jobs", command=reader.command) == self.jobs
            times = ask("stats", source or self.segment, "job_seconds", command=reader.command)
            observed = times["kinds"][0]["series"][0]["total"]["observed"]
            assert (observed["count"], observed["sum"]) == (self.jobs, self.jobs / 4)

    def assert_all_is_well(self, *readers):
        self.assert_exact(*readers)
        for reader in readers:
            listed = {slot["pid"] for slot in ask("ps", self.segment, command=reader.command)}
            assert listed == {worker.pid for worker in self.workers}
            assert_sound(self.segment, command=reader.command)

    def fold_by(self, version):
        """Has that version fold every killed worker, while the living go on recording."""
        self.send(self.workers)
        run(*version.python, "-c", VISITORS, SHMSTAT_SEGMENT=self.segment)
        self.wait()
        departures = ask("ps", self.segment, "--exited")
        killed = [departure for departure in departures if not departure["orderly"]]
        assert len(killed) == self.kills
        assert all(departure["left_at"] for departure in killed)

    def roll_to(self, version):
        for _ in range(WORKERS):
            self.kill()
            self.fold_by(version)
            self.start(version)


@pytest.mark.parametrize("creator", ["old", "new"])
def test_a_rolling_deploy_and_a_rollback(folder, old, creator):
    first, second = (old, NEW) if creator == "old" else (NEW, old)
    with Fleet(folder / "shop") as fleet:
        for _ in range(WORKERS):
            fleet.start(first)
        for version in (second, first):
            fleet.roll_to(version)
            fleet.assert_all_is_well(old, NEW)
        fleet.kill_all()
        fleet.fold_by(second)
        fleet.assert_all_is_well(old, NEW)


def test_each_version_reads_restores_and_carries_on_the_others_snapshot_files(folder, old):
    file = folder / "saved.json"
    with Fleet(folder / "shop") as fleet:
        for saver, restorer in [(old, NEW), (NEW, old)]:
            fleet.start(saver)
            run(*saver.command, "save", fleet.segment, file, "--checkpoint")
            fleet.assert_exact(restorer, source=file)
            fleet.kill_all()
            run(*restorer.command, "rm", fleet.segment)
            run(*restorer.command, "restore", fleet.segment, file)
            fleet.start(saver)
            fleet.start(restorer)
            fleet.assert_all_is_well(old, NEW)


def test_the_middleware_adds_exponential_buckets_once_the_last_old_worker_has_gone(
    folder, old, capfd
):
    native, labels = "http_latency_native_seconds", "{method=GET,route=}"

    def series():
        fleet.send(fleet.workers)
        fleet.wait()
        kinds = shmstat.snapshot(fleet.segment)["kinds"]
        return {kind["name"]: kind["series"][0] for kind in kinds if kind["series"]}

    with Fleet(folder / "shop", SERVER, batch=50) as fleet:
        for version in (old, NEW, old):
            fleet.start(version)
        assert native not in series()
        fleet.kill(0)
        fleet.kill(-1)
        until(lambda: native in series())
        last = series()
        # Baselines with pages, which the old reader must be able to skip.
        run(*NEW.command, "reset", fleet.segment, "--pid", str(fleet.workers[0].pid))
        shares = run(*old.command, "stats", fleet.segment, "--per-process")
        assert native in shares.stdout and shares.stderr == ""
        fleet.kill()

        assert not any(shmstat.snapshot(fleet.segment)["shortages"].values())
        assert capfd.readouterr().err == ""
        assert last["jobs"]["exemplars"]
        observed = last[native]["total"]["observed"]
        count = sum(count for _, count in observed["positive"])
        assert fleet.batch < count < fleet.jobs
        page = parse(run(*old.command, "metrics", fleet.segment).stdout)
        assert page[f"{native}_count{labels}"] == count
        assert page[f"{native}_sum{labels}"] == observed["sum"]
        totals = ("jobs_total{queue=0}", "job_seconds_count", f"http_latency_seconds_count{labels}")
        assert [page[name] for name in totals] == [fleet.jobs] * 3


def assert_refused(version, segment):
    for command in ([*version.python, "-c", WORKER], [*version.command, "reset", segment]):
        settings = environment(SHMSTAT_SEGMENT=segment)
        done = subprocess.run(command, env=settings, input="", capture_output=True, text=True)
        assert (done.returncode, "upgrade shmstat" in done.stderr) == (1, True), done.stderr


def test_the_portable_back_end_shuts_out_old_writers_until_the_segment_is_rebuilt(folder, old):
    with Fleet(folder / "shop") as fleet:
        fleet.start(old)
        fleet.kill()
        fleet.start(PORTABLE)
        assert ask("info", fleet.segment)["segment"]["backend"] == "portable"
        assert_refused(old, fleet.segment)
        fleet.start(NEW)
        fleet.assert_all_is_well(old, NEW)

        # The rollback that the manual describes.
        fleet.kill_all()
        run(*old.command, "save", fleet.segment, folder / "saved.json")
        run(*old.command, "rm", fleet.segment)
        run(*old.command, "restore", fleet.segment, folder / "saved.json")
        fleet.start(old)
        fleet.assert_all_is_well(old, NEW)


def test_old_writers_are_let_in_for_as_long_as_one_is_attached(folder, old):
    with Fleet(folder / "shop") as fleet:
        fleet.start(old)
        fleet.start(PORTABLE)
        for _ in range(2):
            fleet.start(old)
            fleet.start(PORTABLE)
            fleet.kill()
            fleet.kill()
        for version in (old, PORTABLE):
            fleet.start(old if version is PORTABLE else PORTABLE)
            fleet.kill(-1)
            fleet.fold_by(version)
            fleet.assert_all_is_well(old, NEW)

        fleet.kill_all()
        fleet.start(PORTABLE)
        assert_refused(old, fleet.segment)
        fleet.assert_all_is_well(old, NEW)


def test_on_overlayfs_new_workers_never_fold_a_living_old_one(request, folder, old):
    if not is_inside(request, NAMESPACES):
        return
    with overlay(folder) as place, Fleet(place / "shop") as fleet:
        # Only one: there, old workers take each other for dead.
        fleet.start(old)
        for _ in range(WORKERS):
            fleet.start(NEW)
            fleet.start(NEW)
            fleet.kill(-1)
            fleet.fold_by(NEW)
        fleet.assert_all_is_well(NEW)
        fleet.kill()
        fleet.fold_by(NEW)
        fleet.assert_all_is_well(NEW)
