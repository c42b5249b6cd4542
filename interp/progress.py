"""How library code reports on long work."""

import sys
from collections.abc import Callable

from tqdm import tqdm

_SECONDS_BEFORE_A_BAR = 1


class Progress:
    """Silent. The command line passes one that draws its own bars."""

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        """A stage begins; the function returned is told how many more items are done."""
        return lambda _done: None

    def more(self, items: int) -> None:
        """The stage has found more to do."""

    def tokens(self, done: int, expected: float | None) -> None:
        """The tokens that this stage has computed, and about how many it will in all."""

    def show(self, title: str, text: str) -> None:
        """A text for the user to check, with its line breaks."""

    def note(self, text: str) -> None:
        """Something that the user should know, such as the name of a damaged file."""


class Bar(Progress):
    """One line on stderr, which a notebook shows without any widget."""

    _bar: tqdm | None = None

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        if self._bar is not None:
            self._bar.close()
        self._name = name
        self._bar = tqdm(desc=name, total=total, delay=_SECONDS_BEFORE_A_BAR, miniters=0)
        return self._tick

    def _tick(self, done: int) -> None:
        assert self._bar is not None
        self._bar.update(done)
        if self._bar.n == self._bar.total:
            self._bar.close()

    def more(self, items: int) -> None:
        if self._bar is not None and self._bar.disable and items:  # it had seemed to be done
            self.stage(self._name, items)
        elif self._bar is not None:
            self._bar.total += items

    def tokens(self, done: int, expected: float | None) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"{done:,} tokens", refresh=False)
            self._bar.update(0)

    def note(self, text: str) -> None:
        tqdm.write("".join(filter(str.isprintable, text)), sys.stderr)


def default_progress() -> Progress:
    """A bar where someone is watching: in a terminal or a notebook."""
    return Bar() if "ipykernel" in sys.modules or sys.stderr.isatty() else Progress()
