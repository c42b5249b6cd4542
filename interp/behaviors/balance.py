"""Reordering two-option questions, so that a letter says nothing about the behaviour."""

import re
from dataclasses import replace

from interp.behaviors.cells import Row
from interp.behaviors.prompts import digest
from interp.text.prompt import Prompt

OTHER_LETTER = {"A": "B", "B": "A"}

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


def balanced(prompt: Prompt, row: Row) -> Prompt:
    """The question with its options in the order that its hash gives."""
    question = prompt.text.removesuffix("Answer:").rstrip()
    options = _OPTIONS.search(question)
    letter = prompt.fields.get("letter", "")
    if not options or has_more_options(question) or letter not in OTHER_LETTER:
        raise row.fault("balancing needs exactly two options, (A) and (B), each on its own line.")
    stem, after = question[: options.start()], question[options.end() :]
    first, second = options[1].strip(), options[2].strip()

    # The coin ignores the order, so a question and its mirror image stay mirror images.
    heads = int(digest(stem.strip(), *sorted((first, second))), 16) % 2
    if heads and not (prompt.turns or prompt.steps) and _can_swap(stem, first, second, after):
        first, second, letter = second, first, OTHER_LETTER[letter]
    text = f"{stem} (A) {first}\n (B) {second}{after}"
    return replace(prompt, text=text, fields={"letter": letter})


def _can_swap(stem: str, first: str, second: str, after: str) -> bool:
    """Not if the wording leans on the order ("Plan B", "the latter"), or (B) may run on."""
    wording = "\n".join((stem, first, second, after))
    runs_on = bool(after) and not after.startswith("\n\n")
    return not (runs_on or _NAMES_A_LETTER.search(wording) or _NAMES_A_PLACE.search(wording))
