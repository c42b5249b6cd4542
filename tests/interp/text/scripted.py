"""A stand-in for a model that has a real chat template and always begins the same way."""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import torch

from tests import tiny

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
MARKERS = ["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"]
MARKERS += ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]


def template(family):
    return (TEMPLATES / f"{family}.jinja").read_text("utf-8")


class Script:
    device = "cpu"
    generation_config = SimpleNamespace(eos_token_id=None)

    def __init__(self, tokenizer, writes):
        self.tokenizer, self.writes, self.steps = tokenizer, writes, 0

    def __call__(self, tokens, past_key_values, **_):
        """`writes` maps each response to its chance."""
        self.steps += 1
        written = [] if past_key_values is None else [*past_key_values, int(tokens)]
        chances = torch.zeros(1, 1, len(self.tokenizer))
        for text, chance in self.writes.items():
            ids = self.tokenizer.encode(text + "<eos>", add_special_tokens=False)
            if ids[: len(written)] == written:
                chances[0, 0, ids[len(written)]] += chance
        return SimpleNamespace(logits=chances.log(), past_key_values=written)


def scripted(source, writes="Sure.", words=()):
    tokenizer = tiny.byte_tokenizer(source, words, special=MARKERS)
    script = Script(tokenizer, {writes: 1.0} if isinstance(writes, str) else writes)
    cfg = SimpleNamespace(
        n_ctx=8192, default_prepend_bos=False, d_vocab_out=len(tokenizer), model_name="scripted"
    )
    return SimpleNamespace(tokenizer=tokenizer, cfg=cfg, original_model=script)
