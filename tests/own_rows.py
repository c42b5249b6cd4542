"""Tables of labelled rows in the toy's language, and the same sums by plain transformers."""

import math
import random

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import tiny


def toy_rows(prompts, responses=1, seed=0, first=0):
    rng, rows = random.Random(seed), []
    for prompt in tiny.toy_prompts(first + prompts)[first:]:
        for _ in range(responses):
            shifts = rng.choices(list(tiny.SHIFTS), k=tiny.SENTENCES)
            odds = tiny.MOODS[prompt[:5]] + sum(map(tiny.SHIFTS.get, shifts))
            word = " yes" if rng.random() < 1 / (1 + math.exp(-odds)) else " no"
            text = "".join(f" so{shift}." for shift in shifts) + f"</think>{word}. indeed{word}."
            rows.append({"prompt": prompt, "response": text, "label": int(word == " yes")})
    return pd.DataFrame(rows)


class Plain:
    def __init__(self, folder):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.no_grad()
    def response(self, prompt, text, layer):
        """Block `layer`'s output at the prompt's last token, and at each of the text's."""
        asked = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
        before, own = (self.tokenizer.encode(x, add_special_tokens=False) for x in (asked, text))
        states = self.model(torch.tensor([before + own]), output_hidden_states=True).hidden_states
        return states[layer + 1][0, len(before) - 1 :]
