"""Runs the recipes of docs/production.md, with stand-ins for systemd, Docker and Kubernetes.

The commands, users, mounts and filters are read from that page. A stand-in fails on a setting
that it does not know, so that none goes untested.
"""

import argparse
import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from test_containers import IS_ROOT, NAMESPACES, ask, children, is_inside, total, works

from support import APPS, BIN, PATIENCE, parse, require, run, until

REPOSITORY = Path(__file__).parents[2]
MANUAL = (REPOSITORY / "docs/production.md").read_text()
IDS = {"shop": 61001, "monitoring": 61002}
FILE = "/var/lib/shop/stats.json"
# Not the loopback address that is the default, as a pod's or a container's is not.
FROM_OUTSIDE = "127.0.0.2"

# Runs the command that follows a list of system calls, and has any other call kill it.
WITH_SECCOMP = """
import ctypes, os, sys
KILL_PROCESS, ALLOW = ctypes.c_uint32(0x80000000), ctypes.c_uint32(0x7FFF0000)
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(KILL_PROCESS))
for name in sys.argv[1].split():
    if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
        assert seccomp.seccomp_rule_add(rules, ALLOW, number, 0) == 0
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[2], sys.argv[2:])
"""


def blocks(heading, language):
    """The code blocks in that language, from that heading to the next."""
    section = re.split(r"^##+ ", MANUAL.split(f"## {heading}\n")[1], flags=re.MULTILINE)[0]
    return re.findall(f"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def cover(folder):
    """Mounts an empty folder that all may enter over this one, and brings back what we run."""
    ours = {Path(path).resolve() for path in (sys.prefix, sys.base_prefix, REPOSITORY)}
    hidden = {path: os.open(path, os.O_PATH) for path in sorted(ours) if folder in path.parents}
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for path, descriptor in hidden.items():
        path.mkdir(parents=True, exist_ok=True)
        run("mount", "--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{descriptor}", path)
        os.close(descriptor)


@pytest.fixture
def host(request, monkeypatch):
    """Whether we are on a machine of our own, with the shop. If not, the test passed on one."""
    require(IS_ROOT, "root")
    if not is_inside(request, NAMESPACES):
        return False
    os.umask(0o022)
    for path in (sys.prefix, sys.base_prefix, REPOSITORY):
        for folder in reversed(Path(path).resolve().parents):
            if not folder.stat().st_mode & 0o001:
                cover(folder)
    for folder in ("/run", "/var/lib", "/srv", "/dev/shm"):
        cover(Path(folder))
    Path("/srv/shop").mkdir()
    Path("/srv/shop/shop.py").write_text((APPS / "shop.py").read_text() + "app = wsgi\n")
    monkeypatch.chdir("/srv/shop")
    monkeypatch.setenv("PATH", f"{BIN}:/usr/bin:/usr/sbin:/bin:/sbin")
    monkeypatch.setenv("HOME", "/dev/shm")
    monkeypatch.delenv("TMPDIR", raising=False)
    return True


def as_user(user, group, others):
    groups = ",".join(map(str, [group, *others]))
    return ["setpriv", f"--reuid={user}", f"--regid={group}", f"--groups={groups}"]


def in_container(mounts):
    """Runs a command as pid 1, where it sees only the volumes `(source, target, is read-only)`."""
    script = []
    for index, (source, _, _) in enumerate(mounts):
        script.append(f"mount --mkdir --bind {source} /dev/shm/{index}")
    script.append("mount -t tmpfs tmpfs /run")
    for index, (_, target, read_only) in enumerate(mounts):
        script.append(
            f"mount --mkdir --bind -o {'ro' if read_only else 'rw'} /dev/shm/{index} {target}"
        )
    script += ["mount -t tmpfs tmpfs /dev/shm", 'exec "$@"']
    apart = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    return [*apart, "sh", "-c", " && ".join(script), "sh"]


class Service:
    """A command that runs until it is told to stop. It must then succeed, and not end before."""

    def __init__(self, command):
        self.process = subprocess.Popen(command)
        self.pid = self.process.pid
        if command[0] == "unshare":
            (self.pid,) = until(lambda: children(self.pid))

    def handles_sigterm(self):
        assert self.process.poll() is None, f"it has ended: {self.process.args[-6:]}"
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())[1]
        return int(caught, 16) >> signal.SIGTERM - 1 & 1

    def stop(self):
        until(self.handles_sigterm)
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(PATIENCE) == 0, self.process.args[-6:]


def fetch(url):
    """Waits until something listens there."""

    def attempt():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=PATIENCE) as response:
                return response.read()
        except OSError as error:
            if not isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                raise

    return until(attempt)


@functools.cache
def system_calls(name):
    """Those that systemd means by a name such as @privileged."""
    if not name.startswith("@"):
        return {name}
    lines = run("systemd-analyze", "syscall-filter", name).stdout.splitlines()[1:]
    names = (line.strip() for line in lines if line.strip() and "#" not in line)
    return set().union(*map(system_calls, names))


class Unit:
    KNOWN = re.compile(
        "User|(Supplementary)?Groups?|(Working|Runtime|State)Directory|RuntimeDirectoryPreserve"
        "|Environment|Exec(StartPre|Start|StopPost)|SystemCallFilter|WantedBy"
    )

    def __init__(self, text):
        self.settings = re.findall(r"^(\w+)=(.*)", text, re.MULTILINE)
        assert all(self.KNOWN.fullmatch(name) for name, _ in self.settings)
        (self.user,), (self.group,) = self.ids("User"), self.ids("Group")
        allowed = set()
        for word in self.words("SystemCallFilter"):
            calls = system_calls(word.lstrip("~"))
            allowed = allowed - calls if word.startswith("~") else allowed | calls
        self.wrapper = [
            *as_user(self.user, self.group, self.ids("SupplementaryGroups")),
            *("env", "--chdir", *(self.words("WorkingDirectory") or ["/"])),
            *self.words("Environment"),
            *(sys.executable, "-c", WITH_SECCOMP, " ".join(allowed)),
        ]

    def words(self, wanted):
        return [word for name, value in self.settings if name == wanted for word in value.split()]

    def ids(self, wanted):
        return [IDS[name] for name in self.words(wanted)]

    def command(self, name):
        words = [word.replace("/usr/local/bin", str(BIN)) for word in self.words(name)]
        return [*self.wrapper, *(words or ["true"])]

    def make_directories(self):
        for name, parent in [("RuntimeDirectory", "/run"), ("StateDirectory", "/var/lib")]:
            for folder in self.words(name):
                Path(parent, folder).mkdir(exist_ok=True)
                os.chown(Path(parent, folder), self.user, self.group)

    def start(self):
        self.make_directories()
        assert run(*self.command("ExecStartPre")).stderr == ""
        self.service = Service(self.command("ExecStart"))

    def stop(self):
        self.service.stop()
        assert run(*self.command("ExecStopPost")).stderr == ""
        if self.words("RuntimeDirectoryPreserve") != ["yes"]:
            for folder in self.words("RuntimeDirectory"):
                shutil.rmtree(Path("/run", folder))


class Systemd:
    address, memory, file = "127.0.0.1", Path("/run/shop"), FILE

    def __init__(self):
        require(works("systemd-analyze", "syscall-filter", "@privileged"), "systemd-analyze")
        self.units = [Unit(text) for text in blocks("systemd", "ini")]

    def start(self):
        for unit in reversed(self.units):
            unit.start()

    def restart_server(self):
        self.units[0].stop()
        self.units[0].start()

    def stop(self):
        for unit in reversed(self.units):
            unit.stop()

    def monitored(self):
        return parse(fetch(f"http://{self.address}:9786/metrics")).get("orders_total", 0)


class Docker:
    address, memory, file = FROM_OUTSIDE, Path("/run/shop"), FILE
    CAPABILITIES = (
        "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,"
        "+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap"
    )

    def __init__(self):
        starting, self.looking = blocks("Docker", "sh")
        parser = argparse.ArgumentParser()
        parser.add_argument("--detach", action="store_true")
        for option in ("--name", "--restart", "--publish", "--volume", "--env"):
            parser.add_argument(option, action="append", default=[])
        parser.add_argument("image")
        parser.add_argument("command", nargs=argparse.REMAINDER)
        runs = starting.replace("\\\n", "").split("docker run")[1:]
        self.containers = [parser.parse_args(shlex.split(text)) for text in runs]

    def run(self, container):
        volumes = [volume.split(":") for volume in container.volume]
        for source, *_ in volumes:
            Path(source).mkdir(exist_ok=True)
        mounts = [(source, target, options == ["ro"]) for source, target, *options in volumes]
        limited = ["setpriv", f"--bounding-set={self.CAPABILITIES}", "env", *container.env]
        return Service([*in_container(mounts), *limited, *container.command])

    def start(self):
        # After a reboot, either may be first.
        self.checkpoints = self.run(self.containers[1])
        self.server = self.run(self.containers[0])

    def restart_server(self):
        self.server.stop()
        self.server = self.run(self.containers[0])

    def stop(self):
        self.server.stop()
        self.checkpoints.stop()

    def monitored(self):
        inside, outside = self.looking.splitlines()
        enter = f"nsenter --target {self.server.pid} --mount --pid"
        inside = inside.replace(f"docker exec {self.containers[0].name[0]}", enter)
        assert run(*inside.split()).stdout.split()[0] == "PID"
        return total(outside.removeprefix("shmstat stats "), "orders")


class Kubernetes(Systemd):
    """Prometheus scrapes the same exporter as under systemd."""

    address, memory = FROM_OUTSIDE, Path("/run/emptyDir")
    file = "/run/persistentVolumeClaim/stats.json"
    KNOWN = re.compile("name|image|command|env|ports|volumeMounts|restartPolicy|securityContext")

    def __init__(self):
        require(works("/usr/bin/python3", "-c", "import yaml"), "python3-yaml")
        (text,) = blocks("Kubernetes sidecars", "yaml")
        to_json = "import json, sys, yaml; print(json.dumps(yaml.safe_load(sys.argv[1])))"
        self.spec = json.loads(run("/usr/bin/python3", "-c", to_json, text).stdout)["spec"]
        self.group, self.volumes = self.spec["securityContext"]["fsGroup"], {}
        for volume in self.spec["volumes"]:
            (sort,) = volume.keys() - {"name"}
            self.volumes[volume["name"]] = Path("/run", sort)

    def command(self, container):
        assert all(self.KNOWN.fullmatch(key) for key in container)
        who = self.spec["securityContext"] | container.get("securityContext", {})
        mounts = [
            (self.volumes[mount["name"]], mount["mountPath"], mount.get("readOnly"))
            for mount in container["volumeMounts"]
        ]
        return [
            *in_container(mounts),
            *as_user(who["runAsUser"], who["runAsGroup"], [self.group]),
            *("env", *(each["name"] + "=" + each["value"] for each in container.get("env", []))),
            *container["command"],
        ]

    def mount_volumes(self):
        """As the kubelet does for an fsGroup."""
        for volume in self.volumes.values():
            if volume == self.memory and volume.exists():
                continue
            volume.mkdir(exist_ok=True)
            volume.chmod(0o3777 if volume == self.memory else 0o2775)
            os.chown(volume, -1, self.group)
            for file in volume.iterdir():
                os.chown(file, -1, self.group)
                file.chmod(file.stat().st_mode | 0o660)

    def start(self):
        self.mount_volumes()
        self.sidecars = []
        for container in self.spec["initContainers"]:
            if container.get("restartPolicy") == "Always":
                self.sidecars.append(Service(self.command(container)))
            else:
                assert run(*self.command(container)).stderr == ""
        self.start_server()

    def start_server(self):
        (container,) = self.spec["containers"]
        self.server = Service(self.command(container))

    def restart_server(self):
        self.server.stop()
        self.start_server()

    def stop(self):
        for service in [self.server, *reversed(self.sidecars)]:
            service.stop()


@pytest.mark.parametrize("recipe", [Systemd, Docker, Kubernetes])
def test_totals_outlive_restarts_and_the_loss_of_the_memory_volume(host, recipe):
    if not host:
        return
    shop, orders = recipe(), 0

    def order_and_look():
        nonlocal orders
        for _ in range(10):
            fetch(f"http://{shop.address}:8000/order")
            orders += 1
        # A worker that is told to stop while it starts may miss that.
        until(lambda: len({slot["pid"] for slot in ask("ps", shop.memory / "stats")}) == 4)
        assert shop.monitored() == orders

    for loses_memory in (True, False, False):
        shop.start()
        order_and_look()
        shop.restart_server()
        order_and_look()
        shop.stop()
        assert total(shop.file, "orders") == orders
        if loses_memory:
            shutil.rmtree(shop.memory)


def test_under_systemds_filter_a_group_that_cannot_be_kept_kills_nothing(host):
    if not host:
        return
    server = Systemd().units[0]
    server.make_directories()
    segment, shop, monitoring = "/run/shop/stats", IDS["shop"], IDS["monitoring"]
    run(*server.wrapper, sys.executable, "-c", "import shop; shop.ORDERS.inc(3)")
    os.chown(segment, -1, monitoring)
    chown = subprocess.run([*server.wrapper, "chgrp", str(shop), segment], check=False)
    assert chown.returncode == -signal.SIGSYS

    Path(FILE).touch()
    os.chown(FILE, shop, monitoring)
    run(*server.wrapper, "shmstat", "save", segment, FILE)

    # The kernel would let this member give the segment to the group, but the filter does not.
    text = blocks("systemd", "ini")[0] + "SupplementaryGroups=monitoring\n"
    for more, group, mode in [("", shop, 0o600), ("SystemCallFilter=@chown", monitoring, 0o640)]:
        os.remove(segment)
        warnings = run(*Unit(text + more).command("ExecStartPre")).stderr
        assert ("~@privileged" in warnings) == (not more)
        assert (os.stat(segment).st_gid, os.stat(segment).st_mode & 0o777) == (group, mode)
        assert total(segment, "orders") == 3


def test_the_commands_for_any_server_and_for_a_rebuild(host):
    if not host:
        return
    (commands,) = blocks("Restarts and reboots", "sh")
    (rebuild,) = blocks("Changing a segment's limits", "sh")
    restore, save = map(str.split, commands.splitlines())
    Path(FILE).parent.mkdir()
    for orders in (3, 6, 9):
        with contextlib.suppress(FileNotFoundError):
            os.remove("/dev/shm/shop")
        run(*restore)
        run(sys.executable, "-c", "import shop; shop.ORDERS.inc(3)", SHMSTAT_SEGMENT="shop")
        run("sh", "-c", rebuild)
        Service(save).stop()
        assert (total(FILE, "orders"), ask("info", FILE)["segment"]["max_slots"]) == (orders, 32768)
