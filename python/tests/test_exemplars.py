"""`exemplar=`, beside prometheus_client's and across processes."""

import math
import time

import prometheus_client
import pytest
from prometheus_client.openmetrics import exposition
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import shmstat
from shmstat._exposition import generate_openmetrics
from support import in_killed_worker, key

EXEMPLARS = [
    {"trace_id": "abc", "span_id": "1"},
    {"a": 'quote " slash \\ line \n é'},
    {"_a": ""},
    {"a": "😀" * 127},
    {"a": "x" * 63, "b": "x" * 64},
    {"dotted.name": "x"},
    {"__a": "x"},
    {"": "x"},
    {"a": 1},
    {},
]


def shown(families, since=0):
    """Each sample's value, and its exemplar's labels and value."""
    found = {}
    for one in (one for family in families for one in family.samples):
        if one.exemplar:
            assert since - 0.1 <= float(one.exemplar.timestamp) <= time.time() + 0.1
        if not one.name.endswith("_created"):
            found[key(one.name, one.labels)] = (one.value, one.exemplar and one.exemplar[:2])
    return found


def on_page(registry):
    return text_string_to_metric_families(generate_openmetrics(registry).decode())


def record(package, registry, exemplar):
    hits = package.Counter("hits", "h", ["a"], registry=registry).labels("x")
    sizes = package.Histogram("sizes", "h", buckets=[1, 2], registry=registry)
    errors = []
    for call in (hits.inc, sizes.observe):
        for amount, given in [(2, {"first": "1"}), (0, {"low": "1"}), (1.5, exemplar), (9, None)]:
            try:
                call(amount, exemplar=given)
            except (ValueError, TypeError) as error:
                errors.append((type(error), str(error)))
    return errors


@pytest.mark.parametrize("exemplar", EXEMPLARS, ids=lambda one: ascii(one)[:30])
def test_samples_and_errors_are_prometheus_clients(registry, everyone, compat, exemplar):
    start, theirs = time.time(), prometheus_client.CollectorRegistry()
    assert record(shmstat, registry, exemplar) == record(prometheus_client, theirs, exemplar)
    page = text_string_to_metric_families(exposition.generate_latest(theirs).decode())
    expected, expected_page = shown(theirs.collect()), shown(page)
    for ours in (registry, everyone):
        assert shown(ours.collect(), start) == expected
        assert shown(on_page(ours), start) == expected_page
        assert b" # " not in shmstat.generate_latest(ours)


def test_a_strict_page_spells_them_as_prometheus_client_does(registry, everyone, strict):
    record(shmstat, registry, {"b": 'a"b', "a": "1"})
    assert generate_openmetrics(everyone) == exposition.generate_latest(everyone)


def test_they_outlive_their_worker_until_a_reset(registry, everyone, compat):
    hits = shmstat.Counter("hits", "h", registry=registry)
    sizes = shmstat.Histogram("sizes", "h", buckets=shmstat.EXPONENTIAL, registry=registry)
    in_killed_worker(lambda: (hits.inc(2, {"id": "a\ud800"}), sizes.observe(3, {"id": "b"})))
    in_killed_worker(lambda: sizes.observe(100, {"id": "c"}))
    for families in (everyone.collect(), on_page(everyone)):
        assert {name: one for name, (_, one) in shown(families).items() if one} == {
            "hits_total": ({"id": "a\ufffd"}, 2),
            "sizes_bucket{le=4.0}": ({"id": "b"}, 3),
            "sizes_bucket{le=128.0}": ({"id": "c"}, 100),
        }
    hits.reset()
    assert shown(everyone.collect())["hits_total"] == (0, None)


def test_an_amount_that_is_ignored_leaves_none(registry):
    hits = shmstat.Counter("hits", "h", registry=registry)
    with pytest.warns(RuntimeWarning, match="ignores"):
        hits.inc(math.inf, {"id": "a"})
    assert shown(registry.collect()) == {"hits_total": (0, None)}
