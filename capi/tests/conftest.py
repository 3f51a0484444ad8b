import os
import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def folder():
    """In memory, and open to a server that drops its privileges."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="shmstat-test-") as path:
        os.chmod(path, 0o1777)
        yield Path(path)


@pytest.fixture
def needs():
    def check(*programs):
        for missing in (name for name in programs if not shutil.which(name)):
            assert os.environ.get("CI") != "true", f"CI must install {missing}"
            pytest.skip(f"{missing} is not on PATH")

    return check
