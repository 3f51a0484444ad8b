"""The walk-through of docs/incidents.md, and the files in deploy/ against a real Prometheus."""

import contextlib
import json
import re
import shutil
import signal
import socket
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from backends import accepts, free_port, postgresql, redis_server
from servers import Server, running
from support import BIN, PATIENCE, require, run, until

DEPLOY = Path(__file__).parents[2] / "deploy"
TIMEOUT = 8
# gunicorn's sync workers have no executor, and nothing here clashes.
NOT_EXPORTED = {"shmstat_oldest_poll_age_seconds", "shmstat_kind_clash"}


@contextlib.contextmanager
def shop(segment, recording, exporter):
    with postgresql() as postgres, redis_server() as redis, socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        command = [
            *(BIN / "shmstat", "run", "--segment", segment, "--record", recording),
            *("--listen", f"127.0.0.1:{exporter}", "--", BIN / "gunicorn", "incident"),
            *("--bind", f"fd://{listener.fileno()}", "--workers", 3, "--timeout", TIMEOUT),
            "--no-control-socket",
        ]
        ports = {"POSTGRES_PORT": postgres, "REDIS_PORT": redis}
        # No core file is wanted of the worker that crashes.
        with running(["prlimit", "--core=0", *command], [listener.fileno()], **ports) as process:
            yield Server(listener.getsockname()[1], process)
            process.terminate()
            assert process.wait(PATIENCE) == 0


@contextlib.contextmanager
def prometheus(folder, target):
    """Yields a function that asks its API."""
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [
            {"job_name": "shop", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
        ],
    }
    (folder / "config").write_text(json.dumps(config))
    port = free_port()
    options = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **parameters):
        url = f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with opener.open(url, timeout=PATIENCE) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 503, error.read()

    with running(["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"]):
        until(lambda: accepts(port) and ask("query", query="up"))
        yield ask


def answer_to(ask, query):
    """A rate has none until its series has been scraped twice."""
    print("waiting for", query)
    return until(lambda: ask("query", query=query)["result"])


def inject_faults(server):
    def hang():
        with server.connect() as connection, contextlib.suppress(ConnectionError):
            connection.request("GET", "/checkout")
            assert connection.getresponse().status == 500

    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(hang)
        for number in range(20):
            assert server.get(f"/reports/{2000 + number}") == b"%d" % (2000 + number)
            assert server.get(f"/thumbnails/{number}") == b"made"
            assert server.get("/cart") == b"empty"
        hanging.result()
    assert server.get("/barcodes/4006381333931") is None


def check_alerts(ask):
    def firing():
        alerts = [one["labels"] for one in ask("alerts")["alerts"] if one["state"] == "firing"]
        return sorted((labels["alertname"], labels.get("cause")) for labels in alerts)

    until(lambda: len(firing()) >= 2)
    assert firing() == [("ShmstatWorkerCrashed", "signal"), ("ShmstatWorkerCrashed", "timeout")]
    for rule in ask("rules")["groups"][0]["rules"]:
        measure = re.fullmatch(r"(.*) (?:>|==) [^>=]*", rule["query"])[1]
        assert rule["health"] == "ok", rule
        assert measure in NOT_EXPORTED or answer_to(ask, measure), measure


def check_dashboard(ask):
    dashboard = (DEPLOY / "dashboard.json").read_text()
    for name, value in {"$job": "shop", "$instance": ".+", "$__rate_interval": "5m"}.items():
        dashboard = dashboard.replace(name, value)
    dashboard = json.loads(dashboard)
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert ask(f"label/{label}/values", **{"match[]": series})
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            found = answer_to(ask, target["expr"])
            labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert any(labels <= one["metric"].keys() for one in found), (target, found)


def test_promtool_passes_the_alert_rules():
    require(shutil.which("promtool"), "promtool")
    assert "SUCCESS" in run("promtool", "test", "rules", DEPLOY / "alerts_test.yml").stdout
    names = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())
    tested = re.findall(r"alertname: (\w+)", (DEPLOY / "alerts_test.yml").read_text())
    assert set(names) == set(tested)


def test_the_recording_alone_names_each_route_and_cause(folder, tmp_path):
    require(shutil.which("prometheus"), "prometheus")
    segment, recording, exporter = folder / "shop", tmp_path / "shop.db", free_port()
    with prometheus(tmp_path, exporter) as ask, shop(segment, recording, exporter) as server:
        assert server.get("/cart") == b"empty"
        answer_to(ask, "shmstat_up == 1")
        inject_faults(server)
        check_alerts(ask)
        check_dashboard(ask)
    segment.unlink()

    def ask_recording(command, *options):
        return json.loads(run(BIN / "shmstat", command, recording, *options, "--json").stdout)

    # Where the time went. How long the imports run depends on the machine.
    rows = ask_recording("profile", "--by", "route,wait", "--busy")["rows"]
    waits = [(row["route"], row["wait"]) for row in rows if row["wait"] != "running"]
    assert set(waits[:2]) == {("/reports/<int:year>", "db:select"), ("/checkout", "timer:sleep")}

    kinds = ask_recording("stats", "sql_statements", "memory_growth_bytes")["kinds"]
    series = {kind["name"]: kind["series"] for kind in kinds}
    slowest = max(series["sql_statements"], key=lambda one: one["total"]["seconds"])
    assert (slowest["text"], slowest["total"]["calls"]) == ("SELECT pg_sleep(?), ? AS year", 20)
    leakiest = max(series["memory_growth_bytes"], key=lambda one: one["total"]["total"])
    assert leakiest["labels"] == {"route": "/thumbnails/<int:number>"}

    # Why the workers died. The master and the other three workers left when they were told to.
    departures = ask_recording("ps", "--exited")
    assert [one["exit_status"] for one in departures if one["cause"] == "exit"] == [0] * 4
    # The one that hung may still be on its way out when the other crashes.
    deaths = (one for one in departures if one["cause"] != "exit")
    crashed, hung = sorted(deaths, key=lambda one: one["cause"])
    assert (crashed["cause"], crashed["signal"]) == ("signal", signal.SIGSEGV)
    assert [one["route"] for one in crashed["requests"]] == ["/barcodes/<code>"]
    assert (hung["cause"], hung["route"], hung["wait"]) == ("timeout", "/checkout", "timer:sleep")
    assert re.search(r'incident\.py", line \d+, in checkout', hung["stack"])
    assert hung["age_seconds"] > 0 and min(hung["rss_bytes"], crashed["rss_bytes"]) > 10 << 20
