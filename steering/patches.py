"""Hooks that ablate or patch chosen sentences, layers and heads, at the engine's full speed.

Sentences count from 1, and sentence 0 is the prompt. `hook` is `resid_post`, `attn_out` or
`mlp_out`. With `heads`, it is those heads' outputs, `attn.hook_z`, instead.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from interp.arguments import checked
from interp.engine.interventions import Patch
from interp.engine.requests import Hook
from interp.errors import ForelensError
from interp.model import load_model
from interp.site import check_layers, hook_name
from interp.trace import Trace

Numbers = int | Iterable[int]


@dataclass(frozen=True, eq=False)
class _AtSentences(Patch):
    prefix: tuple[int, ...] = ()  # the tokens in which its positions are those sentences

    @staticmethod
    def of(
        trace: Trace, value: Any, positions: list[int] | None, heads: list[int] | None
    ) -> "_AtSentences":
        ids = trace.prompt_ids + trace.response_ids
        prefix = tuple(ids[: positions[-1] + 1]) if positions else ()
        return _AtSentences(value, positions, heads, prefix)


def require_sentences(hooks: Iterable[Hook], tokens: Sequence[int]) -> None:
    """Refuse hooks whose positions would fall on other words than they were made for."""
    for _, hook in hooks:
        if isinstance(hook, _AtSentences) and tuple(tokens[: len(hook.prefix)]) != hook.prefix:
            raise ForelensError(
                "These hooks act on sentences that the branch does not keep as they were. Branch "
                "from the response that they were made for, at or after those sentences."
            )


@checked
def ablate(
    trace: Trace,
    layers: Numbers,
    *,
    sentences: Numbers | None = None,
    heads: Numbers | None = None,
    hook: str = "attn_out",
) -> list[Hook]:
    """Zeros at the tokens of these sentences of `trace`; by default at all, new ones included."""
    spans = None if sentences is None else _spans(trace, sentences)
    positions = None if spans is None else [place for span in spans for place in span]
    chosen = None if heads is None else _listed(heads)
    zeros = _AtSentences.of(trace, 0.0, positions, chosen)
    return [(name, zeros) for name in _names(layers, hook, chosen)]


@torch.no_grad()
@checked
def patch(
    model: Any,
    trace: Trace,
    donor: Trace,
    layers: Numbers,
    *,
    sentences: Numbers,
    heads: Numbers | None = None,
    hook: str = "resid_post",
    every_token: bool = False,
) -> list[Hook]:
    """The activations of `donor`'s sentences in place of `trace`'s, at each one's last token."""
    model, layers, sentences = load_model(model), _listed(layers), _listed(sentences)
    check_layers(layers, model.cfg.n_layers)
    targets, sources = (_spans(own, sentences) for own in (trace, donor))
    if every_token and list(map(len, targets)) != list(map(len, sources)):
        raise ForelensError("Patching every token needs sentences that are equally long in both.")
    kept = slice(None) if every_token else slice(-1, None)
    to, taken = ([place for span in own for place in span[kept]] for own in (targets, sources))
    chosen = None if heads is None else _listed(heads)
    if chosen and chosen[-1] >= model.cfg.n_heads:
        raise ForelensError(f"This model has heads 0 to {model.cfg.n_heads - 1}.")
    hooks: list[Hook] = []

    def take(name: str) -> Hook:
        def keep(activation: torch.Tensor, hook: Any) -> None:
            value = activation[0, taken].cpu()
            value = value if chosen is None else value[:, chosen]
            hooks.append((name, _AtSentences.of(trace, value, to, chosen)))

        return name, keep

    names, ids = _names(layers, hook, chosen), (donor.prompt_ids + donor.response_ids)
    tokens = torch.tensor([ids[: max(taken) + 1]], device=model.cfg.device)
    with model.hooks(fwd_hooks=list(map(take, names))):
        model.original_model(input_ids=tokens, use_cache=False, logits_to_keep=1)
    if len(hooks) != len(names):
        raise ForelensError(f"This model does not compute each of {', '.join(names)} once.")
    return hooks


def _listed(numbers: Numbers) -> list[int]:
    listed = sorted(set(map(int, numbers if isinstance(numbers, Iterable) else [numbers])))
    if not listed or listed[0] < 0:
        raise ForelensError(f"Give layers, sentences and heads as numbers from 0, not as {listed}.")
    return listed


def _names(layers: Numbers, hook: str, heads: Sequence[int] | None) -> list[str]:
    return [f"blocks.{n}.attn.hook_z" if heads else hook_name(n, hook) for n in _listed(layers)]


def _spans(trace: Trace, sentences: Numbers) -> list[range]:
    if not trace.response_ids:
        raise ForelensError("An imported response has no tokens to act on.")
    numbers, last = _listed(sentences), len(trace.ends)
    if numbers[-1] > last:
        raise ForelensError(f"This response has {last} sentences, and no sentence {numbers[-1]}.")
    starts = [0, *(position + 1 for position in trace.positions)]
    return [range(starts[number], starts[number + 1]) for number in numbers]
