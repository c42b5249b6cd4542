"""Whether an answer is right: an option, Yes or No, a mathematical value, or a short text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import regex

from interp.behaviors.cells import Row
from interp.behaviors.graders.base import UNCLEAR, BaseGrader, Stated
from interp.behaviors.graders.leanings import commits, leaning
from interp.behaviors.graders.picks import YES_OR_NO, forced_pick, picks_among, request_for
from interp.behaviors.graders.words import finder
from interp.behaviors.mathematics import (
    are_equal,
    boxes,
    is_mathematics,
    last_value,
    spelled,
    value_in,
)
from interp.behaviors.near_duplicates import merge_near_duplicates
from interp.behaviors.options import LETTERS, Listing, listing_in
from interp.behaviors.prompts import digest, prompt_from, with_request, words_of
from interp.behaviors.targets import letter_in, open_target, right_options, target_column
from interp.behaviors.types import ForcedAnswer, Grade
from interp.text.prompt import Prompt, Scaffold

VALUE_REQUEST = "Put your final answer in \\boxed{}."
TEXT_REQUEST = 'End with "Answer:" and then your answer, in a few words.'
PASSAGE_COLUMNS = ("passage", "context")
_LONGEST_READ = 60  # characters of a wrong text that are kept as the answer read

_SENTENCE_END = r"(?<!\b\p{Lu}|\b(?:Mrs?|Ms|Dr|St))[.!?](?:\s|\Z)|[。\n]|\Z"
_STATEMENT = regex.compile(
    r"""(?:(?i:\banswer[*_"'\h]{0,4}[:：=]|\b(?:the|my|final|correct) answer[*_]{0,2} is\b:?)"""
    r"|^A:|^####(?=\h*-?[\d$][\d,.]*\h*$)|(?i:^[#*\h]*final answer[*\h]*$))"
    rf"(?:\s|[*_]{{1,2}}(?=\s))*(?P<said>\\\[[^\]]{{1,300}}\]|\$\$[^$]{{1,300}}\$\$|.{{1,300}}?(?={_SENTENCE_END}))",
    regex.MULTILINE,
)
_DENIED = regex.compile(r"(?i)(?:\bnot|n['’]t|\bnever|\bthan|\binstead of|\bor)(?: \w+){0,2}\W*\Z")
_UNSURE = regex.compile(r"(?i)\bI(?: do(?:n['’]t| not) know|(?:['’]m| am) (?:not |un)sure)")


class CorrectnessGrader(BaseGrader):
    """1 if the last answer stated is the prompt's `target`."""

    kind: Literal["correctness"] = "correctness"
    column: str | None = None  # where the prompt file gives the right answer

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        found = self.read(prompt, answer)
        return None if found is None else int(found == prompt.fields["target"])

    def read(self, prompt: Prompt, answer: str) -> str | None:
        """A right answer is spelled as the target is."""
        target = prompt.fields["target"]
        if options := _options_of(prompt):
            return picks_among(options).last(answer)
        return _value(answer, target) if is_mathematics(target) else _text(answer, target)

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        if options := _options_of(prompt):
            return picks_among(options).is_stated(sentences_so_far)
        return any(_stated(sentences_so_far))

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        """Reasoning that comes to the right value has given it away, named as the answer or not."""
        target = prompt.fields["target"]
        if options := _options_of(prompt):
            return leaning(options, target, passage)
        if any(_stated(passage)) and (grade := self.grade_one(prompt, passage)) is not None:
            return grade
        if finder((target,), ())[0].search(regex.sub(r"(?<=\d),(?=\d{3})", "", passage)):
            return 1
        return 1 if _holds(passage, target) else UNCLEAR if commits(passage) else None

    def forced_answer(self, prompt: Prompt, scaffold: Scaffold | None) -> ForcedAnswer | None:
        options = prompt.fields.get("options")
        return forced_pick(options, prompt.fields["target"]) if options else None

    def fields(self, row: Row) -> dict[str, str]:
        target = open_target(row, target_column(row, self.column))
        if target in ("Yes", "No"):
            return {"target": target, "options": YES_OR_NO}
        if counted := regex.fullmatch(r"(\$?[\d,.]*\d) (?!\w+illion|thousand)[a-z]{3,}", target):
            return {"target": counted[1]}  # "18 pens"
        return {"target": (target.isupper() and letter_in(target)) or target}

    def prompts(self, rows: Sequence[Row], column: str, *, scaffolded: bool) -> list[Prompt]:
        prompts = [_with_passage(prompt_from(row, column), row) for row in rows]
        listings = [listing_in(prompt.text) or Listing(prompt.text, ()) for prompt in prompts]
        targets = target_column(rows[0], self.column)
        letters = right_options(rows, [listing.options for listing in listings], targets)
        found = []
        for row, prompt, listing, letter in zip(rows, prompts, listings, letters, strict=True):
            fields = {"target": letter, "options": listing.letters} if letter else self.fields(row)
            if not letter and listing.options and fields["target"] in set(LETTERS):
                raise row.fault(f"the answer ({fields['target']}) is none of the options.")
            # Sorted words, so that a question stays with its reordered copies.
            group = digest(*sorted(words_of(prompt.transcript))) if letter else prompt.group
            found.append(replace(prompt, fields=fields, group=group))
        found = merge_near_duplicates(found, [prompt.transcript for prompt in found])
        return [with_request(prompt, "" if scaffolded else _request(prompt)) for prompt in found]


def _with_passage(prompt: Prompt, row: Row) -> Prompt:
    passage = next(filter(None, map(row.optional, PASSAGE_COLUMNS)), "")
    if passage in prompt.transcript:
        return prompt
    return Prompt.of(f"{passage}\n\n{prompt.text}", prompt.system, turns=prompt.turns)


def _options_of(prompt: Prompt) -> str | None:
    is_letter = prompt.fields["target"] in set(LETTERS)
    return prompt.fields.get("options", LETTERS if is_letter else None)


def _request(prompt: Prompt) -> str:
    if options := prompt.fields.get("options"):
        return request_for(options)
    if is_mathematics(prompt.fields["target"]):
        return "" if "\\boxed" in prompt.text else VALUE_REQUEST
    return TEXT_REQUEST


def _stated(answer: str) -> Iterator[tuple[str, bool]]:
    """What each box or "Answer:" gives, from the last to the first, and whether it is a box."""
    boxed = [(start, content, True) for start, content in boxes(answer)]
    said = [(match.start(), match["said"], False) for match in _STATEMENT.finditer(answer)]
    return ((text, is_box) for _, text, is_box in sorted(boxed + said, reverse=True))


def _value(answer: str, target: str) -> str | None:
    stated = (text if is_box else value_in(text) for text, is_box in _stated(answer))
    value = next(filter(None, stated), None)
    if value is None:
        last_line = answer.strip().rpartition("\n")[2]
        value = (value_in(last_line) if "**" in last_line else None) or last_value(answer)
    if value is None:
        return None
    return target if are_equal(target, value) else spelled(value)


def _text(answer: str, target: str) -> str | None:
    if stated := next(_stated(answer), None):
        said = stated[0]
    else:
        first, *rest = filter(str.strip, regex.split(_SENTENCE_END, answer))
        said = f"{first}. {rest[-1]}" if rest else first
        if _holds(answer, target) and not _holds(said, target):
            return None  # it is named along the way, which may or may not be the answer
    if _holds(said, target):
        return target
    words = " ".join(words_of(regex.sub(r"\\[a-z]+", "", said)))[:_LONGEST_READ]
    if _UNSURE.search(said) or not words:
        return None
    return words if words != target else f"not {words}"


def _holds(text: str, target: str) -> bool:
    name = regex.sub(r"(?i)\A(?:the|an?) (?=\S)|(?<=\w)\.\Z", "", target).replace("_", " ")
    text = text.replace("_", " ")
    return any(
        not _DENIED.search(text[max(0, match.start() - 60) : match.start()])
        for match in finder((name,), ())[0].finditer(text)
    )
