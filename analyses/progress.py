"""How library code reports, since it prints nothing."""

from collections.abc import Callable


class Progress:
    """Silent. The command line passes one that draws bars."""

    def stage(self, name: str, total: int | None = None) -> Callable[[int], None]:
        """A stage begins; the function returned is told how many more items are done."""
        return lambda _done: None

    def note(self, text: str) -> None:
        """Something that the user should know, such as the name of a damaged file."""
