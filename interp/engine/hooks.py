"""The user's TransformerLens hooks, which must act as they would in `model(tokens)`."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.engine.interventions import ALONG_TOKENS, Patch

Activations = Float[Tensor, "row position ..."]
Hooks = Callable[[Tensor], Tensor]  # all those on one point, in turn


@dataclass(frozen=True)
class _Tokenwise:
    function: Callable[..., Tensor | None]

    def __call__(self, activation: Tensor, hook: Any) -> Tensor | None:
        return self.function(activation, hook=hook)


def tokenwise(hook: Callable[..., Tensor | None]) -> Callable[..., Tensor | None]:
    """Promise that a hook treats each token alike and on its own, whatever its position.

    Such a hook runs at the engine's full speed, on tensors whose tokens come from many responses.
    """
    return _Tokenwise(hook)


def hooked_points(model: Any) -> list[HookPoint]:
    return [
        point
        for point in model.modules()
        if isinstance(point, HookPoint) and (point._forward_hooks or point._forward_pre_hooks)
    ]


def is_tokenwise(point: HookPoint) -> bool:
    return _all_are(point, (_Tokenwise,))


def suits_a_step(point: HookPoint) -> bool:
    """Whether its hooks are right on a flat list of tokens from many sequences."""
    placed = ALONG_TOKENS.fullmatch(point.name or "")
    return _all_are(point, (_Tokenwise, Patch) if placed else (_Tokenwise,))


def _all_are(point: HookPoint, kinds: tuple[type, ...]) -> bool:
    marked = sum(_is_a(handle.user_hook, kinds) for handle in point.fwd_hooks)
    return marked == len(point._forward_hooks) and not point._forward_pre_hooks


def _is_a(hook: Any, kinds: tuple[type, ...]) -> bool:
    # `model.hooks` wraps a hook in a function of its own, which holds it as a default argument.
    wrapped = str(getattr(hook, "__module__", "")).startswith("transformer_lens.")
    inside = getattr(hook, "__defaults__", None) if wrapped else None
    return any(isinstance(one, kinds) for one in inside or [hook])


def in_turn(point: HookPoint, hooks: Iterable[Callable[..., Any]], activation: Tensor) -> Tensor:
    """Call a point's hooks as torch would."""
    for hook in hooks:
        if (result := hook(point, (activation,), activation)) is not None:
            activation = result
    return activation


@contextmanager
def standing_in(
    points: Sequence[HookPoint], stand_in: Callable[[HookPoint, Hooks, Tensor], Tensor]
) -> Iterator[None]:
    """While open, `stand_in` is called at each point in place of its hooks, and may call them."""
    tables = {point: point._forward_hooks for point in points}

    def instead(point: HookPoint, _: Any, activation: Tensor) -> Tensor:
        return stand_in(point, partial(in_turn, point, tables[point].values()), activation)

    try:
        for point in points:
            point._forward_hooks = OrderedDict({-1: instead})
        yield
    finally:
        for point, table in tables.items():
            point._forward_hooks = table


class NeedsWholePass(Exception):
    """Under these hooks, a pass over only the new tokens would differ from one over all."""


@dataclass
class History:
    """What each hook was given so far, and what it gave back.

    With it a hook sees one whole sequence at a time, while the model computes only its new tokens.
    """

    seen: dict[HookPoint, tuple[Activations, Activations]] = field(default_factory=dict)

    def select(self, rows: Sequence[int]) -> "History":
        chosen = list(rows)
        return History({point: (a[chosen], b[chosen]) for point, (a, b) in self.seen.items()})

    @contextmanager
    def shown(self, points: Sequence[HookPoint], shape: tuple[int, int]) -> Iterator[None]:
        """For one pass over new tokens of that shape, in rows and positions."""
        if any(point._forward_pre_hooks for point in points):
            raise NeedsWholePass
        calls: Counter[HookPoint] = Counter()
        whole = {point for point in points if not is_tokenwise(point)}

        def stand_in(point: HookPoint, hooks: Hooks, new: Tensor) -> Tensor:
            calls[point] += 1
            if point not in whole:
                return hooks(new)
            if new.shape[:2] != shape:  # as for a pattern
                raise NeedsWholePass
            return self._extend(point, hooks, new)

        with standing_in(points, stand_in):
            yield
        if any(calls[point] != 1 for point in points):  # some points are skipped under a cache
            raise NeedsWholePass

    def _extend(self, point: HookPoint, hooks: Hooks, new: Activations) -> Activations:
        given, returned = self.seen.get(point, (new[:, :0], new[:, :0]))
        if given.shape[2:] != new.shape[2:]:
            raise NeedsWholePass
        before, given = given.shape[1], torch.cat([given, new], dim=1)
        now = torch.cat([hooks(row.clone()) for row in given.split(1)])
        if not same_but_for_rounding(now[:, :before], returned):
            raise NeedsWholePass  # as when it edits whichever token is last
        self.seen[point] = given, now
        return now[:, before:].clone()


def same_but_for_rounding(first: Activations, second: Activations) -> bool:
    if not first.is_floating_point():
        return first.equal(second)
    tolerance = max(1e-5, torch.finfo(first.dtype).eps / 2)
    gap, size = (own[..., None].flatten(2).float().norm(dim=-1) for own in (first - second, second))
    return bool((gap <= tolerance * size).all())
