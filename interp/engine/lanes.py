"""The decode step. A lane is one computation, shared by rows that have drawn the same tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jaxtyping import Float
from torch import Tensor

from interp.engine.requests import Branch, Draw, Edit, Residual
from interp.engine.sampler import Pick, draw_tokens


@dataclass(eq=False)
class Lane:
    draw: Draw
    rows: list[int]  # places in `draw.streams`
    branch: Branch
    owner: Any = None
    pages: list[int] = field(default_factory=list)
    summed_from: int | None = None

    @staticmethod
    def start(draw: Draw, rows: Sequence[int], owner: Any = None) -> "Lane":
        return Lane(draw, list(rows), Branch(draw.cursor.fork()), owner)

    @property
    def position(self) -> int:
        """Of the token to feed. The first is the trunk's last, whose logits start the row."""
        return self.draw.cut - 1 + len(self.branch.tokens)

    @property
    def token(self) -> int:
        written = self.branch.tokens
        return written[-1] if written else self.draw.trunk.tokens[self.position]

    @property
    def edit(self) -> Edit | None:
        written, trunk = self.branch.edited, self.draw.trunk
        return trunk.edit if (written[-1] if written else trunk.edited[self.position]) else None

    @property
    def complete(self) -> bool:
        """No token is left to draw, though the last may still have to be fed."""
        cursor = self.branch.cursor
        at_end = self.draw.one_sentence and self.branch.tokens and cursor.at_sentence_end
        return bool(cursor.ended or at_end)

    @property
    def needs_logits(self) -> bool:
        return not self.complete and not self.branch.cursor.forced

    @property
    def needs_feeding(self) -> bool:
        draw = self.draw
        return not self.complete or draw.read or draw.one_sentence

    @property
    def needs_residual(self) -> bool:
        cursor = self.branch.cursor
        wanted = not self.branch.tokens or cursor.at_sentence_end or cursor.last_part == "answer"
        return self.draw.read and wanted

    def record(self, residual: Residual) -> None:
        branch, cursor = self.branch, self.branch.cursor
        if not branch.tokens or cursor.at_sentence_end:
            branch.residuals.append(residual.clone())
        if branch.tokens and cursor.last_part == "answer":
            # Text that passed for an answer turns out to be reasoning if a marker closes it.
            restart = branch.answer_sum is None or self.summed_from != cursor.answer_start
            branch.answer_sum = residual.float() + (0 if restart else branch.answer_sum)  # type: ignore[operator]
            self.summed_from = cursor.answer_start

    def split(self, picks: list[Pick]) -> list["Lane"]:
        """One lane for each distinct token picked, this one first."""
        groups: dict[int, list[int]] = defaultdict(list)
        for place, pick in enumerate(picks):
            groups[pick.token].append(place)
        rows = self.rows
        lanes = [self, *(self._twin() for _ in range(len(groups) - 1))]
        for lane, places in zip(lanes, groups.values(), strict=True):
            lane.rows = [rows[place] for place in places]
            lane._write(picks[places[0]])
        return lanes

    def _twin(self) -> "Lane":
        branch = self.branch
        twin = replace(
            branch,
            cursor=branch.cursor.fork(),
            tokens=branch.tokens.copy(),
            edited=branch.edited.copy(),
            residuals=branch.residuals.copy(),
        )
        return replace(self, branch=twin, pages=[])

    def _write(self, pick: Pick) -> None:
        branch, edit = self.branch, self.draw.trunk.edit
        branch.cursor.push(pick.token)
        branch.tokens.append(pick.token)
        branch.edited.append(edit is not None and edit.acts_on(branch.cursor.last_part))
        branch.logprob += pick.logprob
        if pick.odds is not None:
            branch.odds = pick.odds


def advance(
    lanes: Sequence[Lane],
    logits: Float[Tensor, "needing_logits vocab"] | None,
    residuals: Sequence[Residual],
    temperature: float,
) -> tuple[list[tuple[Lane, Lane]], list[Lane]]:
    """Take in one forward pass: the lanes that go on, each with its parent, and the finished."""
    readers = [lane for lane in lanes if lane.needs_residual]
    for lane, residual in zip(readers, residuals, strict=True):
        lane.record(residual)
    drawing = [lane for lane in lanes if lane.needs_logits]
    picks: dict[Lane, list[Pick]] = {}
    if drawing and logits is not None:
        rows = [(lane.branch.cursor, [lane.draw.streams[r] for r in lane.rows]) for lane in drawing]
        picks = dict(zip(drawing, draw_tokens(logits, rows, temperature), strict=True))
    going_on, finished = [], []
    for lane in lanes:
        if lane.complete:
            finished.append(lane)
            continue
        own = picks.get(lane) or [Pick(lane.branch.cursor.forced[0])] * len(lane.rows)
        for child in lane.split(own):
            if child.needs_feeding:
                going_on.append((child, lane))
            else:
                finished.append(child)
    return going_on, finished
