"""Programs in C and C++, built against the installed library as its users would."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest

import shmstat
from c_support import CAPI, PREFIX, free_port, get, parse, run, running, until

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-g"]
C99 = ["cc", "-std=c99", "-pedantic"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture
def build(tmp_path, needs):
    def build(source, compiler, libraries=None):
        needs(compiler[0], "pkg-config")
        flags = run("pkg-config", "--cflags", "shmstat").stdout.split()
        libraries = libraries or run("pkg-config", "--libs", "shmstat").stdout.split()
        run(*compiler, *STRICT, *flags, CAPI / source, "-o", tmp_path / "program", *libraries)
        return tmp_path / "program"

    return build


def static_libraries():
    flags = run("pkg-config", "--static", "--libs", "shmstat").stdout
    return flags.replace("-lshmstat", "-l:libshmstat.a").split()


@pytest.mark.parametrize("way", ["C99", "C++", "static"])
def test_every_function(build, folder, way):
    compiler = ["c++", "-std=c++11", "-pedantic", "-xc++"] if way == "C++" else [*C99, *SANITIZED]
    program = build("tests/api.c", compiler, static_libraries() if way == "static" else None)
    assert ("libshmstat" in run("ldd", program).stdout) == (way != "static")
    page = run(program, folder / "segment", folder / "other").stdout
    assert os.listdir(folder) == ["segment"]
    assert 'jobs_count_total{queue="a\ufffd\\"b"} 1152921504606846977\n' in page
    expected = {
        "jobs_count_total{queue=mail}": 4e9 + 1,
        "price_total{queue=mail}": 2.25,
        "jobs_level{queue=mail}": -3,
        "jobs_sizes_bytes_bucket{le=1.0,queue=mail}": 0,
        "jobs_sizes_bytes_bucket{le=10.0,queue=mail}": 1,
        "jobs_spread_sum{queue=mail}": 5,
        "jobs_least{queue=mail}": -7,
        "jobs_most{queue=mail}": 1.5,
    }
    assert {name: parse(page).get(name) for name in expected} == expected

    found = shmstat.snapshot(folder / "segment")
    limits = [found["segment"][key] for key in ("max_slots", "mode")]
    assert (limits, found["shortages"]["values"]) == ([100, 0o640], 6)
    [jobs] = found["kinds"]
    assert (jobs["series_limit"], jobs["fields"][4]["schema"]) == (50, 2)
    workers = [left for left in found["departures"] if left["exit_status"] == 3]
    assert sorted(left["orderly"] for left in workers) == [False, True]
    for left in workers:
        slot = left["slot"]
        assert (slot["state"]["name"], slot["route"]) == ("busy", "/{id}")
        assert (slot["activity"]["text"], slot["waits"]) == ("GET /7", ["db:query"])
        assert dict(slot["attributes"]) == {"client": "::1"}
        # The orderly one was in a task, whose row has no thread and no role.
        assert (slot["thread_id"] is None, slot["role"] == "") == (left["orderly"],) * 2


def test_the_library_exports_the_headers_functions_under_a_version_and_nothing_else(needs):
    needs("nm")
    header = re.sub("//.*", "", (PREFIX / "include/shmstat.h").read_text())
    declared = {f"{name}@@SHMSTAT_0.1" for name in re.findall(r"\b(shmstat_\w+)\(", header)}
    lines = run("nm", "-D", "--defined-only", PREFIX / "lib/libshmstat.so").stdout.splitlines()
    assert {line.split()[-1] for line in lines} == declared | {"SHMSTAT_0.1"}


def test_unloading_it_is_safe_beside_threads_and_forks(build, folder):
    program = build("tests/plugin.c", ["cc", "-pthread"], ["-ldl"])
    run(program, PREFIX / "lib/libshmstat.so", folder / "segment")
    [kind] = shmstat.snapshot(folder / "segment")["kinds"]
    assert kind["series"][0]["total"] == {"calls": 60}


def test_c_rust_and_python_count_in_one_kind(build, folder):
    code = "import shmstat as s; s.open(__import__('sys').argv[1]); "
    code += "s.Counter('hits', 'Hits.', ['route']).labels('/').inc(300)"
    workers = [
        [build("tests/worker.c", C99)],
        [PREFIX / "bin/rust-worker"],
        [sys.executable, "-c", code],
    ]
    statuses = [run(*worker, folder / "segment", check=False).returncode for worker in workers * 2]
    assert statuses == [-9, 0, 0] * 2
    [hits] = [
        kind for kind in shmstat.snapshot(folder / "segment")["kinds"] if kind["name"] == "hits"
    ]
    assert [(series["labels"], series["total"]) for series in hits["series"]] == [
        (["/"], {"total": 2640})
    ]


def test_the_prefork_example_under_the_sanitizer(build, folder):
    port, segment = free_port(), folder / "segment"
    program = build("examples/prefork.c", [*C99, *SANITIZED])

    def waiting():
        return [slot for slot in shmstat.snapshot(segment)["slots"] if slot["waits"]]

    with running(program, segment, str(port), stderr=subprocess.PIPE) as server:
        until(lambda: get(port, "/"))
        for _ in range(6):
            for _ in range(50):
                get(port, "/")
            with socket.create_connection(("127.0.0.1", port)) as slow:
                slow.sendall(b"GET /slow HTTP/1.0\r\n\r\n")
                [slot] = until(waiting)
                assert os.getpgid(slot["process"]["pid"]) == server.pid
                os.kill(slot["process"]["pid"], signal.SIGKILL)
                until(lambda: not waiting())
        page = parse(get(port, "/metrics"))
        assert page["http_requests_total{route=other}"] == 301
        assert page["http_latency_seconds_count{route=other}"] == 301
        server.terminate()
        errors = server.communicate(timeout=60)[1].decode()
        assert not errors and server.returncode == 0, errors
    killed = [left for left in shmstat.snapshot(segment)["departures"] if left["signal"] == 9]
    assert [(left["slot"]["route"], left["slot"]["waits"]) for left in killed] == [
        ("/slow", ["timer:sleep"])
    ] * 6


def test_the_manuals_example(build, folder, tmp_path):
    [code] = re.findall(r"```c\n(.*?)```", (CAPI.parent / "docs/c.md").read_text(), re.S)
    (tmp_path / "example.c").write_text(code.replace('"shop"', f'"{folder}/shop"'))
    run(build(tmp_path / "example.c", C99))
    assert (
        parse(run("shmstat", "metrics", folder / "shop").stdout)["http_requests_total{route=/cart}"]
        == 1
    )
