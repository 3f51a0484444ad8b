"""prometheus_client's own tests on shmstat's classes, and shmstat on its oldest version.

Both are fetched once, to lie beside the wheel's folder.
"""

import os
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

from support import BIN, run

NEWEST = metadata.version("prometheus_client")
[OLDEST] = re.findall(r"prometheus.client.*?>=([\d.]+)", "\n".join(metadata.requires("shmstat")))

# They test its file store, and its bindings to frameworks.
LEFT_OUT = ["multiprocess", "django", "aiohttp", "twisted"]
OWN_NAME = "repr() names the class that the object really has"
FAILURES = {
    "TestCounter.test_repr": OWN_NAME,
    "TestGauge.test_repr": OWN_NAME,
    "TestSummary.test_repr": OWN_NAME,
    "TestHistogram.test_repr": OWN_NAME,
    "TestInfo.test_repr": OWN_NAME,
    "TestGauge.test_time_block_decorator_with_label": "it patches a clock inside prometheus_client",
}
if sys.version_info < (3, 14):
    FAILURES["TestCollectorRegistry.test_restricted_registry_does_not_yield_while_locked"] = (
        "it asks the registry's private lock for `locked`, which a re-entrant one lacks"
    )
# A busy machine fails these on prometheus_client's own classes too.
RACES = {
    # It sleeps, and then expects another thread to have finished.
    "TestGauge.test_function_decorator_multithread",
    # In TLS 1.3 the refusal may come before the client has sent, and is then another exception.
    "TestWsgiTLS.test_mtls_untrusted_client_cert_raises",
}


def fetched(name, *arguments):
    """The folder that pip fills, given `arguments` and then the folder."""
    folder = Path(os.environ["SHMSTAT_TEST_WHEELS"]).parent / name
    if not folder.exists():
        shutil.rmtree(partial := folder.with_name(f"{name}.partial"), ignore_errors=True)
        run(BIN / "pip", *arguments, partial, "--no-deps", "--quiet")
        partial.rename(folder)
    return folder


def test_its_own_suite_passes_but_for_those_that_are_listed(tmp_path):
    wanted = [f"prometheus-client=={NEWEST}", "--no-binary", "prometheus-client"]
    [archive] = fetched(f"source-{NEWEST}", "download", *wanted, "--dest").iterdir()
    run("tar", "-xf", archive, "--strip-components=1", "--wildcards", "*/tests/*", cwd=tmp_path)
    (tmp_path / "conftest.py").write_text("""
import prometheus_client, shmstat
shmstat.install(compat="strict")
assert prometheus_client.Counter is shmstat.Counter
def pytest_sessionfinish(session):
    session.exitstatus = 0
""")
    ignored = [f"--ignore=tests/test_{name}.py" for name in LEFT_OUT]
    run(sys.executable, "-m", "pytest", "--junit-xml=results", "tests", *ignored, cwd=tmp_path)

    outcomes = {}
    for case in ElementTree.parse(tmp_path / "results").iter("testcase"):
        name = f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}"
        outcomes.setdefault(name, set()).update(part.tag for part in case)
    failed = {name for name, parts in outcomes.items() if parts & {"failure", "error"}}
    passed = [name for name, parts in outcomes.items() if not parts]
    assert failed - RACES == FAILURES.keys()
    assert len(passed) >= 0.95 * len(outcomes) > 300


def test_the_oldest_version_that_is_allowed_works(request):
    site = fetched(f"site-{OLDEST}", "install", f"prometheus-client=={OLDEST}", "--target")
    files = [f"test_{name}.py" for name in ("strict", "http", "install")]
    # They compare with what it lacks: NaN in a bucket, an answer to POST, and names with dots.
    left_out = ["own_buckets", "answers_only_get", "filter_finds"]
    if not request.config.getoption("--full"):
        left_out += ["flask", "django", "takes_only", "unset_gauge", "nan_reaches"]
    chosen = " and ".join(f"not {name}" for name in left_out)
    command = [sys.executable, "-m", "pytest", *files, "-k", chosen]
    assert " passed" in run(*command, cwd=Path(__file__).parent, PYTHONPATH=site).stdout
