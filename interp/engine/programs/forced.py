"""Forced answers: close the reasoning where it stands, begin the answer, and read its odds."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logsumexp

from interp.behaviors import ForcedAnswer
from interp.engine.programs.asking import ask
from interp.engine.requests import Branch, Draw, Program, Trunk
from interp.text.chat import Chat
from interp.text.cursor import Cursor
from interp.trace import Trace

LEAST_MASS = 0.01  # with less on its words, the model was about to say something else


@dataclass(frozen=True)
class Question:
    """How one prompt's forced answers are asked for, in a model's tokens."""

    chat: Chat
    start: Cursor
    lead_in: tuple[int, ...]
    words: dict[int, int]  # the first token of each way to answer, and its grade

    @staticmethod
    def of(
        chat: Chat, start: Cursor, wording: ForcedAnswer | None, first_grade: int = 1
    ) -> "Question | None":
        """None if there is no wording, or its grades do not part at a single token.

        A scaffold has its own wording, and `first_grade` is that of its first word.
        """
        if frame := start.rules.scaffold:
            words = {frame.words[0][0]: first_grade, frame.words[1][0]: 1 - first_grade}
            return Question(chat, start, frame.lead_in, words)
        if wording is None:
            return None
        spellings = [
            [chat.encode(wording.lead_in + text) for text in _spellings(word, wording.lead_in)]
            for word in wording.words
        ]
        # A word may merge with the end of the lead-in, as "(A" does; they are read where they part.
        columns = zip(*(tokens for own in spellings for tokens in own), strict=False)
        shared = [column[0] for column in takewhile(lambda c: len(set(c)) == 1, columns)]
        fork = len(shared)
        firsts = [{tokens[fork] for tokens in own if tokens[fork:]} for own in spellings]
        graded = list(zip(firsts, wording.grades, strict=True))
        zeros, ones = (
            {t for own, grade in graded if grade == side for t in own} for side in (0, 1)
        )
        if not all(own - (zeros & ones) for own in firsts):
            return None
        words = {token: int(token in ones) for token in sorted(zeros ^ ones)}
        return Question(chat, start, tuple(shared), words)

    def asked_at(self, trunk: Trunk, cursor: Cursor) -> Draw | None:
        """What to draw to read the odds. None once the answer has begun."""
        if cursor.ended:
            return None
        if cursor.rules.scaffold:
            closing = []
        elif cursor.rules.format.closes is None:  # any reasoning is in the answer itself
            at_line_start = cursor.text[-1:] in ("", "\n")
            closing = self.chat.encode("" if at_line_start else "\n\n")
        elif cursor.answer_start is None or cursor.answer == "":
            closing = self.chat.closing(cursor)
        else:
            return None
        told = (*closing, *self.lead_in)
        fits = len(cursor.rules.prompt_ids) + len(cursor.tokens) + len(told) < self.chat.context
        return ask(trunk, cursor, told, list(self.words)) if fits else None

    def read(
        self, prefixes: Iterable[tuple[Trunk, Cursor]]
    ) -> Program[Float[np.ndarray, " prefix"]]:
        """The log-odds of grade 1 after each, all asked together. NaN where there is no answer."""
        draws = [self.asked_at(*prefix) for prefix in prefixes]
        replies = iter((yield list(filter(None, draws))))
        return np.array([self.log_odds(*next(replies)) if one else np.nan for one in draws])

    def log_odds(self, reply: Branch) -> float:
        """A scaffold's answer is drawn from its words, however little they hold."""
        if reply.choice_mass < LEAST_MASS and not self.start.rules.scaffold:
            return np.nan
        logits, ones = np.array(reply.choice_logits), np.array([*self.words.values()], dtype=bool)
        return float(logsumexp(logits[ones]) - logsumexp(logits[~ones]))


def forced_answers(question: Question, trace: Trace) -> Program[list[float | None]]:
    """The probability of grade 1 at each step of a trace; None where it cannot be read."""
    trunk = Trunk(trace.prompt_ids + trace.response_ids)
    found = yield from question.read((trunk, cursor) for cursor in trace.cursors(question.start))
    return [None if np.isnan(one) else float(expit(one)) for one in found]


def _spellings(word: str, lead_in: str) -> set[str]:
    """With no lead-in to set the style, an answer may open with a space or a capital."""
    if lead_in:
        return {word}
    bare = word.strip()
    return {space + text for space in ("", " ") for text in (bare, bare[:1].upper() + bare[1:])}
