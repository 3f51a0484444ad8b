"""`shmstat run` from the package's entry point, with Python for a server."""

import json
import signal
import sys

from support import BIN, run


def under_run(folder, *command, **settings):
    options = ("--segment", folder / "s", "--record", folder / "s.db")
    return run(BIN / "shmstat", "run", *options, "--", *command, **settings)


def complaints(done):
    return [line for line in done.stderr.splitlines() if "recording to" not in line]


def test_prometheus_client_records_to_the_segment_and_the_recording_has_the_last_count(folder):
    code = "import prometheus_client as p; p.Counter('orders', 'Orders.').inc(3)"
    done = under_run(folder, sys.executable, "-c", code)
    assert (done.stdout, complaints(done)) == ("", [])
    stats = json.loads(run(BIN / "shmstat", "stats", folder / "s.db", "orders", "--json").stdout)
    assert [one["total"]["total"] for one in stats["kinds"][0]["series"]] == [3]


def test_compat_is_strict_unless_it_is_set(folder):
    command = (sys.executable, "-c", "import os; print(os.environ['SHMSTAT_COMPAT'])")
    assert under_run(folder, *command).stdout == "strict\n"
    assert under_run(folder, *command, SHMSTAT_COMPAT="default").stdout == "default\n"


def test_an_existing_sitecustomize_runs_once_and_keeps_its_name(folder, tmp_path):
    theirs = "import sys; sys.runs = getattr(sys, 'runs', 0) + 1; MARK = 7"
    (tmp_path / "sitecustomize.py").write_text(theirs)
    code = "import sys, sitecustomize as s; print(sys.runs, s.MARK, 'shmstat' in sys.modules)"
    done = under_run(folder, sys.executable, "-c", code, PYTHONPATH=tmp_path)
    assert (done.stdout, complaints(done)) == ("1 7 True\n", [])


def test_a_failure_of_that_one_is_shown_and_stops_nothing(folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    code = "import sys; print('shmstat' in sys.modules)"
    done = under_run(folder, sys.executable, "-c", code, PYTHONPATH=tmp_path)
    assert done.stdout == "True\n" and "no_such_module" in done.stderr


def test_a_python_without_the_package_says_so_in_one_line_and_runs(folder, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    done = under_run(folder, tmp_path / "bin/python", "-c", "print('ran')")
    [line] = complaints(done)
    assert done.stdout == "ran\n" and "not instrumented" in line and "'shmstat'" in line


def test_the_server_inherits_nothing_of_pythons_signal_settings(folder):
    lines = under_run(folder, "cat", "/proc/self/status").stdout.splitlines()
    masks = {line[:6]: int(line[8:], 16) for line in lines if line[:6] in ("SigBlk", "SigIgn")}
    pythons = 1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1
    assert (masks["SigBlk"], masks["SigIgn"] & pythons) == (0, 0)


def test_the_recording_says_how_the_server_itself_died(folder):
    code = "import os, shmstat; shmstat.Counter('c', 'C.').inc(); os.kill(os.getpid(), 9)"
    script = '"$0" run --segment "$1/s" --record "$1/s.db" -- "$2" -c "$3"; echo $?'
    assert run("sh", "-c", script, BIN / "shmstat", folder, sys.executable, code).stdout == "137\n"
    exited = run(BIN / "shmstat", "ps", folder / "s.db", "--exited", "--json").stdout
    assert [(one["cause"], one["signal"]) for one in json.loads(exited)] == [("signal", 9)]
