"""Histograms with `buckets=EXPONENTIAL`."""

import math
from unittest import mock

import pytest

import shmstat
from shmstat import EXPONENTIAL, Histogram
from support import in_killed_worker, ours, python, samples, scrape


def stored(name):
    (kind,) = [kind for kind in shmstat.snapshot()["kinds"] if kind["name"] == name]
    return kind["fields"][0], [series["total"]["observed"] for series in kind["series"]]


@pytest.mark.parametrize("schema", [None, -4, 8])
def test_killed_workers_observations_are_in_prometheus_buckets(registry, compat, schema):
    buckets = EXPONENTIAL if schema is None else EXPONENTIAL.schema(schema)
    sizes = Histogram("sizes", "h", ["a"], buckets=buckets, registry=registry)
    values = [3e-9, 0.3, 1, 7e12]
    for _ in range(2):
        in_killed_worker(lambda: [sizes.labels("x").observe(value) for value in [*values, 0, -5]])
    field, [observed] = stored("sizes")
    schema = 3 if schema is None else schema
    assert field["schema"] == schema
    indexes = [math.ceil(math.log2(value) * 2**schema) for value in values]
    assert dict(map(tuple, observed["positive"])) == {at: 2 * indexes.count(at) for at in indexes}
    assert observed["negative"] == [[math.ceil(math.log2(5) * 2**schema), 2]]
    assert observed["zeros"] == 2


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (3, []),
        (3, [0, 4]),
        (3, [-3, -1]),
        (0, [1e-9, 1e9]),
        (-2, [-0.7, 0, 0.7]),
        (-4, [-1e30, 1e30]),
    ],
)
def test_own_values_have_the_classic_buckets_of_a_page(everyone, registry, strict, schema, values):
    sizes = Histogram("sizes", "h", ["a"], buckets=EXPONENTIAL.schema(schema), registry=registry)
    sizes.labels("none")
    for value in values:
        sizes.labels(value).observe(value)
    own = {name: value for name, value in scrape(registry).items() if "_created" not in name}
    assert own == scrape(everyone)
    (family,) = everyone.collect()
    buckets = [one for one in family.samples if one.name == "sizes_bucket"]
    bounds = {one.labels["le"] for one in buckets}
    assert len(buckets) == len(bounds) * (len(values) + 1)
    assert len(values) < len(bounds) < 70
    for one in buckets:
        if one.labels["a"] != "none":
            assert one.value == (float(one.labels["a"]) <= float(one.labels["le"]))


def test_every_bound_is_spelled_as_python_spells_it(registry):
    sizes = Histogram("sizes", "h", buckets=EXPONENTIAL, registry=registry)
    for value in (-1e30, -1e-38, 1e-38, 1e30):
        sizes.observe(value)
    assert len(scrape(registry)) > 450


def test_it_is_timed_and_removed_as_any_histogram(registry, compat):
    seconds = Histogram("seconds", "h", ["a"], buckets=EXPONENTIAL, registry=registry)
    with seconds.labels("x").time():
        seconds.labels("y").observe(1e6)
    seconds.remove("y")
    found = samples(seconds.collect())
    assert found["seconds_count{a=x}"] == 1
    assert not [name for name in found if "a=y" in name]
    seconds.labels("y").observe(2)
    assert scrape(registry)["seconds_sum{a=y}"] == 2


def test_observing_takes_the_shortcut(registry, compat):
    sizes = Histogram("sizes", "h", buckets=EXPONENTIAL, registry=registry)
    sizes.observe(1)
    with mock.patch.object(Histogram, "_any_observe", side_effect=AssertionError):
        for exponent in range(-20, 20):
            sizes.observe(3.0**exponent)
    assert scrape(registry)["sizes_count"] == 41


def test_what_was_observed_before_open_is_brought_along(folder, compat):
    done = python(f"""
        import shmstat
        sizes = shmstat.Histogram("sizes", "h", buckets=shmstat.EXPONENTIAL.schema(5))
        def observed():
            return shmstat.snapshot()["kinds"][0]["series"][0]["total"]
        for value in (-3, 0, 0.25, 0.25, 1000):
            sizes.observe(value)
        before = observed()
        shmstat.open("{folder}/shop")
        assert observed() == before
        sizes.observe(1)
        print(shmstat.generate_latest().decode())
    """)
    page = ours(done.stdout)
    assert (page["sizes_count"], page["sizes_sum"], done.stderr) == (6, 998.5, "")


def test_a_schema_that_prometheus_does_not_have_is_refused():
    with pytest.raises(ValueError, match="schema must be from -4 to 8, not 9"):
        EXPONENTIAL.schema(9)
    with pytest.raises(TypeError, match="schema must be an int, not float"):
        EXPONENTIAL.schema(1.5)
