"""Residuals at the sentence ends of any text."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import checked
from interp.engine import Engine
from interp.engine.requests import Program, Read, Trunk
from interp.errors import ForelensError
from interp.model import load_model
from interp.pools import get_pool, pool_rows
from interp.text.sentences import split_sentences


@checked
def sentence_activations(
    model: Any,
    text: str,
    layers: int | Iterable[int] | None = None,
    *,
    hook: str = "resid_post",
    pool: str = "last",
    prepend_bos: bool | None = None,
) -> Float[Tensor, "sentence layer d_model"]:
    """The activations at `hook` for each piece of `split_sentences(text)`.

    `pool` takes its `last` token, the `mean` of its tokens, the `running` mean of the last tokens
    so far, or `both` of `last` and `running` side by side.
    Text gains a start token when `model.to_tokens` would add one, unless it has one already.
    """
    if get_pool(pool).asked:
        raise ForelensError(f"The pool {pool!r} needs a prompt and a response. Use a Study.")
    model = load_model(model)
    if layers is None:
        layers = range(model.cfg.n_layers)
    chosen = list(layers) if isinstance(layers, Iterable) else [layers]
    if not text or not chosen:
        raise ForelensError("There is nothing to read: the text or the list of layers is empty.")
    tokens, ends = tokenize_sentences(model.tokenizer, split_sentences(text))
    bos = model.tokenizer.bos_token_id
    wants_bos = model.cfg.default_prepend_bos if prepend_bos is None else prepend_bos
    if wants_bos and tokens[0] != bos:
        tokens, ends = [bos, *tokens], [end + 1 for end in ends]
    if len(tokens) > model.cfg.n_ctx:
        raise ForelensError(
            f"The text has {len(tokens)} tokens, and the model's context is {model.cfg.n_ctx}."
        )
    taps = [get_pool(pool).tap(layer, hook) for layer in chosen]
    start = min(int(tokens[0] == bos), ends[0] - 1)  # a start token's huge residual is no part
    program = read_positions(tokens, [end - 1 for end in ends], start)
    [found] = Engine(model).run([program], taps, residuals_only=True)
    if get_pool(pool).reads == ("last",):
        return found
    steps = np.arange(1, len(found) + 1)
    return torch.stack([pool_rows(pool, layer, steps) for layer in found.unbind(1)], dim=1)


def read_positions(
    tokens: list[int], positions: list[int], start: int | None = None
) -> Program[Float[Tensor, "position layer d_model"]]:
    reading = yield Read(Trunk(tokens), positions, start=start)
    return torch.stack(reading.residuals)


def tokenize_sentences(tokenizer: Any, sentences: list[str]) -> tuple[list[int], list[int]]:
    """The ids of the joined text, and how many it takes to cover each sentence."""
    encoded = tokenizer("".join(sentences), add_special_tokens=False, return_offsets_mapping=True)
    starts = [start for start, _ in encoded.offset_mapping]
    return encoded.input_ids, [bisect_left(starts, end) for end in accumulate(map(len, sentences))]
