"""What `shmstat run` does before a program starts."""

import shmstat

shmstat.install()
shmstat.instrument()
