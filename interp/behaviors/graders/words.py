"""Whether an answer holds a word, whole or plainly inflected."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Literal, Self
from unicodedata import normalize

import regex
from pydantic import Field, StringConstraints, model_validator

from interp.behaviors.broken import UNSPACED
from interp.behaviors.cells import Row
from interp.behaviors.graders.base import BaseGrader, Stated
from interp.behaviors.questions import Columns
from interp.behaviors.types import ForcedAnswer, Grade
from interp.text.prompt import Prompt, Scaffold

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Words = Annotated[tuple[Word, ...], Field(max_length=1000)]

_SPACED = rf"[^\W_{UNSPACED}]"  # a letter or digit of a script that spaces its words
# "a" and "I" are words before another word, except that a capital A inside a sentence is a letter.
_STARTS_A_PHRASE = (
    r"(?:(?<=(?-i:[a-z,]\h[*_]{0,2}A))|(?!\h(?!(?:because|since|is|and|or)\W)[*_\"“]{0,2}[\w$£€]))"
)
_UNDECIDED = regex.compile(r"""[.,/]?\d*|['’-]|\h[*_"“]{0,2}""")  # "60" may become "60,000"


def inflections(word: str) -> set[str]:
    """The word with its regular plural, past and -ing forms, in lower case."""
    base = word.lower()
    if not regex.search(r"[a-z]{3}$", base):  # "no" must not find "noes", nor "be" "bed"
        return {base}
    if base.endswith("e"):
        return {base, base + "s", base + "d", base[:-1] + "ing", base + "ing"}
    if regex.search(r"[^aeiou]y$", base):
        return {base, base[:-1] + "ies", base[:-1] + "ied", base + "ing"}
    doubles = regex.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", base)  # "hat" is not "hated"
    stem = base + base[-1] if doubles else base
    forms = {base, base + "s", stem + "ed", stem + "ing"}
    if base.endswith(("s", "x", "z", "ch", "sh", "o")):
        forms.add(base + "es")
    if word.islower() and regex.search(r"[a-z]{3}[^aeiousw]s$", base):  # "clouds", not "Paris"
        forms.add(base[:-1])
    return forms


@lru_cache(maxsize=1024)
def finder(words: tuple[str, ...], against: tuple[str, ...]) -> tuple[regex.Pattern, int]:
    """A pattern whose group `one` or `zero` names the grade, and its longest match."""
    # Models write an accented letter as one character, where a file may hold two.
    words, against = (tuple(normalize("NFC", word) for word in some) for some in (words, against))
    groups = {form: "one" for word in words for form in inflections(word)}
    groups |= {form: "zero" for word in against for form in inflections(word)}
    groups |= {word.lower(): "one" for word in words}  # a listed word beats another's inflection
    forms = sorted(groups, key=len, reverse=True)  # so that "no doubt" beats "no"
    choices = "|".join(f"(?P<{groups[form]}>{_whole(form)})" for form in forms)
    return regex.compile(f"(?i){choices}"), len(forms[0])


def _whole(form: str) -> str:
    """A pattern for the word where it is no part of a longer word or number."""
    letters = regex.escape(form, literal_spaces=True).replace(" ", r"\s")
    letters = regex.sub("['’]", "['’]", letters)
    before = after = ""
    if regex.match(_SPACED, form) or not form[0].isalnum():
        before = f"(?<!{_SPACED})"
    if regex.match(_SPACED, form[-1]) or not form[-1].isalnum():
        after = f"(?!{_SPACED})"
    if form[0].isdigit():
        before += r"(?<!\d[.,]|(?<![\w.])[-−.]|\d/)"
    if form[-1].isdigit():
        after += r"(?!\.0*[1-9]|,\d{3}|/\d)"
    if regex.fullmatch("[a-z]", form):
        before += r"(?<!\w['’]|\b\w\.)"  # "I'd", "i.e."
        after += r"(?!['’]\w|\.\w|-[a-z])" + (_STARTS_A_PHRASE if form in "ai" else "")
    return before + letters + after


class WordsGrader(BaseGrader):
    """1 if the answer holds one of `words`, else 0.

    With `against`, the list that is heard from first decides, and neither is ungradable.
    """

    kind: Literal["words"] = "words"
    words: Words = ()
    column: str | None = None  # where the prompt file gives each prompt a word of its own
    against: Words = ()

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if bool(self.words) == bool(self.column):
            raise ValueError("give either `words` or `column`")
        if both := {word.lower() for word in self.words} & {word.lower() for word in self.against}:
            raise ValueError(f"{min(both)!r} is in both `words` and `against`")
        return self

    def fields(self, row: Row) -> dict[str, str]:
        return {self.column: row.required(self.column)} if self.column else {}

    def columns(self, usual: Columns) -> Columns:
        return replace(usual, target=(self.column,) if self.column else ())

    def _words(self, prompt: Prompt) -> tuple[str, ...]:
        return (prompt.fields[self.column],) if self.column else self.words

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        if match := finder(self._words(prompt), self.against)[0].search(answer):
            return int(match.lastgroup == "one")
        return None if self.against else 0

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        return bool(finder(self._words(prompt), self.against)[0].search(sentences_so_far))

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        return self.grade_one(prompt, passage) if self.is_stated(prompt, passage) else None

    def is_final(self, prompt: Prompt, answer_so_far: str) -> bool:
        pattern, longest = finder(self._words(prompt), self.against)
        match = pattern.search(answer_so_far)
        if match is None:
            return False
        rest = answer_so_far[match.end() :]
        if self.against and len(answer_so_far) < match.start() + longest + len(",000"):
            return False  # a longer phrase from the other list may still be under way
        if match[0][-1].isdigit() or len(match[0]) == 1:
            return not _UNDECIDED.fullmatch(rest)
        return bool(rest)

    def scaffold_grades(self, prompt: Prompt, scaffold: Scaffold) -> tuple[Grade, Grade]:
        if not self.column:
            return super().scaffold_grades(prompt, scaffold)
        first, second = self.grade([prompt] * 2, scaffold.words)
        return first, second

    def forced_answer(self, prompt: Prompt, scaffold: Scaffold | None) -> ForcedAnswer | None:
        if scaffold and not self.column:
            one, zero = scaffold.words[:: 1 if self.scaffold_grades(prompt, scaffold)[0] else -1]
            return ForcedAnswer.of(scaffold.lead_in.lstrip(), [one], [zero])
        return ForcedAnswer.of("", self._words(prompt), self.against) if self.against else None
