"""shmstat's plugin for pytest: the option --shmstat, and the fixture shmstat_segment.

pytest loads this in every run, so it lies outside the package and imports that only when asked.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest


def _is_supported() -> bool:
    from shmstat._platform import IS_SUPPORTED

    return IS_SUPPORTED


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("shmstat").addoption(
        "--shmstat",
        action="store_true",
        help="make prometheus_client's metrics shmstat's, and undo what each test records",
    )


# Before any conftest, and before plugins that import the application, as pytest-django does.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.shmstat and _is_supported():
        import shmstat

        shmstat.install(compat="strict")
        # A segment that the environment names may be a real server's, and is every xdist worker's.
        os.environ.pop("SHMSTAT_SEGMENT", None)
        shmstat._segment.stay_private()


@pytest.fixture(autouse=True)
def _shmstat_isolation(request: pytest.FixtureRequest) -> Iterator[None]:
    """It follows the fixtures of wider scope, so what those declare and record stays."""
    if not (request.config.getoption("shmstat") and _is_supported()):
        yield
        return
    from shmstat import _isolation

    with _isolation.restoring_registry(), _isolation.isolated(None):
        yield


@pytest.fixture
def shmstat_segment() -> Iterator[Path]:
    """The path of an empty segment, which this test and the processes that it starts record to."""
    if not _is_supported():
        pytest.skip("there are no segments on this platform")
    from shmstat import _isolation, _native

    with (
        tempfile.TemporaryDirectory(
            dir=_native.SEGMENT_DIRECTORY, prefix="shmstat-test-"
        ) as folder,
        _isolation.isolated(f"{folder}/segment"),
    ):
        yield Path(folder, "segment")
