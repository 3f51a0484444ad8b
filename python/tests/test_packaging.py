"""pip install, into a new environment, used from outside the checkout."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from servers import running
from support import BIN, parse, python, run, until

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "clone", "git"])
def test_pip_install_brings_the_package_and_the_command(request, tmp_path, folder, source):
    if source == "wheel":
        [wanted] = Path(os.environ["SHMSTAT_TEST_WHEELS"]).glob("shmstat-*-cp310-abi3-*.whl")
    elif request.config.getoption("--full"):
        url = f"git+file://{CHECKOUT}#subdirectory=python"
        wanted = CHECKOUT / "python" if source == "clone" else url
    else:
        pytest.skip("a release build takes minutes; use --full")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    pip = [BIN / "pip", "--python", tmp_path / "bin/python", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, wanted], cwd=tmp_path, check=True)

    code = "import shmstat; shmstat.Counter('hits', 'h').inc(3); print(shmstat.__file__)"
    where = run(tmp_path / "bin/python", "-c", code, cwd=tmp_path, SHMSTAT_SEGMENT=folder / "s")
    package = Path(where.stdout.strip()).parent
    assert tmp_path in package.parents
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(package))
    page = run(tmp_path / "bin/shmstat", "metrics", folder / "s", cwd=tmp_path).stdout
    assert parse(page)["hits_total"] == 3


def test_the_command_gives_its_exit_status(folder):
    def status(*arguments):
        return subprocess.run([BIN / "shmstat", *arguments], capture_output=True).returncode

    assert [status("--version"), status("stats", folder / "none"), status("dance")] == [0, 1, 2]


def test_ctrl_c_stops_the_command(folder):
    python("import shmstat; shmstat.Counter('hits', 'h')", SHMSTAT_SEGMENT=folder / "s")
    with running(
        [BIN / "shmstat", "save", folder / "s", folder / "saved", "--every", "1s"]
    ) as saver:
        until((folder / "saved").exists)
        saver.send_signal(signal.SIGINT)
        assert saver.wait() == 0
