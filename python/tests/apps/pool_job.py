from shmstat import Counter

JOBS = Counter("jobs", "h")


def count(amount):
    JOBS.inc(amount)
