"""Where a sentence ends, decided from the text so far and nothing after it.

A line break or closing punctuation ends a sentence that holds a letter or digit, but not inside an
open quotation or bracket. A boundary cannot wait for the next token, so a full stop that may be a
decimal point, or part of an abbreviation or a file's name, is judged by what came before it.
"""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from interp.arguments import checked
from interp.text.calls import ends_inside_a_call
from interp.text.file_names import ends_inside_a_name, names_in
from interp.text.full_stops import LOOK_BACK, ends_after_digit_or_letter

_CLOSERS = "\"'”’)]*_」』）"
_ABBREVIATION = re.compile(
    r"(?<![\w'’])(?:mr|mrs|ms|dr|prof|sr|jr|st|vs|etc|approx|fig|eq|cf|inc|ltd)\.$", re.IGNORECASE
)
# An apostrophe before a lone letter makes it part of a word: "didn't." is an ending.
_DIGIT_OR_LETTER = re.compile(r"(?:\d|(?<![\w'’])[A-Za-z])\.$", re.IGNORECASE)
_CALL_HEADER = 20  # characters of one that may lie in the sentence before
_WORD = re.compile(r"[^\W_]")
# German closes a quotation with the mark that opens one in English.
_GERMAN_QUOTATION = re.compile(r'„[^“”"]*[“”"]|(?<=[.!?a-zäöüß])“')


def has_words(text: str) -> bool:
    return bool(_WORD.search(text))


def _is_open(sentence: str) -> bool:
    # Only a quote mark that starts a word opens: 6" is inches, and a quotation may have begun
    # on an earlier line.
    quoted = sentence.count('"') % 2 and re.search(r'(?:^|[\s(*:])"[^"]*$', sentence)
    return bool(quoted) or any(sentence.rfind(a) > sentence.rfind(b) for a, b in ("()", "“”"))


def _is_open_in_any_language(sentence: str) -> bool:
    rest = _GERMAN_QUOTATION.sub("", sentence)
    return "„" in rest or _is_open(rest)


def _in_displayed_formula(sentence: str) -> bool:
    return sentence.rfind("\\[") > sentence.rfind("\\]") or sentence.count("$$") % 2 == 1


@dataclass(frozen=True)
class SentenceRule:
    stops: str
    closers: str  # these may follow a stop
    is_open: Callable[[str], bool]
    reads_mathematics: bool
    keeps_names_and_calls: bool = False

    def must_go_on(self, text: str, start: int, names: Set[str]) -> bool:
        """Whether no sentence may end here, however long it is. `names` are the prompt's."""
        return self.keeps_names_and_calls and (
            ends_inside_a_call(text[max(0, start - _CALL_HEADER) :])
            or ends_inside_a_name(text, names)
        )

    def ends(self, text: str, start: int, last_piece: str) -> bool:
        """Whether the sentence that begins at `start` is complete with the token `last_piece`."""
        sentence = text[start:]
        if "\n" in last_piece:
            in_formula = self.reads_mathematics and _in_displayed_formula(sentence)
            return has_words(sentence) and not in_formula
        bare, tail = sentence.rstrip(self.closers), max(0, len(sentence) - 8)
        if not bare or bare[-1] not in self.stops or not has_words(bare):
            return False
        if _ABBREVIATION.search(sentence, tail) or self.is_open(sentence):
            return False
        if _DIGIT_OR_LETTER.search(sentence, tail):
            return self.reads_mathematics and ends_after_digit_or_letter(text, start)
        return True


# A run keeps the number of its rule, so a rule is never changed: a better one is added.
SENTENCE_RULES = {
    1: SentenceRule(".!?…。！？", _CLOSERS, _is_open, reads_mathematics=False),
    2: SentenceRule(
        ".!?…。！？।॥؟۔։።။។", _CLOSERS + "“‘«»", _is_open_in_any_language, reads_mathematics=True
    ),
}
SENTENCE_RULES[3] = replace(SENTENCE_RULES[2], keeps_names_and_calls=True)
NEWEST_RULE = max(SENTENCE_RULES)


@checked
def split_sentences(text: str, rule: int = NEWEST_RULE) -> list[str]:
    """Cut `text` into sentences that rejoin to it exactly."""
    chosen = SENTENCE_RULES[rule]
    # The places where a tokenizer could cut: after a line break, or a run of closing punctuation.
    # After a Chinese stop, a mark that closes in German opens the next sentence.
    marks = re.escape(chosen.stops + chosen.closers)
    candidates = re.finditer(rf"\n|(?:(?!(?<=[。！？])[“‘])[{marks}])+", text)
    pieces: list[str] = []
    start, names = 0, names_in(text)
    for candidate in candidates:
        first = max(0, start - LOOK_BACK)
        so_far = text[first : candidate.end()], start - first
        if chosen.ends(*so_far, candidate.group()) and not chosen.must_go_on(*so_far, names):
            pieces.append(text[start : candidate.end()])
            start = candidate.end()
    rest = text[start:]
    if pieces and not rest.strip():
        pieces[-1] += rest
    elif rest:
        pieces.append(rest)
    return pieces
