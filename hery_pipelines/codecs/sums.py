"""Adds up a column, to recognise a row of totals."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from hery_pipelines.codecs.select import select_codec
from hery_pipelines.codecs.types.numeric import as_decimal


class RunningSum:
    """Adds up a column of parsed numbers, to tell whether another number is their total."""

    def __init__(self) -> None:
        self._sum, self._count = Decimal(), 0

    def add(self, values: Iterable[Any]) -> None:
        numbers = [number for value in values if (number := as_decimal(value)) is not None]
        self._sum, self._count = sum(numbers, self._sum), self._count + len(numbers)

    def equals(self, value: Any) -> bool:
        if not (total := as_decimal(value)) or not self._sum:
            return False
        # A CSV file has each number as it was shown, and so rounded by up to half of its last place.
        places = -int(total.as_tuple().exponent)
        slack = Decimal("0.5").scaleb(-places) * (self._count + 1) if places > 1 else 0
        return abs(total - self._sum) <= max(min(slack, abs(total) / 200), abs(total).scaleb(-12))


ANY_NUMBER = select_codec(Decimal, None)
"""The codec by which a column with no type of its own is added up."""
