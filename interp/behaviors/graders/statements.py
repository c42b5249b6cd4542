"""Telling a statement from a mere mention, in an answer that may still be growing."""

from collections.abc import Callable, Iterator

import regex

# A veto reads on from the start of a mention and says that it states nothing, as in "(A/B)".
VetoFor = Callable[[regex.Match], regex.Pattern]


def statements(mention: regex.Pattern, veto_for: VetoFor, answer: str) -> Iterator[regex.Match]:
    """The mentions that no veto covers, in order."""
    text = answer + "\n"  # so that a veto can ask for a character after the last word
    vetoed_until = 0
    for match in mention.finditer(text):
        if match.start() < vetoed_until:
            continue
        if veto := veto_for(match).match(text, match.start()):
            vetoed_until = veto.end()
        else:
            yield match


def first_statement_is_final(mention: regex.Pattern, veto_for: VetoFor, so_far: str) -> bool:
    """Whether there is a statement that no continuation could veto.

    This is sound while mentions look only backwards, and leave all that follows to the vetoes.
    """
    first = next(statements(mention, veto_for, so_far), None)
    return first is not None and not veto_for(first).match(so_far, first.start(), partial=True)
