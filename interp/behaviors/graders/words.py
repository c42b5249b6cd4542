"""Whether an answer holds a word, whole or plainly inflected."""

from functools import lru_cache
from typing import Annotated, Literal, Self

import regex
from pydantic import Field, StringConstraints, model_validator

from interp.behaviors.graders.rule import RuleGrader
from interp.behaviors.types import Grade, Prompt

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Words = Annotated[tuple[Word, ...], Field(max_length=1000)]
_THOUSANDS = len(",000")  # how much must follow "60" to show that it is not "60,000"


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
def _finder(words: tuple[str, ...], against: tuple[str, ...]) -> tuple[regex.Pattern, int]:
    """A pattern whose group `one` or `zero` names the grade, and its longest match."""
    groups = {form: "one" for word in words for form in inflections(word)}
    groups |= {form: "zero" for word in against for form in inflections(word)}
    groups |= {word.lower(): "one" for word in words}  # a listed word beats another's inflection
    forms = sorted(groups, key=len, reverse=True)  # so that "no doubt" beats "no"
    choices = "|".join(f"(?P<{groups[form]}>{_spelling(form)})" for form in forms)
    return regex.compile(rf"(?i)(?<![^\W_])(?:{choices})(?![^\W_])"), len(forms[0])


def _spelling(form: str) -> str:
    letters = regex.escape(form, literal_spaces=True).replace(" ", r"\s")
    letters = regex.sub("['’]", "['’]", letters)
    return rf"(?<!\d[.,]){letters}(?!,\d{{3}})" if form.isdigit() else letters


class WordsGrader(RuleGrader):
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

    def _finder(self, prompt: Prompt) -> tuple[regex.Pattern, int]:
        return _finder((prompt.fields[self.column],) if self.column else self.words, self.against)

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        if match := self._finder(prompt)[0].search(answer):
            return int(match.lastgroup == "one")
        return None if self.against else 0

    def is_final(self, prompt: Prompt, answer_so_far: str) -> bool:
        pattern, longest = self._finder(prompt)
        match = pattern.search(answer_so_far)
        if match is None:
            return False
        if self.against:  # a longer phrase from the other list may still be under way
            return len(answer_so_far) >= match.start() + longest + _THOUSANDS
        return len(answer_so_far) >= match.end() + (_THOUSANDS if match[0].isdigit() else 1)
