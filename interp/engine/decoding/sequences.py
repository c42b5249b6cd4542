"""The decode step. Rows that have drawn the same tokens so far are computed once, as a group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from jaxtyping import Float
from torch import Tensor

from interp.engine.attention.kv_cache import PageTable
from interp.engine.decoding.sampler import Draws, Pick, SamplingParams
from interp.engine.forward.wiring import Means
from interp.engine.requests import Branch, Draw, Edit, Residual, Trunk
from interp.engine.transfer import download, upload


@dataclass(eq=False)
class SequenceGroup:
    draw: Draw
    rows: list[int]  # places in `draw.streams`
    branch: Branch
    place: int  # of the draw in its request
    sampling: SamplingParams
    means: Means
    table: PageTable | None = None
    summed_from: int | None = None
    complete: bool = False  # no token is left to draw, though the last may still have to be fed
    done: bool = False

    @staticmethod
    def start(draw: Draw, place: int, sampling: SamplingParams, means: Means) -> "SequenceGroup":
        branch = Branch(draw.cursor.after(draw.told), list(draw.told), [False] * len(draw.told))
        rows, ended = list(range(len(draw.streams))), bool(branch.cursor.ended)
        return SequenceGroup(draw, rows, branch, place, sampling, means, complete=ended)

    def restarted(self) -> "SequenceGroup":
        """The same streams will draw the same tokens again."""
        fresh = SequenceGroup.start(self.draw, self.place, self.sampling, Means(self.means.columns))
        return replace(fresh, rows=self.rows)

    def detach(self, count: int) -> "SequenceGroup":
        """A group of its own for the first so many rows."""
        twin = self._twin()
        twin.rows, self.rows = self.rows[:count], self.rows[count:]
        return twin

    @property
    def streams(self) -> list[int]:
        return [self.draw.streams[row] for row in self.rows]

    @property
    def sequence(self) -> Trunk:
        return self.draw.trunk.up_to(self.draw.cut).extended(self.branch)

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
        return 0 if self.complete or self.draw.told else len(self.rows)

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
        if len(picks) == 1:
            self._write(picks[0])
            return [self]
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
        return replace(self, branch=self.branch.copy(), table=None)

    def _write(self, pick: Pick) -> None:
        branch, edit = self.branch, self.draw.trunk.edit
        branch.cursor.push(pick.token)
        branch.tokens.append(pick.token)
        branch.edited.append(edit is not None and edit.acts_on(branch.cursor.last_part))
        branch.logprob += pick.logprob
        cursor = branch.cursor
        self.complete = bool(cursor.ended or (self.draw.one_sentence and cursor.at_sentence_end))
        self.done = self.complete and not self.draw.read
        if pick.odds is not None:
            branch.odds, branch.choice_logits = pick.odds, pick.choice_logits
            branch.choice_mass = pick.choice_mass


def draw_for(
    groups: Sequence[SequenceGroup],
    logits: Float[Tensor, "needing_logits vocab"] | None,
    residuals: Float[Tensor, "needing_residual layer d_model"],
) -> tuple[dict[SequenceGroup, list[Pick]], Float[Tensor, "needing_residual layer d_model"]]:
    """The tokens drawn, and the residuals, both brought to the CPU in one wait."""
    drawing = [group for group in groups if group.needs_logits]
    if not drawing or logits is None:
        return {}, download(residuals)[0] if len(residuals) else residuals
    alike: dict[SamplingParams, list[int]] = defaultdict(list)
    for row, group in enumerate(drawing):
        alike[group.sampling].append(row)
    draws = [
        Draws(
            logits if len(alike) == 1 else logits[upload(rows, logits.device)],
            [(drawing[row].branch.cursor, drawing[row].streams) for row in rows],
            sampling,
        )
        for sampling, rows in alike.items()
    ]
    residuals, *found = download(residuals, *(part for own in draws for part in own.on_device))
    fetched, picks = iter(found), dict[SequenceGroup, list[Pick]]()
    for own, rows in zip(draws, alike.values(), strict=True):
        picked = own.picks(*islice(fetched, len(own.on_device)))
        picks |= zip((drawing[row] for row in rows), picked, strict=True)
    return picks, residuals


def advance(
    groups: Sequence[SequenceGroup],
    picks: dict[SequenceGroup, list[Pick]],
    residuals: Iterable[Residual],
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
