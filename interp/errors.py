"""The one exception for a user's mistake; the command line prints it as a single line."""

from collections.abc import Iterable
from difflib import get_close_matches


class ForelensError(ValueError):
    """Input that forelens cannot use. The message names the cause."""


def unknown(what: str, name: str, known: Iterable[str]) -> ForelensError:
    """The error for a misspelt name, with the nearest right one."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return ForelensError(f"Unknown {what} {name!r}. {hint}")
