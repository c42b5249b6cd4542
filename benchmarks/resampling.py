"""The resampling that is timed: the same rollouts on the engine, and three ways on transformers."""

import copy
import math
import random
from collections import defaultdict
from dataclasses import dataclass

import torch
import transformers
from workloads import PLAIN_SAMPLING, endless_chat

from interp.engine.requests import Draw, Trunk
from interp.stats.streams import stream

# Every cut is one token past a page's end, so that no peer has to compute part of a page again.
PROMPT_TOKENS, BETWEEN_CUTS, ROLLOUTS_AT_A_CUT = 97, 64, 16
# SmolLM3-3B on two-option questions: the median response, and the spread of its logarithm.
RESPONSE_TOKENS, SPREAD = 485, 0.42


def planned_rollouts(most_tokens):
    """Where each rollout starts in the trunk and how many tokens it writes, on every side alike."""
    lengths, rollouts = random.Random(0), []
    for written in range(0, RESPONSE_TOKENS, BETWEEN_CUTS):
        for _ in range(ROLLOUTS_AT_A_CUT):
            whole = round(lengths.lognormvariate(math.log(RESPONSE_TOKENS), SPREAD))
            rollouts.append((PROMPT_TOKENS + written, min(max(16, whole - written), most_tokens)))
    return rollouts


@dataclass
class Resampling:
    trunk: list[int]
    rollouts: list[tuple[int, int]]
    cache_bytes: float

    def on_engine(self, engine, responses=1, on_step=None):
        """Each rollout is a draw of its own, so none gains by starting with another's tokens."""
        chat = endless_chat(engine.model)

        def program(response):
            trunk = Trunk(self.trunk[response:] + self.trunk[:response])
            replies = yield [
                Draw(trunk, chat.follow(trunk.tokens[:cut], length), [stream(row)])
                for row, (cut, length) in enumerate(self.rollouts)
            ]
            return sum(len(branch.tokens) for [branch] in replies)

        return sum(engine.run(map(program, range(responses)), on_step=on_step))

    def by_generate(self, plain):
        """The trunk is prefilled once. `generate` gets its cache, cropped, for each cut."""
        whole, lengths_at, written = self._prefilled(plain), defaultdict(list), 0
        for cut, length in self.rollouts:
            lengths_at[cut].append(length)
        for cut, lengths in lengths_at.items():
            ids = torch.tensor([self.trunk[:cut]] * len(lengths), device=plain.device)
            ends = cut + torch.tensor(lengths, device=plain.device)
            out = plain.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                past_key_values=_repeated(whole, cut - 1, len(lengths)),
                max_new_tokens=max(lengths),
                stopping_criteria=[lambda ids, _, ends=ends: ids.shape[1] >= ends],
                eos_token_id=None,
                pad_token_id=0,
                **PLAIN_SAMPLING,
            )
            written += int((ends.clamp(max=out.shape[1]) - cut).sum())
        return written

    def by_loop(self, plain, most_rows):
        """A decoding loop on that cache, for several cuts at once, which drops rows as they end."""
        whole, waiting, written = self._prefilled(plain), sorted(self.rollouts), 0
        while waiting:
            rows = 1
            while rows < min(most_rows, len(waiting)) and self._fits(plain, waiting[: rows + 1]):
                rows += 1
            batch, waiting = waiting[:rows], waiting[rows:]
            cuts, left = torch.tensor(batch, device=plain.device).T
            seen = batch[-1][0] - 1
            cache, places = _repeated(whole, seen, rows), cuts[:, None] - 1
            mask = (torch.arange(seen, device=plain.device) < places).long()
            tokens = torch.tensor(self.trunk, device=plain.device)[places]
            while len(tokens):
                mask = torch.nn.functional.pad(mask, (0, 1), value=1)
                logits = plain(tokens, mask, position_ids=places, past_key_values=cache).logits
                tokens = torch.multinomial(logits[:, -1].float().softmax(-1), 1)
                written, places, left = written + len(tokens), places + 1, left - 1
                if not left.all():
                    [kept] = left.nonzero(as_tuple=True)
                    tokens, mask, places, left = (x[kept] for x in (tokens, mask, places, left))
                    cache.batch_select_indices(kept)
        return written

    def by_continuous_batching(self, plain):
        """Pages that rows share, once a first request has computed the trunk's."""
        page = 16
        pages = int(self.cache_bytes / _bytes_per_token(plain) / page)
        with plain.continuous_batching_context_manager(
            transformers.GenerationConfig(eos_token_id=-1, pad_token_id=0, **PLAIN_SAMPLING),
            continuous_batching_config=transformers.ContinuousBatchingConfig(
                page_size=page, num_blocks=pages, max_batch_tokens=256
            ),
            warmup=False,
        ) as batches:
            batches.add_request(self.trunk, max_new_tokens=1)
            batches.get_result()
            for cut, length in self.rollouts:
                batches.add_request(self.trunk[:cut], max_new_tokens=length)
            return sum(len(batches.get_result().generated_tokens) for _ in self.rollouts)

    def _prefilled(self, plain):
        trunk = torch.tensor([self.trunk], device=plain.device)
        return plain(trunk, logits_to_keep=1).past_key_values

    def _fits(self, plain, batch):
        longest = max(cut for cut, _ in batch)
        ends = sorted((longest + length for _, length in batch), reverse=True)
        most_tokens = max(rows * end for rows, end in enumerate(ends, 1))
        return most_tokens * _bytes_per_token(plain) <= self.cache_bytes


def _repeated(cache, length, rows):
    cache = copy.deepcopy(cache)
    cache.crop(length - cache.get_seq_length())
    cache.batch_repeat_interleave(rows)
    return cache


def _bytes_per_token(plain):
    keys = plain.model.layers[0].self_attn.k_proj.out_features
    return 2 * plain.config.num_hidden_layers * keys * plain.dtype.itemsize
