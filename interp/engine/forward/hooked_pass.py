"""One forward pass of the hooked model, with edits and reads made by TransformerLens hooks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.engine.hooks import in_turn
from interp.engine.interventions import at_positions
from interp.engine.requests import Edit
from interp.engine.transfer import upload
from interp.errors import ForelensError


class _DeepEnough(Exception):
    pass


def forward(
    model: Any,
    tokens: Sequence[Sequence[int]],
    edits: Sequence[Edit | None],
    read_at: Sequence[int],
    logits_at: Sequence[int],
    points: Sequence[HookPoint],
    *,
    hooked: Sequence[tuple[Mapping[HookPoint, Sequence[Callable[..., Any]]], list[int]]] = (),
    stop_early: bool = False,
    positions: Sequence[int] | None = None,
    **inputs: Any,
) -> tuple[Any, Float[Tensor, "read layer d_model"]]:
    """The model's output, and what passed through `points`.

    `edits` and `read_at` count tokens row by row. `logits_at` and `positions` are the same for
    every row. `hooked` has hooks, with the places in a single row of the tokens that they act on.
    With `stop_early` nothing past the last point is run, and the output is None.
    """
    places: dict[Edit, list[int]] = defaultdict(list)
    for place, edit in enumerate(edits):
        if edit is not None:
            places[edit].append(place)
    device = torch.device(model.cfg.device)
    indices = {edit: upload(own, device) for edit, own in places.items()}
    read_index = upload(read_at, device)
    # In a model that is spread over devices, only an index on the CPU suits every one of them.
    spread = hasattr(model.original_model, "_hf_hook")
    inputs["logits_to_keep"] = upload(logits_at, torch.device("cpu") if spread else device)
    if positions is not None:
        inputs["position_ids"] = upload([positions], device)
    edited: dict[HookPoint, list[Edit]] = defaultdict(list)
    for edit in places:
        for layer in edit.layers:
            edited[model.blocks[layer].hook_out].append(edit)
    silent, wanted = {*edited, *points}, set(points)
    own_hooks = [
        (hooks, upload(at, device), [(positions or ())[n] for n in at]) for hooks, at in hooked
    ]
    taken: dict[HookPoint, Tensor] = {}

    def hook(point: HookPoint, _: Any, activation: Float[Tensor, "... d_model"]) -> Tensor:
        silent.discard(point)
        for hooks, index, their_positions in own_hooks:
            if point in hooks:
                index = index.to(activation.device)
                with at_positions(their_positions):
                    changed = in_turn(point, hooks[point], activation.index_select(1, index))
                activation = activation.index_copy(1, index, changed)
        if point not in wanted and point not in edited:
            return activation
        flat = activation.reshape(-1, activation.shape[-1])
        for edit in edited.get(point, ()):
            index = indices[edit].to(flat.device)
            flat = flat.index_copy(0, index, edit.apply(flat[index]))
        if point in wanted:
            taken[point] = flat[read_index.to(flat.device)].to(device)
        if stop_early and len(taken) == len(wanted):
            silent.clear()
            raise _DeepEnough
        return flat.view_as(activation)

    output = None
    with ExitStack() as stack, suppress(_DeepEnough):
        for point in silent.union(*(hooks for hooks, _ in hooked)):
            stack.enter_context(point.register_forward_hook(hook))
        output = model.original_model(
            input_ids=upload(tokens, device),
            output_attentions=False,
            output_hidden_states=False,
            **inputs,
        )
    if silent:
        raise ForelensError(f"The hook {silent.pop().name} never fired in this model.")
    if not points:
        return output, torch.empty(len(read_at), 0, model.cfg.d_model)
    return output, torch.stack([taken[point] for point in points], dim=1)
