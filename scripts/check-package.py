"""Installs one package of dist/ in an empty folder, and has it do shmstat's main job.

Workers count and are killed, and the totals must be exact. Run it with a Python that suits it.
"""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

WORKERS, EACH = 4, 1000


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_command(folder: Path) -> None:
    [root] = folder.iterdir()
    assert "shmstat" in (root / "share/man/man1/shmstat-top.1").read_text()
    # The demo itself fails if a total is not what its workers were seen to do.
    print(run(root / "bin/shmstat", "demo", "--for", "3s"))


def check_python(folder: Path) -> None:
    os.environ.update(SHMSTAT_SEGMENT=str(folder / "segment"), PYTHONPATH=str(folder))
    sys.path.insert(0, str(folder))
    import shmstat

    assert folder in Path(shmstat.__file__).parents
    jobs = shmstat.Counter("jobs", "Jobs done.", ["queue"])
    if sys.platform == "win32":
        jobs.labels("mail").inc()
        assert b'jobs_total{queue="mail"} 1.0' in shmstat.generate_latest()
        return
    for _ in range(WORKERS):
        if (worker := os.fork()) == 0:
            with shmstat.activity("sending mail"):
                for _ in range(EACH):
                    jobs.labels("mail").inc()
                os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(worker, 0)
    total = f'jobs_total{{queue="mail"}} {WORKERS * EACH}'
    assert f"{total}.0\n" in shmstat.generate_latest().decode()
    command = [sys.executable, str(folder / "bin/shmstat")]
    assert f"{total}" in run(*command, "metrics", folder / "segment")
    assert run(*command, "ps", folder / "segment", "--exited").count("sending mail") == WORKERS


def main() -> None:
    [package] = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        if package.name.endswith("-musl.tar.gz"):
            with tarfile.open(package) as archive:
                archive.extractall(folder, filter="data")
            check_command(folder)
        else:
            run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, package)
            check_python(folder)
    print(package.name, "works")


if __name__ == "__main__":
    main()
