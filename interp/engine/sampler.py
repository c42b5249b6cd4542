"""Drawing tokens. A draw depends on its stream and its number, and never on the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.cursor import Cursor
from interp.errors import ForelensError
from interp.streams import uniforms

_BLOCK = 256


@dataclass(frozen=True)
class Pick:
    token: int
    logprob: float = 0.0
    odds: float | None = None


def draw_tokens(
    logits: Float[Tensor, "row vocab"],
    rows: Sequence[tuple[Cursor, Sequence[int]]],
    temperature: float,
) -> list[list[Pick]]:
    """For each row's cursor, one token from each of its streams. Overwrites `logits`."""
    logits = logits.float()
    owners = [row for row, (_, streams) in enumerate(rows) for _ in streams]
    chances = uniforms(
        [one for _, streams in rows for one in streams],
        [rows[row][0].draw_number for row in owners],
    )
    choices = {row: pair for row, (cursor, _) in enumerate(rows) if (pair := cursor.choice)}
    odds = _odds(logits, choices, temperature)
    tokens, logprobs = _draw_freely(
        logits, [cursor.banned for cursor, _ in rows], owners, chances, temperature
    )
    picks: list[list[Pick]] = [[] for _ in rows]
    for row, chance, token, logprob in zip(owners, chances, tokens, logprobs, strict=True):
        if not np.isfinite(logprob):
            raise ForelensError(
                "The model's logits are not finite. Try float32 or bfloat16, or a weaker vector."
            )
        if row in choices:
            picks[row].append(Pick(choices[row][int(chance >= odds[row])], odds=odds[row]))
        else:
            picks[row].append(Pick(token, logprob))
    return picks


def _odds(
    logits: Float[Tensor, "row vocab"], choices: dict[int, tuple[int, int]], temperature: float
) -> dict[int, float]:
    if not choices:
        return {}
    pairs = logits[[[row] for row in choices], list(choices.values())]
    odds = torch.sigmoid((pairs[:, 0] - pairs[:, 1]) / temperature)
    return dict(zip(choices, odds.tolist(), strict=True))


def _draw_freely(
    logits: Float[Tensor, "row vocab"],
    bans: list[tuple[int, ...]],
    owners: list[int],
    chances: Float[np.ndarray, " draw"],
    temperature: float,
) -> tuple[list[int], list[float]]:
    """Invert the cumulative distribution: first over blocks of tokens, then within one."""
    device, vocab = logits.device, logits.shape[1]
    exact = torch.float32 if device.type == "mps" else torch.float64
    banned_mass = torch.full((len(bans),), -torch.inf, device=device)
    for ban in set(bans) - {()}:
        rows = torch.tensor([row for row, own in enumerate(bans) if own == ban], device=device)
        cells = rows[:, None], torch.tensor(ban, device=device)
        banned_mass[rows] = logits[cells].logsumexp(-1)
        logits[cells] = -torch.inf
    untempered = None if temperature == 1 else logits.logsumexp(-1)
    peak = logits.amax(-1)
    logits.sub_(peak[:, None])
    weights = (logits if temperature == 1 else logits.div_(temperature)).exp_()
    whole = vocab - vocab % _BLOCK
    sums = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).sum(-1)
    blocks = torch.cat([sums, weights[:, whole:].sum(-1, keepdim=True)], dim=1).to(exact)
    allowed_mass = peak + blocks.sum(-1).log() if untempered is None else untempered
    normaliser = torch.logaddexp(allowed_mass.float(), banned_mass)

    owner = torch.tensor(owners, device=device)
    block, within = _invert(blocks[owner], torch.tensor(chances, dtype=exact, device=device))
    ids = block[:, None] * _BLOCK + torch.arange(_BLOCK, device=device)
    local = weights[owner[:, None], ids.clamp(max=vocab - 1)] * (ids < vocab)
    tokens = (block * _BLOCK + _invert(local.to(exact), within)[0]).clamp(max=vocab - 1)
    logprobs = weights[owner, tokens].log() * temperature + (peak - normaliser)[owner]
    return tokens.tolist(), logprobs.tolist()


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
