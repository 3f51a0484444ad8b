"""The shmstat command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's handler only leaves a note for Python code, and none runs until the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(sys.argv))


if __name__ == "__main__":
    main()
