"""prometheus_client's multiprocess recipe, with two live workers and a dead one."""

import json
import os

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Summary,
    generate_latest,
    multiprocess,
)

COMBINATIONS = ["all", "min", "max", "sum", "mostrecent"]
MODES = COMBINATIONS + ["live" + mode for mode in COMBINATIONS]

counter, summary = Counter("counter", "h", ["a"]), Summary("summary", "h")
histogram = Histogram("histogram", "h", ["a"], registry=None)
gauges = [Gauge(mode, "h", ["a"], multiprocess_mode=mode) for mode in MODES]
lows = [Gauge("low_" + mode, "h", ["a"], multiprocess_mode=mode) for mode in ("min", "livemin")]

stay, leave = os.pipe()
pids = {}
for name, value in [("first", 3), ("second", 2), ("dead", 9)]:
    wait, done = os.pipe()
    pids[name] = os.fork()
    if pids[name] == 0:
        os.close(leave)
        counter.labels("x").inc(value)
        summary.observe(value)
        histogram.labels("x").observe(value)
        for gauge in gauges:
            gauge.labels("x").set(value)
        for gauge in lows:
            gauge.labels("x").set(-value)
        os.write(done, b"+")
        if name != "dead":
            os.read(stay, 1)
        os._exit(0)
    os.close(done)
    os.read(wait, 1)

os.waitpid(pids["dead"], 0)
multiprocess.mark_process_dead(pids["dead"])

registry = CollectorRegistry()
multiprocess.MultiProcessCollector(registry)
print(json.dumps([generate_latest(registry).decode(), pids]))

os.close(leave)
os.wait()
os.wait()
