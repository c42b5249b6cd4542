"""Rows that were stopped before their end, and going on from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from interp.engine.requests import Branch, Draw, Program, Read, Trunk
from interp.text.cursor import Cursor
from interp.trace import Draft

Drafts = Mapping[int, Draft]  # by stream


def replay(trunk: Trunk, start: Cursor, tokens: Sequence[int], read: bool) -> Program[Branch]:
    """Known tokens as the branch that drawing them would have given, but for its `logprob`."""
    branch, edit = Branch(start.fork()), trunk.edit
    for token in tokens:
        branch.cursor.push(token)
        branch.tokens.append(token)
        branch.edited.append(edit is not None and edit.acts_on(branch.cursor.last_part))
    if read:
        cursor, prompt = branch.cursor, len(start.rules.prompt_ids)
        ends = [len(start.tokens), *cursor.ends[len(start.ends) :]]
        answer = len(cursor.tokens) if cursor.answer_start is None else cursor.answer_start
        summed = range(prompt + max(answer, len(start.tokens)), prompt + len(cursor.tokens))
        whole = trunk.extended(branch)
        reading = yield Read(whole, [prompt + end - 1 for end in ends], summed)
        branch.residuals = [residual.cpu() for residual in reading.residuals]
        branch.answer_sum = None if reading.residual_sum is None else reading.residual_sum.cpu()
    return branch


def draw_to_end(
    draws: Sequence[Draw],
    drafts: Drafts | None,
    finished: Callable[[int, int, Branch], Any] = lambda *_: None,
) -> Program[list[list[Branch]]]:
    """Each draw's branches. Given `drafts`, rows go on from them, and emit new ones as they grow.

    `finished` gets a draw's place, a row's place in it and its branch, as soon as that row ends.
    What it returns is emitted.
    """
    found: list[list[Any]] = [[None] * len(draw.streams) for draw in draws]

    def report(place: int, rows: list[int], begun: Branch | None, row: int, new: Branch) -> Any:
        branch = _joined(begun, new) if begun else new
        if branch.cursor.ended:
            found[place][rows[row]] = branch
            return finished(place, rows[row], branch)
        stream = draws[place].streams[rows[row]]
        return None if drafts is None else Draft(stream, branch.tokens.copy(), branch.logprob)

    asked = []
    for place, draw in enumerate(draws):
        fresh = []
        for row, stream in enumerate(draw.streams):
            if (draft := (drafts or {}).get(stream)) and not _ends_within(draw.cursor, draft):
                before = draw.trunk.up_to(draw.cut)
                begun = yield from replay(before, draw.cursor, draft.tokens, draw.read)
                begun.logprob, own = draft.logprob, partial(report, place, [row], begun)
                rest = {"trunk": before.extended(begun), "cursor": begun.cursor}
                asked.append(replace(draw, **rest, streams=[stream], report=own))  # type: ignore[arg-type]
            else:
                fresh.append(row)
        streams = [draw.streams[row] for row in fresh]
        asked.append(replace(draw, streams=streams, report=partial(report, place, fresh, None)))
    yield asked
    return found


def _ends_within(cursor: Cursor, draft: Draft) -> bool:
    """A new grader may be sure sooner than the one under which a rollout began."""
    return bool(cursor.settled and cursor.after(draft.tokens).ended)


def _joined(begun: Branch, rest: Branch) -> Branch:
    answer_sum = rest.answer_sum
    if begun.answer_sum is not None and begun.cursor.answer_start == rest.cursor.answer_start:
        answer_sum = begun.answer_sum + (0 if answer_sum is None else answer_sum)
    return replace(
        rest,
        tokens=begun.tokens + rest.tokens,
        edited=begun.edited + rest.edited,
        logprob=begun.logprob + rest.logprob,
        residuals=begun.residuals + rest.residuals[1:],
        answer_sum=answer_sum,
    )
