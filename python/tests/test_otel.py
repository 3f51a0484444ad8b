"""shmstat as the MeterProvider of OpenTelemetry's own API."""

import enum
import math
import os
import sys
from http import HTTPStatus

import pytest
from opentelemetry import trace
from opentelemetry.metrics import Observation

import shmstat
from shmstat._exposition import generate_openmetrics
from shmstat.otel import MeterProvider, _streams
from support import in_killed_worker, ours, parse, python, run, scrape, until, worker


class Colour(str, enum.Enum):
    RED = "red"


@pytest.fixture
def provider(everyone):
    _streams._complaints.clear()
    _streams._streams.clear()
    provider = MeterProvider(interval=1000)
    yield provider
    provider.shutdown()


@pytest.fixture
def meter(provider):
    return provider.get_meter("shop")


def kind(name):
    (found,) = [kind for kind in shmstat.snapshot()["kinds"] if kind["name"] == name]
    return found


def by_command():
    segment = shmstat._segment.name()
    page = ours(run(sys.executable, "-m", "shmstat", "metrics", segment).stdout)
    return {name: value for name, value in page.items() if not name.startswith("shmstat_")}


def test_totals_are_exact_over_workers_that_are_killed(meter, everyone, compat):
    orders = meter.create_counter("shop.orders", "{order}")
    busy = meter.create_up_down_counter("shop.busy")
    sizes = meter.create_histogram("shop.size", "By", explicit_bucket_boundaries_advisory=[1, 10])
    heat = meter.create_gauge("shop.heat", "Cel")

    def work(degrees):
        for _ in range(500):
            orders.add(1, {"a.b": "x", "c": 1})
            orders.add(0.5, {"c": 1, "a.b": "x"})
            sizes.record(4)
        busy.add(3), busy.add(-1), heat.set(degrees)

    with worker(lambda: work(1)), worker(lambda: work(2)):
        in_killed_worker(lambda: work(3))
        assert scrape(everyone) == {
            "shop_orders_total{a_b=x,c=1}": 2250,
            "shop_busy": 4,
            "shop_heat_celsius": 3,
            "shop_size_bytes_bucket{le=1.0}": 0,
            "shop_size_bytes_bucket{le=10.0}": 1500,
            "shop_size_bytes_bucket{le=+Inf}": 1500,
            "shop_size_bytes_count": 1500,
            "shop_size_bytes_sum": 6000,
        }


def test_a_kind_has_what_otlp_needs(meter):
    meter.create_histogram("http.Duration", "ms", "How long.").record(3, {"z": 1, "a.b": "x"})
    found = kind("http.Duration")
    assert found["help"] == "OpenTelemetry instrument of scope shop"
    assert [series["labels"] for series in found["series"]] == [["a.b", "x", "z", "1"]]
    (field,) = found["fields"]
    assert (field["unit"], field["help"], field["schema"]) == ("ms", "How long.", 3)


def test_names_follow_the_rules_for_prometheus(meter, everyone):
    for name, unit in [("a.time", "s"), ("b.seconds", "s"), ("c.total", "By"), ("d.-/x", "1")]:
        meter.create_counter(name, unit).add(1)
    for name, unit in [("e", "1"), ("f", "m/s"), ("g", "{packet}/s"), ("h", "%"), ("i", "pints")]:
        meter.create_gauge(name, unit).set(1)
    assert set(scrape(everyone)) == {
        *("a_time_seconds_total", "b_seconds_total", "c_bytes_total", "d_x_total", "e_ratio"),
        *("f_meters_per_second", "g_per_second", "h_percent", "i_pints"),
    }


def test_attributes_of_every_type_are_spelled_apart(meter):
    spellings = [
        *[(1, "1"), (True, "true"), (1.0, "1.0"), (-0.0, "0.0"), (math.nan, "NaN"), (b"a", "YQ==")],
        *[((1,), "[1]"), ((True,), "[true]"), (["é", None, b"a"], '["é",null,"YQ=="]')],
        *[({"b": 1, "a": [2]}, '{"a":[2],"b":1}'), (HTTPStatus.OK, "200"), (Colour.RED, "red")],
        *[("\ud800", "\ufffd"), ("", "")],
    ]
    hits = meter.create_counter("hits")
    for value, _ in [*spellings, (None, None)] * 2:
        hits.add(1, {"a": value})
    found = {tuple(one["labels"]): one["total"]["total"] for one in kind("hits")["series"]}
    assert found == {(): 2, **{("a", spelled): 2 for _, spelled in spellings}}


def test_every_page_has_the_same_labels_however_awkward(meter, everyone):
    sizes = meter.create_histogram("a.size", explicit_bucket_boundaries_advisory=[])
    for attributes in [
        *[{"a.b": 1}, {"a_b": 1}, {"a.b": 2, "a_b": 1}, {"le": 1, "9": 2, "__x": 3}],
        *[{"é": 1, "shmstat_overflow": 1}, {f"k{number}": 1 for number in range(40)}],
    ]:
        sizes.record(1, attributes)
    page = scrape(everyone)
    assert page == by_command() == parse(shmstat.generate_latest(everyone, "allow-utf-8"))
    assert (page["a_size_count{a_b=1}"], page["a_size_count{shmstat_overflow=true}"]) == (3, 1)


def test_instruments_of_one_name_are_one_unless_they_disagree(provider, everyone, registry, caplog):
    first, second = provider.get_meter("first"), provider.get_meter("second")
    first.create_counter("jobs", "{job}", "One.").add(1)
    second.create_counter("JOBS", "", "Another.").add(2)
    assert not caplog.records
    orders = shmstat.Counter("shop_orders", "h", registry=registry)
    orders.inc()
    second.create_counter("jobs", "s").add(10)
    second.create_histogram("jobs").record(10)
    second.create_counter("shop.orders").add(10)
    assert scrape(everyone) == {"jobs_total": 3, "shop_orders_total": 1}
    assert caplog.text.count("records nothing") == 3


def test_bad_input_is_logged_once_and_never_raised(meter, everyone, caplog):
    hits, sizes = meter.create_counter("hits"), meter.create_histogram("sizes")
    level, busy = meter.create_gauge("level"), meter.create_up_down_counter("busy")
    for call in (hits.add, sizes.record, level.set, busy.add):
        for arguments in [("1",), (None,), (10**400,), (1, 5), (1, ["a"])]:
            call(*arguments)
    hits.add(-1), hits.add(math.nan), hits.add(2)
    for name, unit in [("9", ""), (None, ""), ("unit", 5), ("unit2", "\n"), ("a" * 255, "s")]:
        meter.create_counter(name, unit).add(1)
    meter.create_observable_gauge("broken", 5)
    assert scrape(everyone) == {"hits_total": 2}
    assert caplog.text.count("has dropped a measurement (TypeError") == 4
    assert caplog.text.count("records nothing") == 5
    assert "hits ignores NaN" in caplog.text


def test_caches_are_bounded_and_totals_survive_them(everyone, monkeypatch):
    monkeypatch.setattr(_streams, "_MOST_CACHED", 10)
    busy = MeterProvider(series_limit=50).get_meter("shop").create_up_down_counter("crowd")
    for number in [*range(100)] * 2:
        busy.add(1, {"n": number})
    assert len(busy._stream._by_labels) <= 10 >= len(busy._stream._by_attributes)
    page = scrape(everyone)
    assert (page["crowd{n=0}"], page["crowd{shmstat_overflow=true}"], len(page)) == (2, 100, 51)


def test_a_sampled_span_gives_an_exemplar(meter, everyone):
    def span(number, flags):
        return trace.NonRecordingSpan(trace.SpanContext(number, 2, False, trace.TraceFlags(flags)))

    hits, sizes = meter.create_counter("hits"), meter.create_histogram("sizes")
    with trace.use_span(span(1, 1)):
        hits.add(1)
        sizes.record(3, None, trace.set_span_in_context(span(7, 1)))
    with trace.use_span(span(9, 0)):
        hits.add(1)
    found = {s.name: s.exemplar[:2] for f in everyone.collect() for s in f.samples if s.exemplar}
    assert found == {
        "hits_total": ({"trace_id": f"{1:032}", "span_id": f"{2:016}"}, 1),
        "sizes_bucket": ({"trace_id": f"{7:032}", "span_id": f"{2:016}"}, 3),
    }
    assert generate_openmetrics(everyone).count(b"trace_id") == 2


def test_an_observed_total_is_counted_once_whether_a_fork_inherits_it_or_not(
    provider, meter, everyone
):
    done = {os.getpid(): 100}
    meter.create_observable_counter("inherited", [lambda _: [Observation(sum(done.values()))]])
    meter.create_observable_counter("own", [lambda _: [Observation(done.get(os.getpid(), 0))]])

    def work():
        done[os.getpid()] = 7
        provider.force_flush()

    for _ in range(3):
        in_killed_worker(work)
    assert scrape(everyone) == {"inherited_total": 121, "own_total": 121}
    done[os.getpid()] += 1
    assert scrape(everyone) == {"inherited_total": 122, "own_total": 122}


def test_each_worker_runs_its_callbacks_unasked(everyone):
    provider, pools, threads = MeterProvider(interval=0.01), {}, len(sys._current_frames())
    meter = provider.get_meter("shop")

    def generate():
        yield
        while True:
            yield observe(None)

    def observe(_):
        return [Observation(size, {"pool": name}) for name, size in pools.copy().items()]

    meter.create_observable_up_down_counter("open", [generate()])
    meter.create_observable_gauge("load", [lambda _: 1 / 0, observe])
    meter.create_observable_gauge("heat", [observe])
    try:
        with worker(lambda: pools.update(a=2)) as one, worker(lambda: pools.update(a=3)) as two:
            expected = {"open{pool=a}": 5}
            for name in ("load", "heat"):
                expected |= {f"{name}{{pid={one},pool=a}}": 2, f"{name}{{pid={two},pool=a}}": 3}
            until(lambda: parse(shmstat.generate_latest(everyone)) == expected)
        pools["b"] = 1
        until(lambda: kind("heat")["series"][-1]["labels"] == ["pool", "b"])
        pools.clear()
        provider.force_flush()
        left = {name for name, value in scrape(everyone).items() if value}
        assert left <= {f"load{{pid={os.getpid()},pool=b}}"}
    finally:
        provider.shutdown()
    until(lambda: len(sys._current_frames()) <= threads)


def test_the_environment_can_choose_it_and_an_exit_runs_the_callbacks(folder, strict):
    program = """
        import shmstat
        from opentelemetry import metrics
        meter = metrics.get_meter("shop")
        meter.create_counter("shop.orders").add(2)
        print(shmstat.generate_latest().decode())
        meter.create_observable_counter("shop.work", [lambda _: [metrics.Observation(5)]])
    """
    settings = {"OTEL_PYTHON_METER_PROVIDER": "shmstat"}
    assert ours(python(program, **settings).stdout) == {"shop_orders_total": 2}
    assert python(program, **settings, SHMSTAT_SEGMENT=folder / "shop").stderr == ""
    kinds = shmstat.snapshot(folder / "shop")["kinds"]
    assert [one["series"][0]["total"]["total"] for one in kinds] == [2, 5]
