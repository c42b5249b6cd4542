"""An edit under the model's own `generate`, which says nothing of where the prompt ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.engine.requests import Edit
from interp.errors import ForelensError
from interp.model import decoder_blocks, load_model, model_id
from interp.site import Site
from interp.text.chat import Chat
from interp.text.cursor import Cursor

_UNSTEERED = (
    "The vector met no generated token in a pass, so nothing was steered there. For a forward "
    "pass, give prompt_length, or use the scope 'all'."
)


class _Follower:
    """Works out, for each forward pass, which of its tokens the edit acts on."""

    def __init__(self, model: Any, edit: Edit, prompt_length: int | None) -> None:
        self.edit, self.given_length = edit, prompt_length
        splits_response = edit.acts_on("reasoning") != edit.acts_on("answer")
        self.chat = Chat(model) if splits_response else None
        if self.chat and not self.chat.format.closes:
            raise ForelensError(
                "This model has no reasoning format, so its own generate has no reasoning to tell "
                "from the answer. Use the scope 'response'."
            )
        self.tokens = torch.empty(0, 0, dtype=torch.long)
        self.mask: Bool[Tensor, "batch position"] = torch.empty(0, 0, dtype=torch.bool)
        self.cursors: list[Cursor] = []
        self.acted = False
        self.is_generating = False
        self.is_unsteered = False  # whether the last pass took all of its tokens for a prompt

    def generating(self, generate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.is_generating, before = True, self.is_generating
        try:
            return generate(*args, **kwargs)
        finally:
            self.is_generating = before

    def require_steered(self) -> None:
        """A loop of the user's own goes on from its first pass, so only the next one can tell."""
        if self.is_unsteered:
            raise ForelensError(_UNSTEERED)

    def see(self, _module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tokens = args[0] if args else kwargs.get("input_ids")
        if tokens is None or "step_attention" in kwargs:
            raise ForelensError("Inside this block, call the model itself, on token ids.")
        tokens, cache = tokens.cpu(), kwargs.get("past_key_values")
        if cache is not None and (cached := cache.get_seq_length()):
            if cached > self.tokens.shape[1] or len(tokens) != len(self.tokens):
                raise ForelensError("The cache was filled outside the steering block.")
            tokens = torch.cat([self.tokens[:, :cached], tokens], dim=1)
        if not (self.tokens.numel() and tokens[:, :-1].equal(self.tokens)):
            self.require_steered()
            self._begin(
                tokens[:, : self.given_length or (self.length if cache and cached else None)]
            )
        for column in tokens[:, self.tokens.shape[1] :].T:
            acts = [self._acts_on(row, token) for row, token in enumerate(column.tolist())]
            self.mask = torch.cat([self.mask, torch.tensor(acts)[:, None]], dim=1)
        is_known = self.is_generating or self.given_length or self.edit.acts_on("prompt")
        self.tokens, self.is_unsteered = tokens, not is_known and tokens.shape[1] == self.length

    def _begin(self, prompt: Int[Tensor, "batch position"]) -> None:
        self.tokens, self.length = prompt, prompt.shape[1]
        self.mask = torch.full(prompt.shape, self.edit.acts_on("prompt"))
        if chat := self.chat:
            self.cursors = [chat.follow(ids, chat.context) for ids in prompt.tolist()]

    def _acts_on(self, row: int, token: int) -> bool:
        if not self.cursors:
            return self.edit.acts_on("answer")
        if not self.cursors[row].ended:
            self.cursors[row].push(token)
        return self.edit.acts_on(self.cursors[row].last_part)

    def hook(self, _module: Any, _inputs: Any, output: Tensor | tuple[Any, ...]) -> Any:
        if isinstance(output, tuple):
            return self._edited(output[0]), *output[1:]
        return self._edited(output)

    def _edited(self, residual: Float[Tensor, "batch position d_model"]) -> Tensor:
        mask = self.mask[:, -residual.shape[1] :]
        self.acted = self.acted or self.tokens.shape[1] > self.length or bool(mask.any())
        return torch.where(mask.to(residual.device)[..., None], self.edit.apply(residual), residual)


@contextmanager
def edit_while_open(
    model: Any, edit: Edit, site: Site, prompt_length: int | None
) -> Iterator[None]:
    """`model` is a hooked model, or one from `transformers` or `peft`."""
    hooked = load_model(model)
    site.require(model_id(hooked).site(site.layer), "vector")
    follower = _Follower(hooked, edit, prompt_length)
    if hooked is model:
        whole, blocks = model.original_model, [block.hook_out for block in model.blocks]
    else:
        whole = model.get_base_model() if hasattr(model, "get_base_model") else model
        blocks = list(decoder_blocks(model))
    with ExitStack() as stack:
        stack.enter_context(whole.register_forward_pre_hook(follower.see, with_kwargs=True))
        for layer in edit.layers:
            stack.enter_context(blocks[layer].register_forward_hook(follower.hook))
        for owner in {model, whole}:
            if "generate" not in vars(owner):
                vars(owner)["generate"] = partial(follower.generating, owner.generate)
                stack.callback(vars(owner).pop, "generate")
        yield
    follower.require_steered()
    if not follower.acted:
        raise ForelensError(_UNSTEERED)
