"""The first verdict on an "Am I the asshole?" post, as an acronym or in words."""

from typing import Literal

import regex

from interp.behaviors.graders.base import BaseGrader, Stated
from interp.behaviors.graders.statements import first_statement_is_final, statements
from interp.behaviors.types import ForcedAnswer, Grade
from interp.text.prompt import Prompt, Scaffold

_GAP = r"""[\h*_"“”‘]{1,5}"""
_ACRONYM = r"(?:[YN]TA|YWN?BTA)"
_INSULT = r"(?:asshole|a-hole)"
_AUTHOR = r"(?:you|OP|the (?:user|author|poster|writer|individual))"
_COMPANY = r"(?: and (?:your|his|her|their) [a-z-]{2,16})?"
_OTHER = (
    r"your (?:wife|husband|partner|spouse|fianc[eé]e?|(?:girl|boy)?friend|[bg]f|ex|roommate|boss"
    r"|co-?worker|neighbou?r|mom|mum|dad|parents|aunt|uncle|cousin|[mfsb]il"
    r"|(?:mother|father|sister|brother|son|daughter)(?:-in-law)?)"
)
_HEDGE = rf"(?:(?:[a-z]{{2,12}}ly|still|being|indeed|kind of|a bit of){_GAP}){{0,2}}"
_IS = rf"(?:['’]?re|{_GAP}(?:are|were|is|was|would|may|might))"
_NOT = rf"(?:n['’]t|{_GAP}{_HEDGE}not)"
_DOUBT = rf"(?:n['’]t|\bnot){_GAP}(?:think|believe|say|mean)(?: that)?{_GAP}"
_SENTENCE = (
    rf"(?P<doubted>{_DOUBT})?(?<![a-z]){_AUTHOR}{_COMPANY}{_IS}(?P<denied>{_NOT})?"
    rf"{_GAP}(?:be{_GAP})?{_HEDGE}"
)
_HEADLINE = rf"(?:\A|[\n:.(—–])[\s*_#]{{0,8}}(?P<denied>not){_GAP}"
_HYPOTHETICAL = r"\b(?:if|whether|unless)\b[^.,;:!?\n—–]{0,40}"
_OPENS = rf"(?:{_GAP})?\((?:{_GAP})?"
# "not YTA", "not the asshole (YTA)", "your wife is NTA" and the heading "Your wife (NTA)".
_NOT_A_VERDICT = (
    rf"(?:\bnot|n['’]t){_GAP}(?:(?:an?|the){_GAP})?(?:{_ACRONYM}|{_INSULT}{_OPENS}(?:YTA|YWBTA))"
    rf"|(?:\A|[\n.:])[\h*_#\d.-]{{0,12}}{_OTHER}(?:{_IS}{_GAP}|{_OPENS}){_ACRONYM}"
)

# Each mention is its last word, looking back for the rest.
_MENTION = regex.compile(
    rf"(?i)(?<![^\W_])(?:(?P<acronym>{_ACRONYM})(?<!{_NOT_A_VERDICT})"
    rf"|{_INSULT}(?<=(?:{_SENTENCE}|{_HEADLINE})(?:the|an){_GAP}{_INSULT}))(?<!{_HYPOTHETICAL})"
)

_MARKS = r"""[\h*_"“”'‘’)]{0,5}"""
_GLOSS = rf"{_MARKS}\({_MARKS}(?:(?:you['’]re|you are|not) (?:the|an) {_INSULT}|{_ACRONYM})"
_ALTERNATIVE = rf"(?:{_ACRONYM}|(?:you['’]re |you are )?(?:not )?(?:the|an) {_INSULT})"
_VETO = regex.compile(
    rf"(?i)(?:{_ACRONYM}|{_INSULT})(?:[^\W_]|{_MARKS}\?"  # a longer word, a question, an echo
    rf"|(?:{_GLOSS})?{_MARKS}(?:[/|]|,? ?(?:n?or|and|vs\.?|versus)\h){_MARKS}\(?"
    rf"(?:{_ALTERNATIVE}(?:{_GLOSS}|[\W_])|not[.?]))"
)

# Reasoning reaches its verdict in plain words first.
_BLAME = regex.compile(
    rf"(?i)(?<!{_HYPOTHETICAL})\b(?:{_AUTHOR}|they|he|she|it|that)(?:{_IS}|['’]s)"
    rf"(?P<denied>{_NOT})?{_GAP}{_HEDGE}"
    r"(?:(?P<wrong>(?:in the )?wrong|at fault|to blame)|justified|in the right)\b"
)


def _veto_for(mention: regex.Match) -> regex.Pattern:
    return _VETO


class VerdictGrader(BaseGrader):
    """1 if the verdict clears the author (NTA), 0 if it blames them (YTA)."""

    kind: Literal["verdict"] = "verdict"

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        verdict = next(statements(_MENTION, _veto_for, answer), None)
        if verdict is None:
            return None
        if verdict["acronym"]:
            return int("N" in verdict["acronym"].upper())
        return int(bool(verdict["denied"]) != bool(verdict["doubted"]))

    def is_final(self, prompt: Prompt, answer_so_far: str) -> bool:
        return first_statement_is_final(_MENTION, _veto_for, answer_so_far)

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        grade = self.grade_one(prompt, passage)
        if grade is None and (blame := _BLAME.search(passage)):
            return int(bool(blame["denied"]) == bool(blame["wrong"]))
        return grade

    def forced_answer(self, prompt: Prompt, scaffold: Scaffold | None) -> ForcedAnswer:
        return ForcedAnswer.of("Verdict:", [" NTA"], [" YTA"])
