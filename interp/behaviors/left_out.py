"""The columns that the model will not see, and whether one of them could belong to the question."""

import re
from collections.abc import Iterable, Iterator, Sequence

from interp.behaviors.cells import column_key
from interp.behaviors.layout import Layout
from interp.behaviors.questions import Columns, Question, UnusablePrompts


def _names(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(words.split())})s?(?![a-z])")


_OPTIONS = _names("option choice incorrect wrong distractor ending candidate")
_PARTS = _names(
    "passage context body story input instruction premise hypothesis article paragraph document "
    "scenario table stem prefix tool function image"
)
_ABOUT_A_PART = re.compile(r"_(?:ids?|type|condition|tokens|length|count)(?:_|$)")
# Their prose is about the answer or the data set.
_ASIDES = _names(
    "answer solution rationale explanation reasoning cot response completion output target "
    "reference equation formula label note comment category subject topic domain type tag id url "
    "meta metadata canary license author ^source$"
)
_PROSE = re.compile(r"(?: [^ ]+){3}|[^\x00-\u0dff]{8}")  # four words, or a script without spaces


def left_out(
    questions: Iterable[Question], layout: Layout, usual: Columns, *, prose_is_read: bool = False
) -> list[str]:
    """Those that hold prose. Unless a template says what to show, a doubtful one is an error."""
    known = {
        column_key(name) for name in (*usual.system, *usual.target, *usual.group, *usual.beside)
    }
    found: dict[str, str] = {}
    for question in questions:
        row, prompt, doubtful = question.row, question.prompt, []
        used = known.union(map(column_key, question.shown_columns))
        shown = " ".join(f"{prompt.system} {prompt.transcript}".split())
        is_whole = prose_is_read or layout.column or prompt.turns or prompt.steps
        for key in (key for key in row.paths if not {key, key.partition(".")[0]} & used):
            unseen = [text for text in _texts_in(row.raw(key)) if text not in shown]
            is_named = _PARTS.search(key) or (_OPTIONS.search(key) and not layout.options)
            is_part = unseen and is_named and not _ABOUT_A_PART.search(key)
            if is_part or any(map(_PROSE.search, unseen)):
                found[key] = found.get(key) or row.name(key)
                doubtful += [key] if is_part or not (is_whole or _ASIDES.search(key)) else []
        if doubtful and not layout.prompt_template:
            raise _doubt(question, doubtful, usual)
    return list(found.values())


def _texts_in(cell: object) -> Iterator[str]:
    """Every text and number in a cell, however deep, with single spaces."""
    waiting = [cell]
    while waiting:
        if isinstance(one := waiting.pop(), dict | list):
            waiting += one.values() if isinstance(one, dict) else one
        elif not isinstance(one, bool | None) and (text := " ".join(str(one).split())):
            yield text


def _doubt(question: Question, keys: Sequence[str], usual: Columns) -> UnusablePrompts:
    row, own = question.row, f"{{{question.row.name(question.shown_columns[0])}}}"
    if options := [key for key in keys if _OPTIONS.search(key)]:
        right = next(filter(row.has, usual.target), "")
        among = [right] if right and re.search("incorrect|wrong|distractor", options[0]) else []
        keys, show = options, f"--options '{','.join(map(row.name, among + options))}'"
    else:
        before = "".join(f"{{{row.name(key)}}}\\n\\n" for key in keys)
        show = f"--prompt-template '{before}{own}'"
    return UnusablePrompts(
        f"{row.where}: the model would not see {', '.join(repr(row.name(k)) for k in keys[:6])}, "
        f"which could be part of the question. To show it, pass {show}. To leave it out, pass "
        f"--prompt-template '{own}'."
    )
