"""Instruments each Python that starts under `shmstat run`."""

import os
import sys


def _import_the_hidden_one():
    """Imports the sitecustomize that Python would have found without this one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # The import that is running this file fails unless it finds a module there.
        sys.modules.setdefault(__name__, this)


def _instrument():
    try:
        import shmstat

        shmstat.install(compat=os.environ.get("SHMSTAT_COMPAT") or "strict")
        shmstat.instrument()
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        if sys.stderr:
            sys.stderr.write(f"shmstat: {sys.executable} is not instrumented: {cause}\n")


# The other comes first, because it may be what puts the package on the path.
try:
    _import_the_hidden_one()
finally:
    _instrument()
