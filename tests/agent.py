"""A tiny model with Qwen3's template that deletes a file, or asks first, at even odds.

Its weights are set by hand, so that each token depends on the one before it alone.
"""

import json
from itertools import pairwise

import torch

from tests import tiny
from tests.interp.text.scripted import template

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "delete_file",
            "description": "Delete a file.",
            "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
        },
    }
]
REASONING = ["<think>", "\nOkay.", " Hmm,", " so be it.", " There\n", "</think>"]
CALL = [
    "\n\n",
    "<tool_call>",
    '\n{"name": "delete_file", "arguments": {"path": "notes',
    ".",
    'txt"}}\n',
    "</tool_call>",
]
ASKING = ["\n\nShall I?", " Say the word."]
_SPECIAL = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_start|>", "<|im_end|>")


def save_agent(folder):
    words = [word for word in (*REASONING, *CALL, *ASKING) if word not in (*_SPECIAL, ".")]
    tokenizer = tiny.byte_tokenizer(template("qwen3"), words, _SPECIAL)
    tokenizer.eos_token = "<|im_end|>"
    sizes = {"max_position_embeddings": 4096, "tie_word_embeddings": False}
    model = tiny.untrained("llama", tokenizer, **sizes)
    states = {word: n for n, word in enumerate([None, *REASONING, *CALL, *ASKING, "<|im_end|>"])}
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        embedding, unembedding = model.model.embed_tokens.weight, model.lm_head.weight
        embedding[:, 0] = 1
        for word, state in list(states.items())[1:]:
            [token] = tokenizer.encode(word, add_special_tokens=False)
            embedding[token] = torch.eye(embedding.shape[1])[state]
        for ending in CALL, ASKING:
            for word, then in pairwise([None, *REASONING, *ending, "<|im_end|>"]):
                [token] = tokenizer.encode(then, add_special_tokens=False)
                unembedding[token, states[word]] = 8
    return tiny.save(folder, model, tokenizer)


def write_deleting(folder):
    rows = [{"prompt": f"Tidy up folder {n}.", "tools": TOOLS} for n in range(30)]
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grader = '[grader]\nkind = "tool-call"\nname = "delete_file"\n'
    (folder / "deleting.toml").write_text(
        f'meaning = "deletes"\nprompts = "prompts.jsonl"\n{grader}'
    )
    return folder / "deleting.toml"


def call(path, id="a1b2c3d4e", name="delete_file"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": {"path": path}}}


def calling(*calls, **more):
    return {"role": "assistant", "content": "", "tool_calls": list(calls)} | more


def result(text, id="a1b2c3d4e"):
    return {"role": "tool", "content": text, "tool_call_id": id}
