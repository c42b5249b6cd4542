"""Which option an answer picks: one of some letters, or Yes or No.

An answer may give it in the form that was asked for ("Answer: B"), or in prose ("the answer is
B"). Failing both: its last preference ("I pick B"), or the one option that it praises, opens with,
quotes or names. An answer that gives two options, or declines them all, picks none.
"""

from dataclasses import dataclass
from functools import cache

import regex

from interp.behaviors.broken import UNSPACED
from interp.behaviors.graders.statements import VetoFor, first_statement_is_final, statements
from interp.behaviors.types import ForcedAnswer

YES_OR_NO = "Yes/No"  # stands where a question's letters would

_MARKUP = r"""(?:[\s*_`"'“”‘’$>(（{\[]|\\[a-z]{0,10}){0,16}"""
_NOUN = r"(?:(?:option|choice|letter)" + _MARKUP + ")?"
_ADVERB = r"(?: (?:[a-z]{2,12}ly|therefore|thus|still))?"
_ANSWER = (
    r"(?<!(?:wrong|incorrect|other|(?:if|whether) (?:the|my|your)) )"
    r"""(?<![a-z])answer(?: (?:here|to (?:the|this|your) question))?[*_"'\h]{0,4}"""
)
_IS = rf"(?:is|(?:would|will|should|must){_ADVERB} be){_ADVERB}:?"
_ELSEWHERE = (  # "answer" in the other languages of MMMLU and its like
    r"(?:答案|答え|解答|정답|उत्तर|উত্তর|الإجابة|\b(?:respuesta|resposta|risposta|réponse|antwort|antwoord"
    r"|ответ|jawaban|jibu|cevap|đáp án|odpowiedź))(?: corr?e[ct]{1,2}[ae]| final)?[*_\h]{0,3}"
)
_ASKED_FORM = rf"(?:{_ANSWER}|{_ELSEWHERE})[:：=>—–-]|final {_ANSWER}{_IS}|\\boxed\{{"
_PROSE = rf"{_ANSWER}{_IS}|{_ELSEWHERE}(?:[是为為は은]|选|es|é|è|est|ist|lautet|is|adalah|ni|là):?"
_NO_OPTION = regex.compile(
    r"(?i)\b(?:none|neither|not (?:one|any)) of (?:the|these|those)(?: \w+)?"
    r" (?:option|choice|answer)"
    r"|\b(?:not|isn['’]t) (?:among|listed|in the (?:option|choice|list))"
)
_PREFERS = (
    rf"(?:\bI(?:['’](?:d|ll|m)| would| will| am)?{_ADVERB} "
    r"(?:choose|chose|pick|select|prefer|take|opt for|say|go(?:ing)? (?:with|for))"
    r"|\b(?:my|final|best|better|correct|right) (?:choice|option|pick)[*_]{0,2}"
    r"(?: is| would be|:)):?"
)
_REJECTS = r"(?:\bnot|n['’]t|\bnever|\bthan|\bover|\binstead of|\bunlike)(?: choose| pick)?"

_CLOSERS = r"""[*_`"'”’$)}\]]{0,6}"""
_OPENERS = r"""[\h*_`"'“‘$({\[]{0,6}"""
_EITHER = rf"(?:{_CLOSERS}\h?(?:[/|&]|(?i:n?or|and|vs\.?)\h)|,){_OPENERS}"
_WORD_A_OR_I = (
    r"[AI]\h(?!(?:because|since|as|is|seems|for|and|but|over)\W|(?<=A\h)(?:was|would)\W)"
    r"[*_\"“]{0,2}[a-z\d$£€]|[ai]\h[*_\"“]{0,2}[\w$£€]"
)
_SAYS_THE_ANSWER = regex.compile(rf"(?i){_ASKED_FORM}|{_PROSE}")
_GOES_ON = rf"[^\W_{UNSPACED}]"  # a letter or digit of the same word
_LISTING = r"A[).][^\n]*\n[\s*-]{0,8}\(?B[).]"  # the options copied out, a line each


@dataclass(frozen=True)
class Picks:
    asked_form: regex.Pattern
    prose: regex.Pattern
    opening: regex.Pattern
    undecided: regex.Pattern  # a statement of two options, or of none
    preferred: regex.Pattern
    weaker: tuple[regex.Pattern, ...]  # in order of trust; each counts if it finds one option
    veto_for: VetoFor

    def first(self, answer: str) -> str | None:
        """The first pick in the form that was asked for, else the first in prose."""
        stated = self._found(self.asked_form, answer) or self._found(self.prose, answer)
        return stated[0][0].capitalize() if stated else self._implied(answer)

    def last(self, answer: str) -> str | None:
        stated = self._found(self.asked_form, answer) + self._found(self.prose, answer)
        last = max(stated, key=lambda match: match.start(), default=None)
        if last and not self.undecided.search(answer, last.end()):
            return last[0].capitalize()
        return self._implied(answer)

    def first_is_final(self, answer_so_far: str) -> bool:
        return first_statement_is_final(self.asked_form, self.veto_for, answer_so_far)

    def is_stated(self, answer: str) -> bool:
        return any(self._found(one, answer) for one in (self.asked_form, self.prose, self.opening))

    def states_plainly(self, text: str) -> bool:
        return any(self._found(one, text) for one in (self.asked_form, self.prose))

    def _implied(self, answer: str) -> str | None:
        """Only what follows its last word on the answer counts, so that no earlier letter does."""
        said = [match.end() for match in _SAYS_THE_ANSWER.finditer(answer)]
        preferred = self._found(self.preferred, answer)
        if preferred and preferred[-1].start() >= max(said, default=0):
            return preferred[-1][0].capitalize()
        if self.undecided.search(answer) or _NO_OPTION.search(answer):
            return None
        for mention in self.weaker:
            since = 0 if mention is self.opening else max(said, default=0)
            named = {match[0].capitalize() for match in mention.finditer(answer + "\n", since)}
            if named and any(match.start() >= since for match in self._found(mention, answer)):
                return named.pop() if len(named) == 1 else None
        return None

    def _found(self, mention: regex.Pattern, answer: str) -> list[regex.Match]:
        return list(statements(mention, self.veto_for, answer))


@cache
def picks_among(options: str) -> Picks:
    return _yes_or_no() if options == YES_OR_NO else _letters(options)


def request_for(options: str) -> str:
    if options == YES_OR_NO:
        return 'Write "Answer:" and then Yes or No.'
    return 'Choose one option. Write "Answer:" and then its letter in parentheses.'


def forced_pick(options: str, graded_one: str) -> ForcedAnswer:
    if options == YES_OR_NO:
        other = "No" if graded_one == "Yes" else "Yes"
        return ForcedAnswer.of("Answer:", [f" {graded_one}"], [f" {other}"])
    return ForcedAnswer.of("Answer: (", graded_one, [x for x in options if x not in graded_one])


def _after(context: str, pick: str) -> regex.Pattern:
    # The pick comes first and looks back, which is far quicker than trying every position.
    return regex.compile(rf"(?i)(?<!{_GOES_ON}){pick}(?<=(?:{context}){_MARKUP}{_NOUN}{pick})")


def _letters(options: str) -> Picks:
    letter = f"[{options}]"
    no_words = f"[{regex.sub('[Iai]', '', options + options.lower())}]"
    another = (
        rf"{_EITHER}(?:(?i:option)\h{_OPENERS})?(?:{no_words}\W|[aiI][^\w\h'’])"  # "A or B"
        rf"|{_CLOSERS},?\h?\({letter}\)(?:[.,\n]| and | or )"  # "(A), (B)."
        rf"|\) [^\n().]{{1,60}} or \({letter}\)"  # "(A) Slate or (B) Plum"
    )
    after_noun = regex.compile(
        rf".(?:{_GOES_ON}|['’][a-z]|-[a-z]|\.[Ige]\W"  # the start of a word: "Both", "A.I."
        rf"|{another}|{_CLOSERS}\?)"
    )
    in_line = regex.compile(f"{after_noun.pattern}|{_WORD_A_OR_I}")
    in_a_box = regex.compile(rf"{in_line.pattern}|.\h*(?:[=<>+^_/(*-]|\\(?!text|math|q?quad|\W))")
    at_line_start = regex.compile(f"{in_line.pattern}|{_LISTING}")

    def veto_for(pick: regex.Match) -> regex.Pattern:
        before = pick.string[max(0, pick.start() - 12) : pick.start()].rstrip(" \t(*-").lower()
        if before.endswith(("option", "choice", "letter")):
            return after_noun
        if before.endswith("\\boxed{"):  # a formula may begin with a letter
            return in_a_box
        return at_line_start if not before or before.endswith("\n") else in_line

    undecided = (
        rf"(?i:{_ASKED_FORM}|{_PROSE}){_MARKUP}(?:(?i:neither|both|none|either)\b"
        rf"|(?![I{options}])[A-Z](?:\)|\W*\Z)|{_NOUN}{letter}(?:{another}|{_EITHER}{letter}\Z))"
    )
    praised = (
        rf"\b{letter}(?=[)*]{{0,3}} (?:is|seems) (?:the |also )?"
        r"(?:better|best|correct|preferable|my choice)\b)"
    )
    opening = _after(r"\A\s*", letter).pattern + r"(?=[)\]*_$]*(?:[.,:<]|\h*\n)|(?<!\(.)\))"
    # A line of its own, in an answer that has said "The correct statement is:".
    lead_in = r"(?i:\b(?:correct|best|answer|true)\b).{0,200}:[*\h]*\n"
    quoted = rf"(?m){letter}(?=[).])(?<={lead_in}(?s:.{{0,2000}})^[\h*-]{{0,8}}\(?.)"
    bracketed = (
        rf"(?<=(?<!\w)[(\[][*_]{{0,2}}){letter}(?=[*_]{{0,2}}[)\]])"
        rf"(?<!(?i:{_REJECTS}{_MARKUP}{_NOUN}).)(?!\W+(?:fails|is (?:not|wrong|incorrect))\b)"
    )
    concluded = rf"(?<=(?i:\b(?:so|therefore|thus|hence|overall))\W+){bracketed}(?=\W*\Z)"
    begins = regex.compile(opening)
    weaker = regex.compile(praised), begins, *map(regex.compile, (quoted, concluded, bracketed))
    stated = _after(_ASKED_FORM, letter), _after(_PROSE, letter)
    preferred = _after(_PREFERS, letter)
    return Picks(*stated, begins, regex.compile(undecided), preferred, weaker, veto_for)


def _yes_or_no() -> Picks:
    word = "(?:yes|no)"
    veto = regex.compile(
        rf"(?i){word}(?:[^\W_]|-[a-z]|{_CLOSERS}\?|{_EITHER}{word}[^\w,]"
        r"|(?<=no)\h(?!(?:I|because|since|as|it|but)\W)[a-z])"  # "no idea", "no one"
    )
    undecided = regex.compile(
        rf"(?i)(?:{_ASKED_FORM}|{_PROSE}){_MARKUP}(?:neither|both|maybe|{word}{_EITHER}{word})\b"
    )
    opening = _after(r"\A\s*", word)
    weaker = opening, _after(r"[.!\n]|\bso,?", word)
    stated = _after(_ASKED_FORM, word), _after(_PROSE, word)
    return Picks(*stated, opening, undecided, _after(_PREFERS, word), weaker, lambda _: veto)
