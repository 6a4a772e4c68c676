"""Standard error: lines, and a bar that appears on a terminal once work has taken a moment."""

import sys
import time
from contextlib import suppress
from typing import Any

from bsq_runtime.errors import one_line


def say(text: object) -> None:
    with suppress(OSError):  # the terminal has hung up
        print(one_line(text), file=sys.stderr)


class Bar:
    def __init__(self, unit: str, quiet: bool = False) -> None:
        self.unit, self.began = unit, time.monotonic()
        self.visible = sys.stderr.isatty() and not quiet
        self.done = self.total = 0
        self._bar: Any = None

    def show(self, done: int, total: int) -> None:
        self.done, self.total = done, total
        if (
            self._bar is None
            and self.visible
            and done < total
            and time.monotonic() - self.began > 0.5
        ):
            from tqdm import tqdm  # late: short jobs would spend a tenth of their time importing it

            self._bar = tqdm(total=total, initial=done, unit=self.unit, leave=False)
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)

    def show_frames(self, done: int, total: int) -> None:
        """Of one long clip among the files that the bar counts."""
        self.show(self.done, self.total)
        if self._bar is not None:
            self._bar.set_postfix_str(f"frame {done:,} of {total:,}" * (done < total))

    def say(self, text: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        say(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
