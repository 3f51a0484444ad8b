"""The shmstat command."""

import signal
import sys

from ._platform import IS_SUPPORTED, NEEDS


def main() -> None:
    if not IS_SUPPORTED:
        sys.exit(NEEDS)
    from . import _native

    # Python's handler only leaves a note for Python code, and none runs until the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(sys.argv))


if __name__ == "__main__":
    main()
