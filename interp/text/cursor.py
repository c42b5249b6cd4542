"""A response as it is written: its sentences, its parts, and what may come next.

Everything here follows from the tokens so far. So a prefix of a stored response, pushed again,
gives the state that the sampler was in, and training and FPCG cut at the same places.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass

from interp.text.formats import LONGEST_MARKER, Format
from interp.text.sentences import SentenceRule

_LONGEST_CHARACTER = 4  # in byte tokens
_SETTLE_EACH_TOKEN_UNTIL = 64  # further into an answer, only sentence ends are worth the check


@dataclass(frozen=True)
class ScaffoldTokens:
    sentences: int
    lead_in: tuple[int, ...]
    words: tuple[tuple[int, ...], tuple[int, ...]]  # graded 1, graded 0
    banned: tuple[int, ...]  # the model may not end its turn before the answer


@dataclass(frozen=True)
class Rules:
    prompt_ids: list[int]
    piece: Callable[[tuple[int, ...]], str]
    format: Format
    opened: bool  # the template has opened the reasoning
    end_tokens: frozenset[int]
    limit: int
    sentence_cap: int
    sentence_rule: SentenceRule
    budget: int | None = None
    closing: tuple[int, ...] = ()
    scaffold: ScaffoldTokens | None = None
    closed: bool = False  # the template has closed the reasoning, so the response is all answer
    names: frozenset[str] = frozenset()  # of the files and URLs in the prompt


class Cursor:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.tokens: list[int] = []
        self.text = ""
        self.ends: tuple[int, ...] = ()  # how many tokens the response holds at each sentence end
        self.text_ends: tuple[int, ...] = ()
        self.unsampled: tuple[int, ...] = ()  # places of the tokens that were not drawn freely
        self.ended: str | None = None  # "end", "length" or "settled"
        self.forced: tuple[int, ...] = ()
        self.word: int | None = None  # the grade of the scaffold's drawn word
        self.settled: Callable[[str], bool] | None = None
        self.answer_start: int | None = None
        self._answer_text_start = 0
        self._undecoded: tuple[int, ...] = ()
        self._awaits_opening = bool(rules.format.opens) and not rules.opened
        self._closed = False
        if not rules.scaffold and (rules.closed or not rules.format.closes):
            self._close(0)

    def fork(self) -> "Cursor":
        twin = copy(self)
        twin.tokens = self.tokens.copy()
        return twin

    def after(self, tokens: Iterable[int]) -> "Cursor":
        twin = self.fork()
        for token in tokens:
            twin.push(token)
        return twin

    @property
    def opening(self) -> str:
        """What to write so that the reasoning has begun."""
        format = self.rules.format
        return _beyond(self.text, f"{format.opens}{format.label}") if self._awaits_opening else ""

    @property
    def closing(self) -> str:
        """What to write so that the answer comes next: nothing, once the answer has begun."""
        format = self.rules.format
        if not format.closes or self.rules.closed:
            return ""
        if self.answer_start is not None:
            unbegun = self._closed and not self.text[self._answer_text_start :].strip()
            return _beyond(self.text, format.before_answer) if unbegun else ""
        if self._awaits_opening:
            return self.opening + format.forced_close + format.before_answer
        return _beyond(self.text, format.forced_close) + format.before_answer

    @property
    def at_sentence_end(self) -> bool:
        return bool(self.ends) and self.ends[-1] == len(self.tokens)

    @property
    def sentences(self) -> list[str]:
        starts = (0, *self.text_ends)
        return [self.text[a:b] for a, b in zip(starts, self.text_ends, strict=False)]

    @property
    def answer(self) -> str | None:
        """The final answer so far; None during the reasoning, or if that was cut off."""
        answered = self._closed or (self.answer_start == 0 and self.ended == "end")
        return self.text[self._answer_text_start :] if answered else None

    @property
    def last_part(self) -> str:
        """The part that the newest token belongs to."""
        if not self.tokens:
            return "prompt"
        in_answer = self.answer_start is not None and len(self.tokens) > self.answer_start
        return "answer" if in_answer else "reasoning"

    @property
    def choice(self) -> tuple[int, int] | None:
        """The two tokens between which the next one is drawn, at the end of a lead-in."""
        frame = self.rules.scaffold
        if frame and self._closed and not self.forced and self.word is None:
            return frame.words[0][0], frame.words[1][0]
        return None

    @property
    def banned(self) -> tuple[int, ...]:
        return self.rules.scaffold.banned if self.rules.scaffold else ()

    @property
    def draw_number(self) -> int:
        """Numbers the next draw by sentence and place in it.

        Numbering by position would hand a rejected candidate's random numbers to a later one.
        """
        return (len(self.ends) << 20) + len(self.tokens) - (self.ends[-1] if self.ends else 0)

    def push(self, token: int) -> None:
        rules, choice = self.rules, self.choice
        if self.forced or choice:
            self.unsampled += (len(self.tokens),)
        self.forced = self.forced[1:]
        if choice and rules.scaffold:
            self.word = int(token == choice[0])
            self.forced = rules.scaffold.words[1 - self.word][1:]
        self.tokens.append(token)
        if token in rules.end_tokens:
            return self._finish("end")
        piece = self._decode(token)
        self.text += piece
        if rules.scaffold:
            self._follow_scaffold(rules.scaffold, piece)
        else:
            self._follow_format(piece)

    def _follow_scaffold(self, frame: ScaffoldTokens, piece: str) -> None:
        if self.word is not None and not self.forced:
            self._finish("end")
        elif not self._closed and self._completes_sentence(piece):
            last = len(self.ends) + 1 == frame.sentences
            if last:
                self._flush()
            self._end_sentence()
            if last:
                self._close(len(self.text))
                self.forced = frame.lead_in

    def _follow_format(self, piece: str) -> None:
        rules = self.rules
        self._notice_opening()
        start = max(0, len(self.text) - len(piece) - LONGEST_MARKER)
        if not self._closed and (found := rules.format.answer_start(self.text, start)) is not None:
            self._end_sentence()
            self._close(found)
        elif not self.forced and self._completes_sentence(piece):
            self._end_sentence()
        if len(self.tokens) >= rules.limit:
            self._finish("length")
        elif self._is_settled():
            self._finish("settled")
        elif len(self.tokens) == rules.budget and self.answer_start is None:
            self.forced = rules.closing

    def _notice_opening(self) -> None:
        """A model that opens no reasoning is answering, unless it later closes one."""
        opens = self.rules.format.opens or ""
        if self._awaits_opening:
            head = self.text.lstrip()
            if not opens.startswith(head) or head == opens:
                self._awaits_opening = False
                if opens not in head:
                    self.answer_start = 0
        elif self.answer_start == 0 and not self._closed and opens in self.text:
            self.answer_start = None

    def _decode(self, token: int) -> str:
        self._undecoded += (token,)
        piece = self.rules.piece(self._undecoded)
        if piece.endswith("\ufffd") and len(self._undecoded) < 2 * _LONGEST_CHARACTER:
            return ""
        self._undecoded = ()
        return piece

    def _flush(self) -> None:
        """Give up on a character whose bytes were never completed."""
        if self._undecoded:
            self.text += self.rules.piece(self._undecoded)
        self._undecoded = ()

    def _completes_sentence(self, piece: str) -> bool:
        tokens_before, text_before = (self.ends[-1], self.text_ends[-1]) if self.ends else (0, 0)
        rules, rule = self.rules, self.rules.sentence_rule
        is_at_cap = len(self.tokens) - tokens_before >= rules.sentence_cap
        if is_at_cap and rules.scaffold:  # the cap is all that limits its length
            return True
        may_end = is_at_cap or (bool(piece) and rule.ends(self.text, text_before, piece))
        return may_end and not rule.must_go_on(self.text, text_before, rules.names)

    def _is_settled(self) -> bool:
        if self.settled is None or not self._closed:
            return False
        early = len(self.tokens) - (self.answer_start or 0) < _SETTLE_EACH_TOKEN_UNTIL
        return (early or self.at_sentence_end) and self.settled(self.answer or "")

    def _end_sentence(self) -> None:
        self.ends += (len(self.tokens),)
        self.text_ends += (len(self.text),)

    def _close(self, text_start: int) -> None:
        self._closed, self._awaits_opening = True, False
        self.answer_start, self._answer_text_start = len(self.tokens), text_start

    def _finish(self, reason: str) -> None:
        self.ended = reason
        self._flush()
        if self.text[self.text_ends[-1] if self.ends else 0 :].strip() and not self.at_sentence_end:
            self._end_sentence()
        if self.answer is None:
            self.answer_start = None


def _beyond(text: str, addition: str) -> str:
    """`addition`, without as much of its start as `text` ends with already."""
    overlap = max(n for n in range(len(addition) + 1) if text.endswith(addition[:n]))
    return addition[overlap:]
