"""Pages in Prometheus's protobuf format, against the real Prometheus."""

import json
import re
import shutil
import subprocess
import threading
import urllib.parse
import urllib.request
from wsgiref.simple_server import make_server

import prometheus_client
import pytest
from prometheus_client import core
from werkzeug.test import Client

import shmstat
from support import call_asgi, require, until

PROTOBUF = (
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
)
PROMETHEUS_2 = f"{PROTOBUF},application/openmetrics-text;version=1.0.0;q=0.8,text/plain;q=0.5"
PROMETHEUS_3 = f"{PROTOBUF},application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5"


class Odd:
    """A collector of someone else's."""

    def __init__(self, name="odd_untyped"):
        self.name = name

    def collect(self):
        buckets = [("1", 1), ("2.50", 2), ("+Inf", 3)]
        yield core.HistogramMetricFamily("odd_sizes", "Help.", buckets=buckets, sum_value=7)
        yield core.GaugeHistogramMetricFamily("odd_queue", "Help.", buckets=buckets, gsum_value=7)
        yield core.UnknownMetricFamily(self.name, "Help.", value=-1.5)
        summary = core.SummaryMetricFamily("odd_waits", "Help.", count_value=2, sum_value=3)
        summary.add_sample("odd_waits", {"quantile": "1"}, 2)
        yield summary


def exponential(registry):
    return shmstat.Histogram("new_seconds", "Help.", buckets=shmstat.EXPONENTIAL, registry=registry)


def ask(registry, accept):
    response = Client(shmstat.make_wsgi_app(registry)).get("/", headers={"Accept": accept})
    return response.headers["Content-Type"].replace(" ", ""), response.data


def test_protobuf_is_sent_where_it_brings_something_and_renames_nothing(registry):
    shmstat.Counter("calls", "Help.", registry=registry).inc()
    assert "openmetrics" in ask(registry, PROMETHEUS_2)[0]
    exponential(registry).observe(1)
    content_type, body = ask(registry, PROMETHEUS_2)
    assert content_type == PROTOBUF
    start, sent = call_asgi(shmstat.make_asgi_app(registry), headers=[("Accept", PROMETHEUS_2)])
    assert b"protobuf" in dict(start["headers"])[b"content-type"]
    assert sent["body"] == body
    assert "text/plain" in ask(registry, "*/*")[0]

    # Text would escape this name for Prometheus 2, and Prometheus 3 would respell the bound.
    registry.register(Odd("odd.untyped"))
    assert "openmetrics" in ask(registry, PROMETHEUS_2)[0]
    content_type, body = ask(registry, PROMETHEUS_3)
    assert content_type == PROTOBUF
    assert b"odd.untyped" in body
    assert b"le\x12\x032.5" in body


@pytest.fixture
def scraped(registry, tmp_path):
    """Starts a Prometheus that scrapes the registry in three jobs, and gives a way to query it."""
    require(shutil.which("prometheus"), "prometheus")
    page, started = shmstat.make_wsgi_app(registry), []
    refusing = {"/text": "text/plain", "/openmetrics": "application/openmetrics-text;version=1.0.0"}

    def app(environ, start_response):
        accept = refusing.get(environ["PATH_INFO"], environ["HTTP_ACCEPT"])
        return page({**environ, "HTTP_ACCEPT": accept}, start_response)

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def start():
        targets = [{"targets": [f"127.0.0.1:{server.server_port}"]}]
        jobs = [
            {"job_name": job, "metrics_path": f"/{job}", "static_configs": targets}
            for job in ("text", "openmetrics", "protobuf")
        ]
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}
        (tmp_path / "config").write_text(json.dumps(config))
        options = ["--config.file=config", "--web.listen-address=127.0.0.1:0"]
        options.append(f"--storage.tsdb.path={tmp_path}/data")
        options.append("--enable-feature=native-histograms,exemplar-storage")
        with (tmp_path / "log").open("w") as log:
            started.append(subprocess.Popen(["prometheus", *options], cwd=tmp_path, stderr=log))
        until(lambda: "Server is ready" in (tmp_path / "log").read_text())
        address = re.search(r'Listening on" address=(\S+)', (tmp_path / "log").read_text())[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def query(text, path="query"):
            url = f"http://{address}/api/v1/{path}?query={urllib.parse.quote(text)}"
            with direct.open(url) as response:
                return json.load(response)["data"]

        until(lambda: len(query("up == 1")["result"]) == len(jobs))
        return query

    yield start
    for process in started:
        process.kill()
        process.wait()
    server.shutdown()
    server.server_close()


def test_prometheus_loses_no_series_and_gains_native_ones(compat, registry, scraped, monkeypatch):
    # Another test module switches these off when it is imported.
    monkeypatch.setattr(prometheus_client.metrics, "_use_created", True)
    for namespace, library in (("ours", shmstat), ("theirs", prometheus_client)):
        options = {"namespace": namespace, "registry": registry}
        library.Counter("calls", "Help.", ["a"], **options).labels('"\n').inc(2, {"id": "7"})
        library.Gauge("level", "Help.", **options).set(3)
        library.Summary("waits", "Help.", **options).observe(4)
        library.Histogram("usual", "Help.", **options).observe(0.3)
        library.Histogram("signed", "Help.", buckets=[-2.5e6, 1e6], **options)
        library.Info("build", "Help.", **options).info({"version": "1"})
        library.Enum("phase", "Help.", states=["on", "off"], **options)
    registry.register(Odd())
    shmstat.multiprocess.MultiProcessCollector(registry)
    exponential(registry).observe(2)
    query = scraped()

    def series(job):
        found = query(f'{{job="{job}",__name__!~"up|scrape_.*|new_.*"}}')["result"]
        return {frozenset({**one["metric"], "job": ""}.items()): one["value"][1] for one in found}

    assert series("protobuf") == series("text")
    assert series("protobuf").items() >= series("openmetrics").items()
    names = {dict(labels)["__name__"] for labels in series("protobuf")}
    assert {"theirs_calls_created", "ours_usual_bucket", "odd_queue_gsum"} <= names
    [native] = query("histogram_sum(new_seconds)")["result"]
    assert (native["metric"]["job"], native["value"][1]) == ("protobuf", "2")
    [found] = query('theirs_calls_total{job="protobuf"}', "query_exemplars")
    assert found["exemplars"][0]["labels"] == {"id": "7"}
