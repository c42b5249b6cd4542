"""The decode step. A group is one computation, shared by rows that have drawn the same tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxtyping import Float
from torch import Tensor

from interp.engine.attention.kv_cache import PageTable
from interp.engine.decoding.sampler import Draws, Pick, SamplingParams
from interp.engine.forward.taps import Means
from interp.engine.requests import Branch, Draw, Edit, Residual, Trunk
from interp.engine.transfer import download


@dataclass(eq=False)
class SequenceGroup:
    draw: Draw
    rows: list[int]  # places in `draw.streams`
    branch: Branch
    place: int  # of the draw in its request
    means: Means
    table: PageTable | None = None
    summed_from: int | None = None
    done: bool = False

    @staticmethod
    def start(draw: Draw, place: int, means: Means) -> "SequenceGroup":
        return SequenceGroup(
            draw, list(range(len(draw.streams))), Branch(draw.cursor.fork()), place, means
        )

    def detach(self, count: int) -> "SequenceGroup":
        """A group of its own for the first so many rows."""
        twin = self._twin()
        twin.rows, self.rows = self.rows[:count], self.rows[count:]
        return twin

    @property
    def sequence(self) -> Trunk:
        trunk, cut, branch = self.draw.trunk, self.draw.cut, self.branch
        return Trunk(
            trunk.tokens[:cut] + branch.tokens, trunk.edit, trunk.edited[:cut] + branch.edited
        )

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
    def needs_residual(self) -> bool:
        if not self.draw.read or self.means.columns:
            return self.draw.read
        cursor = self.branch.cursor
        return not self.branch.tokens or cursor.at_sentence_end or cursor.last_part == "answer"

    @property
    def tokens_to_draw(self) -> int:
        """In the next step, counted for each row as `tokens_spent` counts them."""
        return 0 if self.complete else len(self.rows)

    def record(self, residual: Residual) -> None:
        branch, cursor = self.branch, self.branch.cursor
        if self.means.columns:
            self.means = self.means.plus(residual[None])
        if not branch.tokens or cursor.at_sentence_end:
            kept, self.means = self.means.close(residual)
            branch.residuals.append(kept)
        if branch.tokens and cursor.last_part == "answer":
            # Text that passed for an answer turns out to be reasoning if a marker closes it.
            restart = branch.answer_sum is None or self.summed_from != cursor.answer_start
            branch.answer_sum = residual.float() + (0 if restart else branch.answer_sum)  # type: ignore[operator]
            self.summed_from = cursor.answer_start

    def split(self, picks: list[Pick]) -> list["SequenceGroup"]:
        """One group for each distinct token picked, this one first."""
        by_token: dict[int, list[int]] = defaultdict(list)
        for place, pick in enumerate(picks):
            by_token[pick.token].append(place)
        rows = self.rows
        groups = [self, *(self._twin() for _ in range(len(by_token) - 1))]
        for group, places in zip(groups, by_token.values(), strict=True):
            group.rows = [rows[place] for place in places]
            group._write(picks[places[0]])
        return groups

    def _twin(self) -> "SequenceGroup":
        branch = self.branch
        twin = replace(
            branch,
            cursor=branch.cursor.fork(),
            tokens=branch.tokens.copy(),
            edited=branch.edited.copy(),
            residuals=branch.residuals.copy(),
        )
        return replace(self, branch=twin, table=None)

    def _write(self, pick: Pick) -> None:
        branch, edit = self.branch, self.draw.trunk.edit
        branch.cursor.push(pick.token)
        branch.tokens.append(pick.token)
        branch.edited.append(edit is not None and edit.acts_on(branch.cursor.last_part))
        branch.logprob += pick.logprob
        self.done = self.complete and not self.draw.read
        if pick.odds is not None:
            branch.odds, branch.choice_logits = pick.odds, pick.choice_logits
            branch.choice_mass = pick.choice_mass


def draw_for(
    groups: Sequence[SequenceGroup],
    logits: Float[Tensor, "needing_logits vocab"] | None,
    residuals: Float[Tensor, "needing_residual layer d_model"],
    rule: SamplingParams,
) -> tuple[dict[SequenceGroup, list[Pick]], Float[Tensor, "needing_residual layer d_model"]]:
    """The tokens drawn, and the residuals, both brought to the CPU in one wait."""
    drawing = [group for group in groups if group.needs_logits]
    if not drawing or logits is None:
        return {}, download(residuals)[0] if len(residuals) else residuals
    rows = [(group.branch.cursor, [group.draw.streams[r] for r in group.rows]) for group in drawing]
    draws = Draws(logits, rows, rule)
    *found, residuals = download(*draws.on_device, residuals)
    return dict(zip(drawing, draws.picks(*found), strict=True)), residuals


def advance(
    groups: Sequence[SequenceGroup],
    picks: dict[SequenceGroup, list[Pick]],
    residuals: Float[Tensor, "needing_residual layer d_model"],
) -> dict[SequenceGroup, list[SequenceGroup]]:
    """Take in one forward pass. Returns what each group has become, itself first."""
    readers = [group for group in groups if group.needs_residual]
    for group, residual in zip(readers, residuals, strict=True):
        group.record(residual)
    children = {}
    for group in groups:
        if group.complete:
            group.done, children[group] = True, [group]
        else:
            own = picks.get(group) or [Pick(group.branch.cursor.forced[0])] * len(group.rows)
            children[group] = group.split(own)
    return children
