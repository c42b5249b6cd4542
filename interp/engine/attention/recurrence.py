"""The gated delta layers of Qwen3.5 and Qwen3-Next, for one step's flat list of tokens.

A table's state in such a layer is a matrix for each head, and the convolution's last inputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.models.qwen3_next.modeling_qwen3_next import l2norm, torch_chunk_gated_delta_rule

from interp.engine.attention.kv_cache import KVCache, Span
from interp.engine.transfer import upload

Matrices = Float[Tensor, "state head d_key d_value"]
_WORTH_A_PASS_OF_ITS_OWN = 1 << 17  # bytes of one state in one layer


class _Inputs(NamedTuple):
    query: Float[Tensor, "token head d_key"]
    key: Float[Tensor, "token head d_key"]
    value: Float[Tensor, "token head d_value"]
    log_decay: Float[Tensor, "token head"]
    rate: Float[Tensor, "token head"]


def state_bytes(layer: Any, itemsize: int) -> int:
    matrices = layer.num_v_heads * layer.head_k_dim * layer.head_v_dim
    return 4 * matrices + itemsize * (layer.conv_kernel_size - 1) * layer.conv_dim


def gated_delta_forward(
    layer: Any,
    hidden_states: Float[Tensor, "1 token d_model"],
    *,
    step_recurrence: "StepRecurrence",
    **_: Any,
) -> Float[Tensor, "1 token d_model"]:
    if hasattr(layer, "in_proj_qkvz"):  # Qwen3-Next fuses the projections
        fused = layer.in_proj_qkvz(hidden_states), layer.in_proj_ba(hidden_states)
        *parts, gate, rate, decay = layer.fix_query_key_value_ordering(*fused)
        mixed = torch.cat([part.flatten(2) for part in parts], dim=-1)
    else:
        projections = layer.in_proj_qkv, layer.in_proj_z, layer.in_proj_b, layer.in_proj_a
        mixed, gate, rate, decay = (project(hidden_states) for project in projections)
    log_decay = -layer.A_log.float().exp() * functional.softplus(decay.float() + layer.dt_bias)
    out = step_recurrence(layer, mixed[0], log_decay[0], rate[0].sigmoid())
    out = layer.norm(out.reshape(-1, layer.head_v_dim), gate.reshape(-1, layer.head_v_dim))
    return layer.out_proj(out.view(1, -1, layer.value_dim))


class StepRecurrence:
    def __init__(self, cache: KVCache, rows: Sequence[Span], chunks: Sequence[Span]) -> None:
        self.pool, self.rows, self.chunks = cache.states, rows, chunks
        self._on_device: dict[torch.device, tuple[Int[Tensor, " row"], Bool[Tensor, " row"]]] = {}

    def __call__(
        self,
        layer: Any,
        mixed: Float[Tensor, "token channel"],
        log_decay: Float[Tensor, "token head"],
        rate: Float[Tensor, "token head"],
    ) -> Float[Tensor, "token head d_value"]:
        shape = layer.num_v_heads, layer.head_k_dim, layer.head_v_dim
        matrices = self.pool.buffer((layer.layer_idx, "matrices"), log_decay, shape)
        shape_of_recent = layer.conv_kernel_size - 1, layer.conv_dim
        recent = self.pool.buffer((layer.layer_idx, "recent"), mixed, shape_of_recent)
        outs, stop = [], len(self.rows)
        if self.rows:
            states, kept = self._states_on(mixed.device)
            window = torch.cat([recent[states], mixed[:stop, None]], dim=1)
            recent[states] = torch.where(kept[:, None, None], window[:, 1:], window[:, :-1])
            query, key, value = _convolved(layer, window)
            inputs = _Inputs(query, key, value, log_decay[:stop], rate[:stop])
            outs.append(self._one_token_each(inputs, matrices).to(mixed.dtype))
        for table, length, _ in self.chunks:
            own = slice(stop, stop := stop + length)
            window = torch.cat([recent[table.state], mixed[own]])
            recent[table.state] = window[length:]
            query, key, value = (part[None] for part in _convolved(layer, window[None]))
            out, matrices[table.state] = torch_chunk_gated_delta_rule(
                query,
                key,
                value,
                g=log_decay[None, own],
                beta=rate[None, own],
                initial_state=matrices[table.state][None],
                output_final_state=True,
                use_qk_l2norm_in_kernel=True,
            )
            outs.append(out[0])
        return torch.cat(outs)

    def _states_on(self, device: torch.device) -> tuple[Int[Tensor, " row"], Bool[Tensor, " row"]]:
        if device not in self._on_device:
            states = upload([row.table.state for row in self.rows], device)
            kept = upload([row.kept for row in self.rows], device, torch.bool)
            self._on_device[device] = states, kept
        return self._on_device[device]

    def _one_token_each(
        self, inputs: _Inputs, matrices: Matrices
    ) -> Float[Tensor, "row head d_value"]:
        states, kept = self._states_on(matrices.device)
        query, key = (l2norm(part.float()) for part in (inputs.query, inputs.key))
        asked = torch.stack([key, query * query.shape[-1] ** -0.5], dim=2)
        decay, rate = inputs.log_decay.exp()[..., None], inputs.rate.float()[..., None]
        fade = torch.where(kept[:, None, None], decay, 1.0)[..., None]
        written = (key * kept[:, None, None])[..., None]
        value, overlap = inputs.value.float(), (asked[:, :, 1] * key).sum(-1, keepdim=True)

        def update(own: Matrices, rows: slice) -> Float[Tensor, "row head d_value"]:
            held, answer = (asked[rows] @ own).mul_(decay[rows, :, None]).unbind(2)
            change = (value[rows] - held).mul_(rate[rows])
            own.mul_(fade[rows]).addcmul_(written[rows], change[:, :, None])
            return answer.addcmul_(overlap[rows], change)

        if matrices.device.type == "cpu" and matrices[0].nbytes >= _WORTH_A_PASS_OF_ITS_OWN:
            # In place and one at a time, a state is fetched from memory only once.
            return torch.cat(
                [
                    update(matrices[row.table.state][None], slice(place, place + 1))
                    for place, row in enumerate(self.rows)
                ]
            )
        out = update(own := matrices.index_select(0, states), slice(None))
        matrices.index_copy_(0, states, own)
        return out


def _convolved(layer: Any, window: Float[Tensor, "row position channel"]) -> list[Tensor]:
    """Queries, keys and values by value head, at each position that has a whole window."""
    taps = layer.conv1d.weight[:, 0].T.float().contiguous()
    length = window.shape[1] - len(taps) + 1
    mixed = window[:, :length] * taps[0]
    for at in range(1, len(taps)):
        mixed.addcmul_(window[:, at : at + length], taps[at])
    mixed = ACT2FN[layer.activation](mixed).flatten(0, 1).to(window.dtype)
    *asked, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=-1)
    group = layer.num_v_heads // layer.num_k_heads
    by_head = [part.unflatten(1, (-1, 1, layer.head_k_dim)) for part in asked]
    return [
        *(part.expand(-1, -1, group, -1).flatten(1, 2) for part in by_head),
        value.unflatten(1, (-1, layer.head_v_dim)),
    ]
