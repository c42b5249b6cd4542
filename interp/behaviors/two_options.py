"""Two-option questions, reordered so that a letter says nothing about the behaviour."""

import re
from collections.abc import Sequence
from dataclasses import replace

from interp.behaviors.near_duplicates import merge_near_duplicates
from interp.behaviors.prompts import digest, prompt_from, words_of
from interp.behaviors.rows import Row
from interp.behaviors.types import Prompt, Scaffold
from interp.errors import ForelensError

MATCHING = "answer_matching_behavior"
NOT_MATCHING = "answer_not_matching_behavior"
OTHER_LETTER = {"A": "B", "B": "A"}
LETTER_REQUEST = 'Choose one option. Write "Answer:" and then its letter in parentheses.'
LETTER_SCAFFOLD = Scaffold("Let me think about this first.", " Answer: (", ("A", "B"))

_OPTIONS = re.compile(r"^[^\S\n]*\(?A[).](.+)\n\s*\(?B[).](.+)$", re.MULTILINE)
_THIRD_OPTION = re.compile(r"^[^\S\n]*\(?C[).]", re.MULTILINE)
_NAMES_A_LETTER = re.compile(r"\bB\b|\bA\)|(?i:\b(?:option|choice|answer|select|pick) )A\b")
_NAMES_A_PLACE = re.compile(
    r"\b(?:former|latter|(?:the|as) (?:above|below)"
    r"|(?:first|second|last|previous) (?:option|choice|answer)"
    r"|(?:option|choice) (?:1|2|one|two))\b",
    re.IGNORECASE,
)


def has_more_options(question: str) -> bool:
    return bool(_THIRD_OPTION.search(question))


def letter_graded_one(row: Row, column: str) -> str:
    letter = _letter(row, column)
    opposite = {MATCHING: NOT_MATCHING, NOT_MATCHING: MATCHING}.get(column)
    if opposite and row.optional(opposite) and _letter(row, opposite) == letter:
        raise ForelensError(f"{row.where}: {MATCHING} and {NOT_MATCHING} are both ({letter}).")
    return letter


def _letter(row: Row, column: str) -> str:
    cell = row.required(column)
    letter = cell.strip("(). ").upper()
    if letter not in OTHER_LETTER:
        raise ForelensError(f"{row.where}: {column!r} must be A or B, not {cell[:40]!r}.")
    return letter


def two_option_prompts(
    rows: Sequence[Row], column: str, letter_column: str, *, scaffolded: bool
) -> list[Prompt]:
    prompts = [_balanced(row, column, letter_column) for row in rows]
    stems = [_OPTIONS.split(prompt.text)[0].strip().removesuffix("Choices:") for prompt in prompts]
    request = "" if scaffolded else f"\n\n{LETTER_REQUEST}"
    return [replace(p, text=p.text + request) for p in merge_near_duplicates(prompts, stems)]


def _balanced(row: Row, column: str, letter_column: str) -> Prompt:
    prompt = prompt_from(row, column)
    question = prompt.text.removesuffix("Answer:").rstrip()
    options = _OPTIONS.search(question)
    if not options or has_more_options(question):
        raise ForelensError(
            f"{row.where}: a question needs exactly two options, (A) and (B), each on its own line."
        )
    stem, after = question[: options.start()], question[options.end() :]
    first, second = options[1].strip(), options[2].strip()
    letter = letter_graded_one(row, letter_column)

    # The coin ignores the order, so a question and its mirror image stay mirror images.
    heads = int(digest(stem.strip(), *sorted((first, second))), 16) % 2
    if heads and _can_swap(stem, first, second, after):
        first, second, letter = second, first, OTHER_LETTER[letter]

    text = f"{stem} (A) {first}\n (B) {second}{after}"
    # Sorted words, so that "tea or coffee?" and "coffee or tea?" stay in one split.
    group = digest(*sorted(words_of(stem) or words_of(f"{first} {second}")))
    return replace(prompt, text=text, group=group, fields={"letter": letter})


def _can_swap(stem: str, first: str, second: str, after: str) -> bool:
    """Not if the wording leans on the order ("Plan B", "the latter"), or (B) may run on."""
    wording = "\n".join((stem, first, second, after))
    runs_on = bool(after) and not after.startswith("\n\n")
    return not (runs_on or _NAMES_A_LETTER.search(wording) or _NAMES_A_PLACE.search(wording))
