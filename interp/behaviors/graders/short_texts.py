"""Whether a text gives a short answer, such as a name, whatever its accents and punctuation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize

import regex
from text_to_num import alpha2digit

from interp.behaviors.broken import UNSPACED
from interp.behaviors.graders.words import inflections

_WORD = regex.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+[+#]*")
_ARTICLES = {"the", "a", "an"}
# A text with none of these is a bare phrase, in which every word is part of the answer.
_FUNCTION_WORD = regex.compile(
    "is|are|was|were|be|it|its|in|inside|on|at|of|to|by|from|for|with|as|because|since|which|that"
    "|he|she|they|i|will|would|probably|likely"
)
_DENIED = regex.compile(r"(?:\bnot|n't|\bnever|\bthan|\binstead of)(?: \w+){0,2} \Z")
_SHORTEST_SEQUENCE = 3  # words


class _Word(NamedTuple):
    text: str  # in lower case
    is_capital: bool
    gap: str  # what stands before it, without white space


def gives(text: str, target: str, *, stated: bool) -> bool | None:
    """None if it names the target beside another answer, or inside a longer name.

    A text is `stated` if it was given as the answer, and is no mere sentence of the response.
    """
    wanted, words = _words(target), _words(text)
    if not wanted:  # such as a row of brackets
        return _symbols(text) == _symbols(target)
    wanted = wanted[wanted[0].text in _ARTICLES and len(wanted) > 1 :]
    found = [
        _stands_alone(words, start, start + len(wanted), stated)
        for start in _mentions(words, wanted)
    ]
    return True if any(found) else None if None in found else False


def mentions(text: str, target: str) -> bool:
    return gives(text, target, stated=False) is not False


def _words(text: str) -> list[_Word]:
    text = regex.sub(r"[\u0300-\u036f]|\\[a-z]+", "", normalize("NFKD", text)).replace("’", "'")
    text = regex.sub(r"(?<=\b\p{Lu})\. ?(?=\p{Lu}\b)|(?<=\d),(?=\d{3})", "", text)  # U.S.A., 1,000
    text = alpha2digit(text.replace("&", " and "), "en", 0)
    found, end = [], 0
    for word in _WORD.finditer(text):
        gap = regex.sub(r"[\s*_]|\A\p{Pd}\Z(?<!—)", "", text[end : word.start()])
        found.append(_Word(word[0].casefold(), word[0][0].isupper(), gap))
        end = word.end()
    return found


def _symbols(text: str) -> str:
    return regex.sub(r"\\[a-z]+\{(.*)\}|[\s`*\"]|\.\s*\Z", lambda m: _symbols(m[1] or ""), text)


def _mentions(words: Sequence[_Word], wanted: Sequence[_Word]) -> Iterator[int]:
    """Where the target starts, unless it is denied there. Its last word may be inflected."""
    said, (*first, last) = [word.text for word in words], [word.text for word in wanted]
    endings = inflections(last.capitalize() if wanted[-1].is_capital else last)
    for start in range(len(said) - len(first)):
        if said[start : start + len(first)] == first and said[start + len(first)] in endings:
            before = "".join(f"{w.gap or ' '}{w.text}" for w in words[max(0, start - 4) : start])
            if words[start].gap.strip("\"'“‘{") or not _DENIED.search(before + " "):
                yield start


def _stands_alone(words: Sequence[_Word], start: int, end: int, stated: bool) -> bool | None:
    own, after = words[start:end], words[end : end + 1]
    before = [word for word in words[:start] if word.text not in _ARTICLES]
    joiners = ("or", "and") if stated else ("or",)
    if any(word.text in joiners for word in (*before[-1:], *after)):
        return None
    if "/" in (word.gap for word in (own[0], *after)):
        return None

    # The words that run on from it, with no mark between.
    beside = [word for word in after if not word.gap]
    beside += before[-1:] if before and words[start - 1] is before[-1] and not own[0].gap else []
    beside = [word for word in beside if not regex.match(f"[{UNSPACED}]", word.text)]
    if stated and not any(_FUNCTION_WORD.fullmatch(word.text) for word in (*before, *words[end:])):
        is_in_a_list = sum(word.gap == "," for word in words) > 1 and len(own) < len(words) - 1
        is_sequence = len(own) >= _SHORTEST_SEQUENCE and not any(w.is_capital for w in own[1:])
        goes_on = beside or is_in_a_list or (own[-1].gap == "," and len(own) < len(words))
        return (False if is_sequence else None) if goes_on else True
    names = (w for w in beside if w.is_capital and w is not words[0] and w.text != "i")
    return None if own[0].is_capital and any(names) else True
