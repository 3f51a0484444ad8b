"""What a process keeps, when label values come without end."""

import os
import subprocess
import sys
import weakref

import pytest

from shmstat import Counter, Enum, Info, _flag_index
from shmstat.otel import MeterProvider, _streams
from support import in_killed_worker, scrape

OVERFLOW = "hits_total{shmstat_overflow=true}"


def kept_characters(metric):
    return sum(len(value) for values in metric._metrics for value in values)


def test_a_flood_of_long_values_is_not_kept_and_leaves_room_for_short_ones(registry):
    hits = Counter("hits", "h", ["path"], registry=registry)
    for number in range(2000):
        hits.labels(str(number).ljust(8000)).inc()
    assert 0 < kept_characters(hits) <= 4_000_000
    assert hits.labels("/") is hits.labels("/")
    assert scrape(registry) == {OVERFLOW: 2000, "hits_total{path=/}": 0}
    hits.clear()
    assert hits.labels("x" * 4000) is hits.labels("x" * 4000)


def test_in_strict_mode_such_a_flood_still_adds_up(strict, registry):
    hits = Counter("hits", "h", ["path"], registry=registry)
    for number in range(100):
        hits.labels(str(number).ljust(1_000_000)).inc()
    assert kept_characters(hits) == 64_000_000
    assert registry.get_sample_value("hits_total", {"shmstat_overflow": "true"}) == 36


def test_a_flood_past_the_limit_frees_one_child_for_each_and_spares_the_first(registry):
    hits = Counter("hits", "h", ["a", "b"], registry=registry, series_limit=10)
    made = [weakref.ref(hits.labels(number, str(number))) for number in range(100)]
    assert [number for number, child in enumerate(made) if child()] == [*range(9), 99]


@pytest.mark.parametrize("value", [7, -7, 2**70, "7", "\0"])
def test_a_removed_child_is_let_go_however_its_labels_were_given(registry, value):
    hits = Counter("hits", "h", ["a", "b"], registry=registry)
    stays, goes = hits.labels(value, "other"), weakref.ref(hits.labels(value, value))
    assert hits.labels(str(value), value) is goes()
    hits.remove(value, value)
    assert goes() is None
    assert hits.labels(value, "other") is stays


def test_children_whose_series_another_process_removed_are_let_go(registry):
    hits = Counter("hits", "h", ["a"], registry=registry)
    for number in range(990):
        hits.labels(number).inc()
    in_killed_worker(hits.clear)
    for number in range(990, 1100):
        hits.labels(number).inc()
    assert len(hits._metrics) == 110


def test_an_enum_stops_growing_at_its_limit(registry):
    states = Enum("e", "h", ["a"], states=["on", "off"], registry=registry, series_limit=10)
    for number in range(100):
        states.labels(number).state("off")
    assert len(states._metrics) <= 10
    assert len([name for name in scrape(registry) if "overflow" not in name]) <= 10


def test_an_instrument_keeps_no_long_attributes(registry):
    provider = MeterProvider()
    counter = provider.get_meter("m").create_counter("floods")
    for number in range(100):
        counter.add(1, {"path": str(number).ljust(2000)})
    counter.add(1, {"path": "/"})
    stream = _streams._streams["floods"]
    assert (len(stream._by_labels), len(stream._by_attributes)) == (1, 1)
    provider.shutdown()


class CountingSearches:
    def __init__(self, native):
        self.native, self.searches = native, 0

    def __getattr__(self, name):
        self.searches += name == "flags_under"
        return getattr(self.native, name)


@pytest.fixture
def one_burst(monkeypatch):
    """However slow the machine is."""
    monkeypatch.setattr(_flag_index, "_GAP", 1e9)
    monkeypatch.setattr(_flag_index, "_LIFETIME", 1e9)


def test_many_children_of_an_enum_do_not_each_search_it(registry, one_burst):
    states = Enum("e", "h", ["a"], states=["on", "off"], registry=registry)
    counting = states._kind.native = CountingSearches(states._kind.native)
    for number in range(1500):
        states.labels(number).state("off")
    assert 0 < counting.searches < 700
    assert sum(value for name, value in scrape(registry).items() if "e=off" in name) == 1500


def test_in_a_burst_the_last_info_still_wins_over_another_process(registry, one_burst):
    info = Info("build", "h", ["a"], registry=registry)
    for number in range(1200):
        info.labels(number).info({"v": "1"})
    counting = info._kind.native = CountingSearches(info._kind.native)

    def change_twice():
        for number in (0, 1):
            info.labels(number).info({"v": "2"})
            info.labels(number).info({"v": "3"})

    in_killed_worker(change_twice)
    info.labels(0).info({"v": "1"})
    info.labels(1).info({"v": "4"})
    assert counting.searches == 0
    shown = scrape(registry)
    assert len(shown) == 1200
    assert {"build_info{a=0,v=1}", "build_info{a=1,v=4}"} <= shown.keys()


def test_threads_can_share_their_entries(tmp_path):
    code = """
import os, threading, shmstat
latency = shmstat.Histogram("latency", "h", ["a"])
children = [latency.labels(n) for n in range(200)]
turn, end = threading.Lock(), threading.Barrier(100)
def work():
    with turn:
        for child in children:
            child.observe(1)
    end.wait()
threads = [threading.Thread(target=work) for _ in range(100)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(shmstat.REGISTRY.get_sample_value("latency_count", {"a": "7"}))
"""
    sizes = []
    for shares in "01":
        segment = tmp_path / shares
        env = {**os.environ, "SHMSTAT_SEGMENT": str(segment), "SHMSTAT_SHARE_ENTRIES": shares}
        assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"100.0\n"
        sizes.append(segment.stat().st_size)
    assert sizes[0] - sizes[1] > 90 * 200 * 288
