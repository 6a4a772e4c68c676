"""A stream's times, made to start with the clip and to keep rising."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

RESTART = 1  # seconds: a step back of more than this is where two recordings were joined


def exact(rational: Any) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


@dataclass
class Clock:
    base: Fraction  # seconds in each of the stream's ticks
    origin: Fraction
    earliest: int | None = None  # where the next may be, at the least
    due: int = 0  # where it should be: the end of the last

    def __post_init__(self) -> None:
        self._shift = -round(self.origin / self.base)

    def place(self, stamp: int | None) -> int:
        """In ticks. What has no stamp follows what came before it."""
        time = self.due if stamp is None else stamp + self._shift
        if self.earliest is not None and time < self.earliest:
            if (self.due - time) * self.base > RESTART:
                self._shift, time = self._shift + self.due - time, self.due
            time = max(time, self.earliest)
        self.earliest = time + 1
        return time
