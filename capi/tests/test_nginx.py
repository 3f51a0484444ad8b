"""Debian's nginx, with the configuration that the manual gives."""

import getpass
import os
import random
import re
import signal
import socket
import subprocess
import time

import pytest

import shmstat
from c_support import CAPI, PREFIX, free_port, get, parse, run, running, until

MORE = """
location /slow { content_by_lua_block { ngx.sleep(600) } }
location /moved { content_by_lua_block { ngx.exec("/slow") } }
location /held { content_by_lua_block {
    local shmstat = require "shmstat"
    shmstat.counter("held_total", "h", {"a"}):series({7}):inc(2)
    shmstat.histogram("sizes", "h", nil, {1, 2}):series():observe(1.5)
    ngx.say(select(2, pcall(shmstat.histogram, "bad", "h", nil, {2, 1})))
    ngx.say(select(2, pcall(requests.inc, requests, 1, {})))
} }
"""


class Nginx:
    def __init__(self, folder):
        self.port, self.segment, self.folder = free_port(), folder / "segment", folder
        [text] = re.findall(r"```nginx\n(.*?)```", (CAPI.parent / "docs/c.md").read_text(), re.S)
        paths = " ".join(
            f"{use}_temp_path {folder}/{use};"
            for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        changes = {
            "http {": f"http {{ {paths} access_log {folder}/access.log;",
            "/usr/local/share": f"{PREFIX}/share",
            '"nginx", {': f'"{self.segment}", {{',
            "listen 8080;": f"listen 127.0.0.1:{self.port}; {MORE}",
        }
        if os.geteuid() != 0:
            changes |= {"user www-data;": "", '"www-data"': f'"{getpass.getuser()}"'}
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(f"daemon off; pid {folder}/pid;\n{text}")
        self.command = ["nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"]

    def workers(self):
        slots = shmstat.snapshot(self.segment)["slots"]
        return {slot["process"]["pid"] for slot in slots if slot["role"] == "worker"}

    def requests(self):
        slots = shmstat.snapshot(self.segment)["slots"]
        activities = [slot["activity"] for slot in slots if slot["activity"]]
        return sorted(activity["text"] for activity in activities if not activity["ended"])

    def totals(self):
        """Of requests, and of observations."""
        page = parse(run("shmstat", "metrics", self.segment).stdout)
        names = "nginx_requests_total", "nginx_request_seconds_count"
        return [sum(count for key, count in page.items() if key.startswith(name)) for name in names]


@pytest.fixture
def nginx(folder, needs):
    needs("nginx", "wrk")
    server = Nginx(folder)
    with running(*server.command) as server.master:
        until(lambda: server.segment.exists() and len(server.workers()) == 2)
        yield server
    errors = (folder / "error.log").read_text().splitlines()
    assert [
        line for line in errors if "exited on signal 9" not in line and "[notice]" not in line
    ] == []


def test_each_request_is_an_activity_until_it_ends(nginx):
    clients = [socket.create_connection(("127.0.0.1", nginx.port)) for _ in range(30)]
    paths = ["/moved?secret=1", *(f"/slow/{number:02}" for number in range(29))]
    for client, path in zip(clients, paths, strict=True):
        client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    expected = [f"GET {path.split('?')[0]}" for path in paths]
    until(lambda: nginx.requests() == expected)
    for _ in range(20):
        get(nginx.port, "/")
    until(lambda: nginx.requests() == expected)
    for client in clients:
        client.close()


def test_held_series_and_mistakes(nginx):
    errors = get(nginx.port, "/held").splitlines()
    assert errors[0].startswith('shmstat: invalid kind "bad"')
    assert errors[1] == "shmstat: nginx_requests takes 1 label values"
    page = parse(get(nginx.port, "/metrics"))
    names = ["held_total{a=7}", "sizes_bucket{le=1.0}", "sizes_bucket{le=2.0}"]
    assert [page[name] for name in names] == [2, 0, 1]


def test_totals_match_the_log_through_reloads_and_kills(nginx):
    kills, last, url = 0, 0, f"http://127.0.0.1:{nginx.port}/"
    with running("wrk", "-t1", "-c16", "-d100s", url, stdout=subprocess.DEVNULL):
        for step in range(16):
            before = until(lambda: len(found := nginx.workers()) == 2 and found)
            time.sleep(random.uniform(0.05, 0.2))
            if step % 4 == 3:
                run(*nginx.command, "-s", "reload")
                until(lambda before=before: not nginx.workers() & before)
            else:
                victim = random.choice(sorted(before))
                assert os.getpgid(victim) == nginx.master.pid
                os.kill(victim, signal.SIGKILL)
                kills += 1
                until(lambda victim=victim: victim not in nginx.workers())
            page = until(lambda: parse(get(nginx.port, "/metrics")))
            assert page["nginx_requests_total{status=200}"] >= last
            last = page["nginx_requests_total{status=200}"]
    nginx.master.send_signal(signal.SIGQUIT)
    assert nginx.master.wait(60) == 0
    with open(nginx.folder / "access.log", "rb") as log:
        logged = sum(1 for _ in log)
    assert logged > 1000
    # A request is counted just before it is logged.
    assert all(0 <= total - logged <= kills for total in nginx.totals()), (nginx.totals(), logged)
    print(f"{logged} logged, {nginx.totals()} counted, {kills} kills")
