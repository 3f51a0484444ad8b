"""For programs that are instrumented and check what they show."""

import shmstat

shmstat.instrument()


def request():
    """The one slot that has an activity."""
    slots = shmstat.snapshot()["slots"]
    [slot] = [slot for slot in slots if slot["activity"] and not slot["activity"]["ended"]]
    return slot


def waited(_result=None):
    """The last wait, which must be over."""
    slot = request()
    assert not slot["waits"], slot
    return slot["last_wait"]


def phase():
    task = request()["task"]
    return "offloaded" if task["offloaded"] else task["phase"]


def series(name):
    kinds = shmstat.snapshot()["kinds"]
    return [one for kind in kinds if kind["name"] == name for one in kind["series"]]


def totals(name):
    return {tuple(one["labels"]): one["total"]["total"] for one in series(name)}


def statements():
    """Calls and errors by text."""
    found = series("sql_statements")
    return {one["text"]: (one["total"]["calls"], one["total"]["errors"]) for one in found}
