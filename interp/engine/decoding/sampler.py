"""Drawing tokens. A draw depends on its stream and its number, and never on the batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import expit
from torch import Tensor

from interp.engine.transfer import upload
from interp.errors import ForelensError
from interp.stats.streams import uniforms
from interp.text.chat import Decoding
from interp.text.cursor import Cursor

_BLOCK = 256
# Tokens tried in turn. Sorting a whole vocabulary would cost a CPU as much as the model.
_USUAL_NUCLEUS, _WIDE_NUCLEUS = 128, 2048


class Pick(NamedTuple):
    token: int
    logprob: float = 0.0
    odds: float | None = None
    choice_logits: Sequence[float] = ()
    choice_mass: float = 1.0


@dataclass(frozen=True)
class SamplingParams:
    """Temperature, then top-k, then top-p, as in transformers. Tied tokens are kept together."""

    temperature: float = 1.0
    top_p: float | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        if not self.temperature > 0:
            raise ForelensError(f"The temperature must be above 0, not {self.temperature}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ForelensError(f"top_p must be above 0 and at most 1, not {self.top_p}.")
        if self.top_k is not None and not (isinstance(self.top_k, int) and self.top_k >= 1):
            raise ForelensError(f"top_k must be a whole number from 1 up, not {self.top_k}.")

    @staticmethod
    def of(decoding: Decoding) -> "SamplingParams":
        return SamplingParams(decoding.temperature, decoding.top_p, decoding.top_k)

    def choose(self, words: Sequence[int], logprobs: Sequence[float], chance: float) -> Pick:
        """Draw one of the first two words, as if no other token could come."""
        tempered = [logprob / self.temperature for logprob in logprobs]
        odds = float(expit(tempered[0] - tempered[1]))
        if odds != 0.5 and (self.top_k == 1 or max(odds, 1 - odds) >= (self.top_p or 1)):
            odds = round(odds, 0)
        return Pick(words[int(chance >= odds)], 0.0, odds, tempered, float(np.exp(logprobs).sum()))

    def truncate_(self, weights: Float[Tensor, "row vocab"]) -> Float[Tensor, "row vocab"]:
        """Zero the weights of the tokens that cannot be drawn."""
        width = vocab = weights.shape[1]
        if self.top_k and self.top_k < vocab:
            width = self.top_k
            weights.masked_fill_(weights < weights.topk(width).values[:, -1:], 0)
        if self.top_p and self.top_p < 1:
            wanted = self.top_p * weights.sum(-1, keepdim=True)
            weights.masked_fill_(weights < _least_needed(weights, wanted, width), 0)
        return weights


def _least_needed(
    weights: Float[Tensor, "row vocab"], wanted: Float[Tensor, "row 1"], width: int
) -> Float[Tensor, "row 1"]:
    """The last weight taken, heaviest first and `width` at most, to reach the wanted sum."""

    def among(rows: slice | Tensor, count: int) -> tuple[Tensor, Tensor]:
        heaviest = weights[rows].topk(count).values
        place = torch.searchsorted(heaviest.cumsum(-1), wanted[rows])
        return heaviest.gather(1, place.clamp(max=count - 1)), place[:, 0] == count

    if weights.device.type != "cpu" or width <= _USUAL_NUCLEUS:
        return among(slice(None), width)[0]
    least, short = among(slice(None), _USUAL_NUCLEUS)
    [rows] = short.nonzero(as_tuple=True)
    for count in min(_WIDE_NUCLEUS, width), width:
        least[rows], short = among(rows, count)
        rows = rows[short]
    return least


class Draws:
    """For each row's cursor, one token from each of its streams. Overwrites `logits`.

    Nothing here waits for the device: the caller fetches `on_device` and hands it to `picks`.
    """

    def __init__(
        self,
        logits: Float[Tensor, "row vocab"],
        rows: Sequence[tuple[Cursor, Sequence[int]]],
        rule: SamplingParams,
    ) -> None:
        self.rule, logits = rule, logits.float()
        self.owners = [row for row, (_, streams) in enumerate(rows) for _ in streams]
        self.chances = uniforms(
            [one for _, streams in rows for one in streams],
            [rows[row][0].draw_number for row in self.owners],
        )
        self.choices = [cursor.choice or () for cursor, _ in rows]
        self.cells = [(row, word) for row, words in enumerate(self.choices) for word in words]
        cells = upload(self.cells, logits.device).view(-1, 2).T
        of_words = logits[*cells]
        bans = [cursor.banned for cursor, _ in rows]
        *drawn, normalisers = _draw_freely(logits, bans, self.owners, self.chances, rule)
        self.on_device = *drawn, of_words - normalisers[cells[0]]

    def picks(self, tokens: Tensor, logprobs: Tensor, of_words: Tensor) -> list[list[Pick]]:
        if not logprobs.isfinite().all():
            raise ForelensError(
                "The model's logits are not finite. Try float32 or bfloat16, or a weaker vector."
            )
        word_logprobs = dict(zip(self.cells, of_words.tolist(), strict=True))
        picks: list[list[Pick]] = [[] for _ in self.choices]
        drawn = zip(self.owners, self.chances, tokens.tolist(), logprobs.tolist(), strict=True)
        for row, chance, token, logprob in drawn:
            if words := self.choices[row]:
                own = [word_logprobs[row, word] for word in words]
                picks[row].append(self.rule.choose(words, own, chance))
            else:
                picks[row].append(Pick(token, logprob))
        return picks


def _draw_freely(
    logits: Float[Tensor, "row vocab"],
    bans: list[tuple[int, ...]],
    owners: list[int],
    chances: Float[np.ndarray, " draw"],
    rule: SamplingParams,
) -> tuple[Int[Tensor, " draw"], Float[Tensor, " draw"], Float[Tensor, " row"]]:
    """Tokens, their log-probabilities, and what turns each row's logits into those.

    It inverts the cumulative distribution: first over blocks of tokens, then within one.
    """
    device, vocab, temperature = logits.device, logits.shape[1], rule.temperature
    exact = torch.float32 if device.type == "mps" else torch.float64
    banned_mass = torch.full((len(bans),), -torch.inf, device=device)
    for ban in set(bans) - {()}:
        rows = upload([row for row, own in enumerate(bans) if own == ban], device)
        cells = rows[:, None], upload(ban, device)
        banned_mass[rows] = logits[cells].logsumexp(-1)
        logits[cells] = logits.new_full((), -torch.inf)
    untempered = None if rule == SamplingParams() else logits.logsumexp(-1)
    peak = logits.amax(-1)
    logits.sub_(peak[:, None])
    weights = rule.truncate_((logits if temperature == 1 else logits.div_(temperature)).exp_())
    whole = vocab - vocab % _BLOCK
    sums = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).sum(-1)
    blocks = torch.cat([sums, weights[:, whole:].sum(-1, keepdim=True)], dim=1).to(exact)
    allowed_mass = peak + blocks.sum(-1).log() if untempered is None else untempered
    normaliser = torch.logaddexp(allowed_mass.float(), banned_mass)

    owner = upload(owners, device)
    block, within = _invert(blocks[owner], upload(chances, device, exact))
    ids = block[:, None] * _BLOCK + torch.arange(_BLOCK, device=device)
    local = weights[owner[:, None], ids.clamp(max=vocab - 1)] * (ids < vocab)
    tokens = (block * _BLOCK + _invert(local.to(exact), within)[0]).clamp(max=vocab - 1)
    logprobs = weights[owner, tokens].log() * temperature + (peak - normaliser)[owner]
    return tokens, logprobs, normaliser


def _invert(
    weights: Float[Tensor, "draw item"], chance: Float[Tensor, " draw"]
) -> tuple[Int[Tensor, " draw"], Float[Tensor, " draw"]]:
    """The item that each chance falls in, and how far into that item it falls."""
    edges = weights.cumsum(-1)
    just_under_one = 1 - 2 * torch.finfo(weights.dtype).eps
    target = chance.clamp(0, just_under_one)[:, None] * edges[:, -1:]
    item = torch.searchsorted(edges, target, right=True).clamp(max=weights.shape[1] - 1)
    within = 1 - (edges.gather(1, item) - target) / weights.gather(1, item)
    return item[:, 0], within[:, 0]
