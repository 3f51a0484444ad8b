"""Naming the segment, in any order with declaring and forking."""

import gc
import grp
import os
import re
import stat
import tempfile
import uuid
from pathlib import Path

import pytest

import shmstat
from support import ours, python, scrape

SHOW = "\nprint(shmstat.generate_latest().decode())"

DECLARE = """
import os, shutil, shmstat
hits = shmstat.Counter("hits", "h", ["a"]).labels("x")
sizes = shmstat.Histogram("sizes", "h", buckets=[1])
level = shmstat.Gauge("level", "h", multiprocess_mode="max")
build = shmstat.Info("build", "h")
phase = shmstat.Enum("phase", "h", states=["new", "busy"])

def record():
    hits.inc(2)
    sizes.observe(0.5)
    sizes.observe(3)
    level.set(-4)
    build.info({"version": "1"})
    phase.state("busy")

def in_child(work):
    if os.fork() == 0:
        work()
        os._exit(0)
    assert os.wait()[1] == 0
"""


def recorded(times):
    return {
        "hits_total{a=x}": 2 * times,
        "sizes_bucket{le=1.0}": times,
        "sizes_bucket{le=+Inf}": 2 * times,
        "sizes_count": 2 * times,
        "sizes_sum": 3.5 * times,
        "level": -4,
        "build_info{version=1}": 1,
        "phase{phase=new}": 0,
        "phase{phase=busy}": 1,
    }


def seen_from_outside(name):
    """What a process that has declared nothing serves."""
    return ours(python("import shmstat" + SHOW, SHMSTAT_SEGMENT=name).stdout)


def test_open_comes_before_the_variable_and_that_before_the_folder(folder):
    settings = {"PROMETHEUS_MULTIPROC_DIR": folder}
    python(DECLARE, prometheus_multiproc_dir=folder)
    (folder / "shmstat.db").unlink()
    python(f"import shmstat; shmstat.open('{folder}/a')\n" + DECLARE, **settings)
    python(DECLARE, SHMSTAT_SEGMENT=folder / "b", **settings)
    python(f"import shmstat; shmstat.open('{folder}/c')", SHMSTAT_SEGMENT=folder / "unused")
    assert sorted(os.listdir(folder)) == ["a", "b", "c"]
    python(DECLARE, **settings)
    assert (folder / "shmstat.db").exists()


def test_a_name_is_a_file_under_dev_shm_and_totals_outlive_a_restart():
    name = f"shmstat-python-{uuid.uuid4().hex}"
    try:
        for _ in range(2):
            assert python(DECLARE + "record()", SHMSTAT_SEGMENT=name).stderr == ""
        assert seen_from_outside(f"/dev/shm/{name}") == recorded(2)
    finally:
        Path("/dev/shm", name).unlink(missing_ok=True)


@pytest.mark.parametrize(
    "steps",
    [
        "record(); shmstat.open(name); record()",
        "record(); shmstat.open(name); shmstat.open(name); in_child(record)",
        "for _ in 'ab': in_child(lambda: (record(), shmstat.open(name)))",
        "record(); os.environ['SHMSTAT_SEGMENT'] = name; in_child(record)",
    ],
)
def test_metrics_may_be_declared_and_used_before_the_segment_is_named(folder, steps):
    assert python(f"{DECLARE}\nname = '{folder}/s'\n{steps}").stderr == ""
    assert seen_from_outside(folder / "s") == recorded(2)


def test_a_worker_that_declares_before_it_opens_leaves_the_state_alone(folder):
    python(DECLARE + "record()", SHMSTAT_SEGMENT=folder / "s")
    python(DECLARE + f"shmstat.open('{folder}/s')")
    assert seen_from_outside(folder / "s") == recorded(1)


def test_opening_another_segment_starts_from_zero(registry, folder, monkeypatch):
    monkeypatch.setenv("SHMSTAT_SEGMENT", "")
    hits = shmstat.Counter("hits", "h", registry=registry)
    hits.inc(5)
    shmstat.Info("dropped", "h", registry=None).info({})
    gc.collect()
    shmstat.open(folder / "other")
    hits.inc()
    assert scrape(registry) == {"hits_total": 1}
    assert [kind["name"] for kind in shmstat.snapshot()["kinds"]] == ["hits"]


def test_opening_another_segment_leaves_nothing_of_any_metric(
    everyone, compat, folder, monkeypatch
):
    monkeypatch.setenv("SHMSTAT_SEGMENT", "")
    own = shmstat.CollectorRegistry()
    hits = shmstat.Counter("hits", "h", ["a"], registry=own)
    level = shmstat.Gauge("level", "h", ["a"], registry=own, multiprocess_mode="max")
    build = shmstat.Info("build", "h", ["a"], registry=own)
    phase = shmstat.Enum("phase", "h", states=["new", "busy"], registry=own)
    hits.labels("declared"), hits.labels("used").inc(), (held := hits.labels("held")).inc()
    level.labels("used").set(3), build.labels("used").info({"v": "1"}), phase.state("busy")
    shmstat.open(folder / "other")
    fresh = {"hits_total{a=declared}": 0, "hits_total{a=held}": 0}
    fresh |= {"phase{phase=new}": 1, "phase{phase=busy}": 0}
    assert scrape(everyone) == {n: v for n, v in scrape(own).items() if "created" not in n} == fresh
    held.inc()
    assert own.get_sample_value("hits_total", {"a": "held"}) == 1


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_multiprocessing_children_join_in(folder, method):
    code = f"""
        import multiprocessing, shmstat, pool_job
        shmstat.open("{folder}/s")
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            pool.map(pool_job.count, range(10))
        print(shmstat.REGISTRY.get_sample_value("jobs_total"))
    """
    assert python(code).stdout == "45.0\n"


@pytest.mark.parametrize(
    "wipe",
    [
        "shutil.rmtree(folder); os.mkdir(folder)",
        "[os.remove(file) for file in glob.glob(folder + '/*.db')]",
    ],
)
def test_a_folder_may_be_wiped_after_preloading(folder, wipe):
    folder /= "metrics"
    folder.mkdir()
    python(DECLARE + "record(); hits.inc(100)", PROMETHEUS_MULTIPROC_DIR=folder)
    steps = (
        f"import glob; folder = '{folder}'; record(); {wipe}; in_child(record); in_child(record)"
    )
    assert python(DECLARE + steps, PROMETHEUS_MULTIPROC_DIR=folder).stderr == ""
    assert seen_from_outside(folder / "shmstat.db") == recorded(3)


def test_a_folder_may_be_made_after_preloading(folder):
    folder /= "later"
    steps = f"record(); os.mkdir('{folder}'); in_child(record)"
    done = python(DECLARE + steps, PROMETHEUS_MULTIPROC_DIR=folder)
    assert done.stderr.count(f"{folder} does not exist") == 1
    assert seen_from_outside(folder / "shmstat.db") == recorded(2)


def test_a_folder_that_has_gone_for_good_loses_nothing(folder):
    (folder / "gone").mkdir()
    steps = f"record(); shutil.rmtree('{folder}/gone'); in_child(record)"
    done = python(DECLARE + steps + SHOW, PROMETHEUS_MULTIPROC_DIR=folder / "gone")
    assert done.stderr.count("only this process and its forks share") == 1
    assert ours(done.stdout) == recorded(2)


def test_without_a_name_forks_share_and_serving_warns_once():
    quiet = python(DECLARE + "in_child(record); shmstat.REGISTRY.get_sample_value('level')")
    assert quiet.stderr == ""
    done = python(DECLARE + "record(); in_child(record); shmstat.generate_latest()" + SHOW)
    assert done.stderr.count("other workers are not included") == 1
    assert ours(done.stdout) == recorded(2)


def test_without_a_name_forks_share_what_they_declare_later():
    code = """
        import os, shmstat
        for _ in range(2):
            if os.fork() == 0:
                shmstat.Counter("late", "h").inc()
                os._exit(0)
            os.wait()
        print(shmstat.REGISTRY.get_sample_value("late_total"))
    """
    assert python(code).stdout == "2.0\n"


def test_a_segment_on_disk_is_warned_of_once():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:
        done = python(DECLARE + "in_child(record)" + SHOW, PROMETHEUS_MULTIPROC_DIR=disk)
        mounts = os.popen(f"stat --file-system --format %T {disk}")
        with mounts:
            on_disk = mounts.read().strip() != "tmpfs"
    assert done.stderr.count("is on a disk") == on_disk
    assert ours(done.stdout) == recorded(1)


def test_variables_set_the_mode_group_and_size(folder):
    group = grp.getgrgid(1 if os.geteuid() == 0 else os.getegid())
    settings = {"SHMSTAT_MODE": "640", "SHMSTAT_GROUP": group.gr_name, "SHMSTAT_MAX_SIZE": "8M"}
    python(DECLARE, SHMSTAT_SEGMENT=folder / "s", **settings)
    python(f"import shmstat; shmstat.open('{folder}/t', mode=0o660, max_size=2**24)", **settings)
    for name, mode, size in [("s", 0o640, 2**23), ("t", 0o660, 2**24)]:
        found = (folder / name).stat()
        assert (stat.S_IMODE(found.st_mode), found.st_gid) == (mode, group.gr_gid)
        assert size * 0.99 <= shmstat.snapshot(folder / name)["segment"]["max_size"] <= size


def test_private_texts_are_not_in_the_file_and_their_owner_reads_them(folder):
    work = "\nwith shmstat.activity('hunter2'): shmstat.set_attribute('client', 'hunter2')"
    python("import shmstat" + work, SHMSTAT_SEGMENT=folder / "s", SHMSTAT_PRIVATE_TEXTS="1")
    python(f"import shmstat; shmstat.open('{folder}/t', private_texts=True)" + work)
    python("import shmstat" + work, SHMSTAT_SEGMENT=folder / "plain")
    for name, is_private in [("s", True), ("t", True), ("plain", False)]:
        snapshot = shmstat.snapshot(folder / name)
        assert (b"hunter2" not in (folder / name).read_bytes()) == is_private
        assert snapshot["segment"]["private_texts"] == is_private
        assert snapshot["departures"][0]["slot"]["activity"]["text"] == "hunter2"
    with pytest.raises(ValueError, match="was created without it"):
        shmstat.open(folder / "plain", private_texts=True)


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("SHMSTAT_PRIVATE_TEXTS", "yes", "SHMSTAT_PRIVATE_TEXTS must be 0 or 1"),
        ("SHMSTAT_MODE", "rw", "SHMSTAT_MODE must be in octal"),
        ("SHMSTAT_MODE", "440", "SHMSTAT_MODE must be in octal"),
        ("SHMSTAT_GROUP", "no-such-group", "no such group"),
        ("SHMSTAT_MAX_SIZE", "big", "SHMSTAT_MAX_SIZE or max_size must be bytes"),
        ("SHMSTAT_MAX_SIZE", "1K", "max_size: it must be from"),
        ("SHMSTAT_MAX_SIZE", "99999999999G", "max_size: it must be from"),
    ],
)
def test_a_bad_setting_is_named(folder, monkeypatch, variable, value, complaint):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=complaint):
        shmstat.open(folder / "s")
    assert os.listdir(folder) == []


def test_the_least_size_is_the_one_in_the_manual(folder):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    least = int(re.search(r"at least ([\d,]+) bytes", manual)[1].replace(",", ""))
    with pytest.raises(ValueError, match=f"max_size: it must be from {least} to"):
        shmstat.open(folder / "s", max_size=least - 1)
    python(DECLARE + "record()", SHMSTAT_SEGMENT=folder / "s", SHMSTAT_MAX_SIZE=least)
    assert seen_from_outside(folder / "s") == recorded(1)


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        ("Counter('c', 'h', series_limit=-1)", ValueError, "series_limit must be from 1 to"),
        ("Gauge('c', 'h', series_limit=2**40)", ValueError, "series_limit must be from 1 to"),
        ("Info('c', 'h', series_limit='5')", TypeError, "series_limit must be an int, not str"),
        ("Counter(5, 'h')", TypeError, "name must be a str, not int"),
        ("Counter('c', 'h', [5])", TypeError, "a label's name must be a str"),
        ("open(None)", TypeError, "name must be a str or a path"),
        ("open(path, max_size=-1)", ValueError, "max_size must be from 0"),
        ("open(path, mode='640')", TypeError, "mode must be an int"),
        ("open(path, private_texts='no')", TypeError, "private_texts must be a bool"),
        ("open(path, owner=-1)", ValueError, "owner must be from 0"),
        ("open(path, compat='lax')", ValueError, 'compat must be "strict" or "default"'),
        ("install(compat=True)", ValueError, 'compat must be "strict" or "default"'),
        ("set_role(None)", TypeError, "role must be a str"),
        ("set_state('')", ValueError, "a name has 1 to 255 bytes"),
        ("set_attribute(1, 2)", TypeError, "name must be a str"),
        ("activity(b'x')", TypeError, "text must be a str, not bytes"),
        ("wait(None)", TypeError, "name must be a str"),
        ("progress('job', 'ten')", TypeError, "units of work must be a number"),
    ],
)
def test_a_wrong_argument_is_named(registry, folder, call, error, complaint):
    with pytest.raises(error, match=complaint):
        eval(f"shmstat.{call}", {"shmstat": shmstat, "path": folder / "other"})
    assert os.listdir(folder) == ["segment"]


def test_a_failed_open_changes_nothing(registry, folder):
    hits = shmstat.Counter("hits", "h", registry=registry)
    hits.inc()
    (folder / "notes").write_text("mine")
    with pytest.raises(OSError, match="not a shmstat segment"):
        shmstat.open(folder / "notes")
    with pytest.raises(ValueError, match="not a name"):
        shmstat.open("")
    with pytest.raises(FileNotFoundError, match="no such segment"):
        shmstat.snapshot(folder / "missing")
    assert (scrape(registry), (folder / "notes").read_text()) == ({"hits_total": 1}, "mine")


def test_a_full_segment_is_not_fatal_and_says_so(folder):
    steps = "wide = shmstat.Counter('wide', 'h', ['a'])\n"
    steps += "for a in range(1000): wide.labels(f'{a:4000}').inc()\nshmstat.generate_latest()"
    done = python(DECLARE + steps, SHMSTAT_SEGMENT=folder / "s", SHMSTAT_MAX_SIZE="3M")
    assert done.stderr.count("were dropped") == 1
