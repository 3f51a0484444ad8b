"""Whether shmstat runs here. It imports nothing of the package, so that any module can ask."""

import sys

IS_SUPPORTED = (
    sys.platform.startswith(("linux", "darwin", "freebsd"))
    and sys.maxsize > 2**32
    and sys.byteorder == "little"
)
NEEDS = "shmstat runs only on 64-bit Linux, macOS and FreeBSD"
