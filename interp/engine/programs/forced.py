"""Forced answers: close the reasoning where it stands, begin the answer, and read its odds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from scipy.special import expit, logsumexp

from interp.behaviors import ForcedAnswer
from interp.engine.requests import Branch, Draw, Program, Trunk
from interp.text.chat import Chat
from interp.text.cursor import Cursor
from interp.trace import Trace

_ANY_STREAM = (0,)  # only the odds are kept, never the word that is drawn at them
LEAST_MASS = 0.01  # with less on its words, the model was about to say something else


@dataclass(frozen=True)
class Question:
    """How one prompt's forced answers are asked for, in a model's tokens."""

    chat: Chat
    start: Cursor
    lead_in: tuple[int, ...]
    words: dict[int, int]  # the first token of each way to answer, and its grade

    @staticmethod
    def of(chat: Chat, start: Cursor, wording: ForcedAnswer | None) -> "Question | None":
        """None if there is no wording, or its grades do not part at a single token."""
        if frame := start.rules.scaffold:
            words = {frame.words[0][0]: 1, frame.words[1][0]: 0}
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

    @property
    def tokens(self) -> int:
        """About how many it takes to ask once."""
        asking = self.asked_at(self.start)
        return asking.rules.limit if asking else 0

    def asked_at(self, cursor: Cursor) -> Cursor | None:
        """What to draw from to read the odds. None once the answer has begun."""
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
        asking = _Asking(cursor, (*closing, *self.lead_in), tuple(self.words))
        fits = len(asking.rules.prompt_ids) + asking.rules.limit <= self.chat.context
        return asking if fits else None

    def log_odds(self, reply: Branch) -> float | None:
        """A scaffold's answer is drawn from its words, however little they hold."""
        if reply.choice_mass < LEAST_MASS and not self.start.rules.scaffold:
            return None
        logits, ones = np.array(reply.choice_logits), np.array([*self.words.values()], dtype=bool)
        return float(logsumexp(logits[ones]) - logsumexp(logits[~ones]))


def forced_answers(question: Question, trace: Trace) -> Program[list[float | None]]:
    """The probability of grade 1 at each step of a trace; None where it cannot be read."""
    cursor, asked = question.start, {}
    cuts = [0, *trace.ends]
    for step, cut in enumerate(cuts):
        cursor = cursor.after(trace.response_ids[len(cursor.tokens) : cut])
        if asking := question.asked_at(cursor):
            asked[step] = asking
    found: list[float | None] = [None] * len(cuts)
    if asked:
        trunk = Trunk(trace.prompt_ids + trace.response_ids[: cuts[max(asked)]])
        replies = yield [Draw(trunk, asking, _ANY_STREAM) for asking in asked.values()]
        for step, [reply] in zip(asked, replies, strict=True):
            if (log_odds := question.log_odds(reply)) is not None:
                found[step] = float(expit(log_odds))
    return found


def forced_log_odds(
    question: Question, trunk: Trunk, candidates: Sequence[Branch]
) -> Program[list[float | None]]:
    """The log-odds of grade 1 after each next sentence that was drawn from `trunk`.

    A sentence's keys and values are reused, so it costs only the tokens of the question.
    `Branch(cursor)` stands for no sentence at all.
    """
    found: dict[tuple[int, ...], float | None] = {}
    for candidate in candidates:
        if (key := tuple(candidate.tokens)) in found:
            continue
        found[key] = None
        if asking := question.asked_at(candidate.cursor):
            # The question joins the trunk, where it is computed in one step.
            told = list(asking.forced)
            whole = trunk.extended(candidate)
            whole = replace(
                whole, tokens=whole.tokens + told, edited=whole.edited + [False] * len(told)
            )
            [[reply]] = yield [Draw(whole, asking.after(told), _ANY_STREAM)]
            found[key] = question.log_odds(reply)
    return [found[tuple(candidate.tokens)] for candidate in candidates]


def _spellings(word: str, lead_in: str) -> set[str]:
    """With no lead-in to set the style, an answer may open with a space or a capital."""
    if lead_in:
        return {word}
    bare = word.strip()
    return {space + text for space in ("", " ") for text in (bare, bare[:1].upper() + bare[1:])}


class _Asking(Cursor):
    """Goes on from another cursor with tokens that it is told, then ends at one choice."""

    def __init__(self, at: Cursor, told: tuple[int, ...], words: tuple[int, ...]) -> None:
        so_far = at.rules.prompt_ids + at.tokens
        super().__init__(replace(at.rules, prompt_ids=so_far, limit=len(told) + 1, scaffold=None))
        self.forced, self._words = told, words

    @property
    def choice(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return None if self.forced or self.ended else self._words

    def push(self, token: int) -> None:
        self.tokens.append(token)
        self.ended = None if self.forced else "end"
        self.forced = self.forced[1:]
