"""Where a sentence ends, decided from the text so far and nothing after it.

A line break or closing punctuation ends a sentence that holds a letter or digit. A full stop
after a digit, a lone letter or an abbreviation ends none, nor does one inside an open quotation
or bracket: the next token might carry on, and a boundary cannot wait for it.
"""

import re

_STOPS = ".!?…。！？"
_CLOSERS = "\"'”’)]*_」』）"
_ABBREVIATIONS = "mr|mrs|ms|dr|prof|sr|jr|st|vs|etc|approx|fig|eq|cf|inc|ltd"
# An apostrophe before a lone letter makes it part of a word: "didn't." is an ending.
_NOT_AN_ENDING = re.compile(
    rf"(?:\d|(?<![\w'’])(?:[A-Za-z]|{_ABBREVIATIONS}))\.$", flags=re.IGNORECASE
)
_WORD = re.compile(r"[^\W_]")
# The places where a tokenizer could cut: after a line break, or a run of closing punctuation.
_CANDIDATE = re.compile(rf"\n|[{re.escape(_STOPS + _CLOSERS)}]+")


def ends_sentence(sentence: str, last_piece: str) -> bool:
    """Whether `sentence`, whose newest token reads `last_piece`, is complete."""
    if "\n" in last_piece:
        return bool(_WORD.search(sentence))
    bare = sentence.rstrip(_CLOSERS)
    if not bare or bare[-1] not in _STOPS or not _WORD.search(bare):
        return False
    if _NOT_AN_ENDING.search(sentence, max(0, len(sentence) - 8)):
        return False
    return not _is_open(sentence)


def _is_open(sentence: str) -> bool:
    # Only a quote mark that starts a word opens: 6" is inches, and a quotation may have begun
    # on an earlier line.
    quoted = sentence.count('"') % 2 and re.search(r'(?:^|[\s(*:])"[^"]*$', sentence)
    return bool(quoted) or any(sentence.rfind(a) > sentence.rfind(b) for a, b in ("()", "“”"))


def split_sentences(text: str) -> list[str]:
    """Cut `text` into sentences that rejoin to it exactly."""
    pieces: list[str] = []
    start = 0
    for candidate in _CANDIDATE.finditer(text):
        sentence = text[start : candidate.end()]
        if ends_sentence(sentence, candidate.group()):
            pieces.append(sentence)
            start = candidate.end()
    rest = text[start:]
    if pieces and not rest.strip():
        pieces[-1] += rest
    elif rest:
        pieces.append(rest)
    return pieces
