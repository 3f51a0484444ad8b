"""What a histogram takes for `buckets` to have exponential ones."""

from dataclasses import dataclass

from . import _checks


@dataclass(frozen=True)
class Exponential:
    """Buckets that need no choosing. By default each percentile is within 5% of the true one."""

    _schema: int

    def schema(self, schema: int) -> "Exponential":
        """Cuts each power of two into 2**schema buckets. It is from -4 to 8, and 3 by default."""
        return Exponential(_checks.whole("schema", schema, -4, 8))

    def __repr__(self) -> str:
        return f"shmstat.EXPONENTIAL.schema({self._schema})"


EXPONENTIAL = Exponential(3)
