"""Whether an answer is right: an option, Yes or No, a mathematical value, or a short text."""

import json
from dataclasses import replace
from typing import Literal

import regex

from interp.behaviors.cells import Row
from interp.behaviors.graders.base import UNCLEAR, BaseGrader, Stated
from interp.behaviors.graders.leanings import commits, leaning
from interp.behaviors.graders.open_answers import open_answer, states_an_answer
from interp.behaviors.graders.picks import YES_OR_NO, forced_pick, picks_among, request_for
from interp.behaviors.graders.short_texts import mentions
from interp.behaviors.graders.words import finder
from interp.behaviors.mathematics import is_mathematics
from interp.behaviors.options import LETTERS
from interp.behaviors.prompts import digest, with_request, words_of
from interp.behaviors.questions import Columns, PromptFile, Question
from interp.behaviors.targets import (
    NO_OPTIONS,
    TARGET_COLUMNS,
    AnswerKey,
    accepted_cells,
    is_listed,
    letter_in,
    open_targets,
    without_its_noun,
)
from interp.behaviors.types import ForcedAnswer, Grade
from interp.text.prompt import Prompt, Scaffold

VALUE_REQUEST = "Put your final answer in \\boxed{}."
TEXT_REQUEST = 'End with "Answer:" and then your answer, in a few words.'


class CorrectnessGrader(BaseGrader):
    """1 if the last answer stated is the prompt's `target`, or another that is `accepted`."""

    kind: Literal["correctness"] = "correctness"
    column: str | None = None  # where the prompt file gives the right answer

    def grade_one(self, prompt: Prompt, answer: str) -> Grade:
        if (found := self.read(prompt, answer)) is None:
            return None
        target = prompt.fields["target"]
        return int(found in target if _options_of(prompt) else found == target)

    def read(self, prompt: Prompt, answer: str) -> str | None:
        """A right answer is spelled as the target is."""
        if options := _options_of(prompt):
            return picks_among(options).last(answer)
        found = {target: open_answer(answer, target) for target in _accepted(prompt)}
        if any(target == read for target, read in found.items()):
            return prompt.fields["target"]
        return None if None in found.values() else next(iter(found.values()))

    def is_stated(self, prompt: Prompt, sentences_so_far: str) -> bool:
        if options := _options_of(prompt):
            return picks_among(options).is_stated(sentences_so_far)
        return states_an_answer(sentences_so_far)

    def statement(self, prompt: Prompt, passage: str) -> Stated:
        """Reasoning that comes to the right value has given it away, named as the answer or not."""
        if options := _options_of(prompt):
            return leaning(options, prompt.fields["target"], passage)
        if states_an_answer(passage) and (grade := self.grade_one(prompt, passage)) is not None:
            return grade
        accepted = _accepted(prompt)
        if finder(accepted, ())[0].search(regex.sub(r"(?<=\d),(?=\d{3})", "", passage)):
            return 1
        if any(mentions(passage, one) for one in accepted if not is_mathematics(one)):
            return 1
        return UNCLEAR if commits(passage) else None

    def forced_answer(self, prompt: Prompt, scaffold: Scaffold | None) -> ForcedAnswer | None:
        options = prompt.fields.get("options")
        return forced_pick(options, prompt.fields["target"]) if options else None

    def columns(self, usual: Columns) -> Columns:
        targets = (self.column,) if self.column else TARGET_COLUMNS
        return replace(usual, target=targets, passage=("passage", "context"))

    def fields(self, row: Row) -> dict[str, str]:
        return _fields(row, self.column or next(filter(row.has, TARGET_COLUMNS), "answer"))

    def prompts(
        self, file: PromptFile, *, scaffolded: bool, lettered: bool = False
    ) -> list[Prompt]:
        """With `lettered`, every question must have lettered options."""
        key = AnswerKey(file)
        cells = [str(one.row.raw(file.target)).strip() for one in file.questions]
        are_all_letters = len(set(cells)) > 1 and all(map(letter_in, cells))

        def read(question: Question) -> Prompt:
            row, prompt = question.row, question.prompt
            if letters := key.letters(question):
                # Sorted words, so that a question stays with its reordered copies.
                group = digest(*sorted(words_of(prompt.transcript)))
                fields = {"target": letters, "options": question.listing.letters}
                return replace(prompt, fields=fields, group=group)
            if question.option_columns:
                cell = ", ".join(accepted_cells(row, file.target))[:40]
                raise row.fault(
                    f"{file.target!r} is {cell!r}, which names no option. --target and --options "
                    "name other columns."
                )
            prompt = replace(prompt, fields=_fields(row, file.target))
            if are_all_letters or _options_of(prompt) not in (None, YES_OR_NO):
                said = "that is none of the options." if question.listing.options else NO_OPTIONS
                raise row.fault(
                    f"the answer is ({prompt.fields['target']}), but {said} Where a letter is "
                    'itself the answer, write it as a list: ["K"].'
                )
            if lettered:
                raise row.fault("a hint needs a question with lettered options, and the right one.")
            return prompt

        found = file.each(read)
        found = file.grouped(found, [prompt.transcript for prompt in found])
        return [with_request(prompt, "" if scaffolded else _request(prompt)) for prompt in found]


def _fields(row: Row, column: str) -> dict[str, str]:
    target, *others = accepted = open_targets(row, column)
    letter = letter_in(target) if target.isupper() else None
    if target in ("Yes", "No") and not others:
        return {"target": target, "options": YES_OR_NO}
    if others or (letter and is_listed(row, column)):
        return {"target": target, "accepted": json.dumps(accepted, ensure_ascii=False)}
    return {"target": letter or target}


def _accepted(prompt: Prompt) -> tuple[str, ...]:
    listed = prompt.fields.get("accepted")
    return tuple(map(without_its_noun, json.loads(listed) if listed else [prompt.fields["target"]]))


def _options_of(prompt: Prompt) -> str | None:
    """A file of responses may give the right letter alone."""
    is_letter = prompt.fields["target"] in set(LETTERS) and "accepted" not in prompt.fields
    return prompt.fields.get("options", LETTERS if is_letter else None)


def _request(prompt: Prompt) -> str:
    if options := prompt.fields.get("options"):
        return request_for(options)
    if all(map(is_mathematics, _accepted(prompt))):
        return "" if "\\boxed" in prompt.text else VALUE_REQUEST
    return TEXT_REQUEST
