"""The decode step. A lane is one computation, shared by rows that have drawn the same tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxtyping import Float
from torch import Tensor

from interp.engine.requests import Branch, Draw, Edit, Residual, Trunk
from interp.engine.sampler import DrawRule, Draws, Pick
from interp.engine.storage import Chain
from interp.engine.taps import Means
from interp.engine.transfer import download


@dataclass(eq=False)
class Lane:
    draw: Draw
    rows: list[int]  # places in `draw.streams`
    branch: Branch
    place: int  # of the draw in its request
    means: Means
    chain: Chain | None = None
    summed_from: int | None = None
    done: bool = False

    @staticmethod
    def start(draw: Draw, place: int, means: Means) -> "Lane":
        return Lane(draw, list(range(len(draw.streams))), Branch(draw.cursor.fork()), place, means)

    def detach(self, count: int) -> "Lane":
        """A lane of its own for the first so many rows."""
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
        return replace(self, branch=twin, chain=None)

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
    lanes: Sequence[Lane],
    logits: Float[Tensor, "needing_logits vocab"] | None,
    residuals: Float[Tensor, "needing_residual layer d_model"],
    rule: DrawRule,
) -> tuple[dict[Lane, list[Pick]], Float[Tensor, "needing_residual layer d_model"]]:
    """The tokens drawn, and the residuals, both brought to the CPU in one wait."""
    drawing = [lane for lane in lanes if lane.needs_logits]
    if not drawing or logits is None:
        return {}, download(residuals)[0] if len(residuals) else residuals
    rows = [(lane.branch.cursor, [lane.draw.streams[r] for r in lane.rows]) for lane in drawing]
    draws = Draws(logits, rows, rule)
    *found, residuals = download(*draws.on_device, residuals)
    return dict(zip(drawing, draws.picks(*found), strict=True)), residuals


def advance(
    lanes: Sequence[Lane],
    picks: dict[Lane, list[Pick]],
    residuals: Float[Tensor, "needing_residual layer d_model"],
) -> dict[Lane, list[Lane]]:
    """Take in one forward pass. Returns what each lane has become, itself first."""
    readers = [lane for lane in lanes if lane.needs_residual]
    for lane, residual in zip(readers, residuals, strict=True):
        lane.record(residual)
    children = {}
    for lane in lanes:
        if lane.complete:
            lane.done, children[lane] = True, [lane]
        else:
            own = picks.get(lane) or [Pick(lane.branch.cursor.forced[0])] * len(lane.rows)
            children[lane] = lane.split(own)
    return children
