"""What a process keeps, when label values come without end."""

import weakref

import pytest

from shmstat import Counter, Enum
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
