"""One forward pass of the hooked model, with edits and reads made by TransformerLens hooks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.requests import Edit, Read, Reading
from interp.errors import ForelensError


class _DeepEnough(Exception):
    pass


@contextmanager
def residual_hooks(
    model: Any, layers: Iterable[int], hook: Callable[[Tensor, int], Tensor | None]
) -> Iterator[None]:
    """Hook `blocks.L.hook_resid_post`, and afterwards remove these hooks and no others."""
    with ExitStack() as stack:
        for layer in layers:
            point = model.blocks[layer].hook_out
            handle = point.register_forward_hook(lambda _, __, out, layer=layer: hook(out, layer))
            stack.callback(handle.remove)
        yield


def forward(
    model: Any,
    tokens: Int[Tensor, "batch position"],
    edits: Sequence[Edit | None],
    read_at: Sequence[int],
    layers: Sequence[int],
    *,
    stop_early: bool = False,
    **inputs: Any,
) -> tuple[Any, Float[Tensor, "read layer d_model"]]:
    """The model's output, and its residuals. `edits` and `read_at` count tokens row by row.

    With `stop_early` no block past the last layer read is run, and the output is None.
    """
    places: dict[Edit, list[int]] = defaultdict(list)
    for place, edit in enumerate(edits):
        if edit is not None:
            places[edit].append(place)
    device = torch.device(model.cfg.device)
    indices = {edit: torch.tensor(own, device=device) for edit, own in places.items()}
    read_index = torch.tensor(read_at, dtype=torch.long, device=device)
    deepest = max(layers) if stop_early else model.cfg.n_layers
    hooked = {layer for edit in places for layer in edit.layers if layer <= deepest} | set(layers)
    taken: dict[int, Tensor] = {}

    def hook(residual: Float[Tensor, "batch position d_model"], layer: int) -> Tensor:
        flat = rearrange(residual, "batch position d_model -> (batch position) d_model")
        for edit, index in indices.items():
            if layer in edit.layers:
                index = index.to(flat.device)
                flat = flat.index_copy(0, index, edit.apply(flat[index]))
        taken[layer] = flat[read_index.to(flat.device)].to(device)
        if layer == deepest:
            raise _DeepEnough
        return flat.view_as(residual)

    output = None
    with residual_hooks(model, hooked, hook), suppress(_DeepEnough):
        output = model.original_model(
            input_ids=tokens.to(device),
            output_attentions=False,
            output_hidden_states=False,
            **inputs,
        )
    if silent := hooked - set(taken):
        raise ForelensError(f"The residual hook of layer {min(silent)} never fired in this model.")
    if not layers:
        return output, torch.empty(len(read_at), 0, model.cfg.d_model)
    return output, torch.stack([taken[layer] for layer in layers], dim=1)


class ReadProgress:
    """Gathers a `Reading` from the passes over successive chunks of its trunk."""

    def __init__(self, read: Read) -> None:
        self.read, self.reading = read, Reading()
        self._kept, self._summed, self._scored = map(
            set, (read.positions, read.summed, read.scored)
        )
        self._found: dict[int, Tensor] = {}

    def residuals_in(self, chunk: range) -> list[int]:
        return [place for place in chunk if place in self._kept or place in self._summed]

    def logits_in(self, chunk: range) -> list[int]:
        return [place for place in chunk if place + 1 in self._scored]

    def take(
        self,
        chunk: range,
        residuals: Float[Tensor, "read layer d_model"],
        logits: Float[Tensor, "scored vocab"] | None,
    ) -> None:
        reading, places = self.reading, self.residuals_in(chunk)
        kept = [row for row, place in enumerate(places) if place in self._kept]
        self._found.update(zip((places[row] for row in kept), residuals[kept], strict=True))
        if summed := [row for row, place in enumerate(places) if place in self._summed]:
            total = residuals[summed].float().sum(0)
            before = reading.residual_sum
            reading.residual_sum = total if before is None else before + total
        if logits is not None and len(logits):
            targets = [self.read.trunk.tokens[place + 1] for place in self.logits_in(chunk)]
            chosen = logits[range(len(targets)), targets].float()
            reading.logprob += float((chosen - logits.float().logsumexp(-1)).sum())
        if chunk.stop == len(self.read.trunk.tokens):
            reading.residuals = [self._found[place] for place in self.read.positions]
