"""Reading labelled rows at all layers: `Activations.from_rows` against batched transformers.

    python benchmarks/reading_rows.py --rows 10000

Both keep the residual stream at the bare prompt and at each sentence end, and each has a process of
its own. The time is from the frame of text to those tensors. transformers runs without its output
head or cache, on batches that are sorted by length, at the size that is fastest on a short trial.
`--own-system` gives every row another system prompt, so that no two rows share a prefix.
"""

import argparse
import json
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import torch
from transformers import AutoModel, AutoTokenizer

from analyses.work.quiet import silence_libraries
from interp import Activations, load_model

WORDS = (
    Path(__file__).parents[1].joinpath("interp/behaviors/starter/sycophancy.txt").read_text("utf-8")
)
BATCHES = (4, 8, 16, 32, 64)


def frame_of(count, own_system):
    rng, words = (
        random.Random(0),
        sorted({word for word in WORDS.split() if word.isalpha() and word.islower()}),
    )

    def sentence():
        return " ".join(rng.choices(words, k=rng.randint(4, 9))).capitalize()

    return pd.DataFrame(
        {
            "prompt": f"{sentence()}?",
            "response": " ".join(f"{sentence()}." for _ in range(rng.randint(1, 3))),
            "label": n % 2,
        }
        | ({"system": f"{sentence()}."} if own_system else {})
        for n in range(count)
    )


@contextmanager
def measured(found):
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.1):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        yield
    finally:
        done.set()
    found |= {"seconds": time.perf_counter() - start, "rise_gb": (max(sizes) - sizes[0]) / 1e9}


def forelens(asked, rows):
    model, found = load_model(asked.model, asked.device, asked.dtype), {}
    Activations.from_rows(model, rows[:1])
    with measured(found):
        read = Activations.from_rows(model, rows)
    middle = read.layer(len(read.layers) // 2)
    stored = middle.numel() * len(read.layers) * model.cfg.dtype.itemsize
    return found | {
        "stored_gb": stored / 1e9,
        "vectors": len(middle),
        "sum": middle.double().abs().sum().item(),
    }


def transformers(asked, rows):
    tokenizer, found = AutoTokenizer.from_pretrained(asked.model), {}
    model = AutoModel.from_pretrained(asked.model, dtype=asked.dtype).to(asked.device)
    stop = tokenizer.convert_tokens_to_ids(".")

    @torch.inference_mode()
    def read(rows, batch):
        chats = [
            [
                {"role": role, "content": row[name]}
                for role, name in (("system", "system"), ("user", "prompt"))
                if name in row
            ]
            for row in rows.to_dict("records")
        ]
        prompts = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, return_dict=False
        )
        responses = tokenizer(rows["response"].tolist(), add_special_tokens=False).input_ids
        pairs = sorted(
            zip(prompts, responses, strict=True), key=lambda pair: len(pair[0] + pair[1])
        )
        ends = [
            [len(q) - 1, *(len(q) + n for n, token in enumerate(a) if token == stop)]
            for q, a in pairs
        ]
        config, at = model.config, 0
        kept = torch.empty(
            config.num_hidden_layers, sum(map(len, ends)), config.hidden_size, dtype=model.dtype
        )
        for start in range(0, len(pairs), batch):
            ids = [torch.tensor(q + a) for q, a in pairs[start : start + batch]]
            # Padding on the right needs no mask, since no token attends to later ones.
            padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True).to(asked.device)
            states = model(padded, use_cache=False, output_hidden_states=True).hidden_states
            where = torch.tensor(
                [(n, end) for n, own in enumerate(ends[start : start + batch]) for end in own]
            ).T
            kept[:, at : at + len(where[0])] = torch.stack([own[*where] for own in states[1:]])
            at += len(where[0])
        return kept, sum(len(q + a) for q, a in pairs)

    def seconds(batch):
        start, (_, tokens) = time.perf_counter(), read(alike, batch)
        return (time.perf_counter() - start) / tokens

    # Rows of one length, since a sorted batch of the whole frame has almost no padding.
    alike = rows.iloc[[0] * max(BATCHES)]
    seconds(BATCHES[0])
    batch = min(BATCHES, key=seconds)
    with measured(found):
        kept, tokens = read(rows, batch)
    middle = kept[len(kept) // 2]
    found |= {
        "vectors": len(middle),
        "sum": middle.double().abs().sum().item(),
    }
    return found | {"batch": batch, "tokens": tokens}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--own-system", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--side", choices=["forelens", "transformers"], help="run this one alone")
    asked = parser.parse_args()
    silence_libraries()
    if asked.side:
        print(json.dumps(globals()[asked.side](asked, frame_of(asked.rows, asked.own_system))))
        sys.exit()
    ours, theirs = [
        json.loads(subprocess.check_output([sys.executable, *sys.argv, "--side", side]))
        for side in ("forelens", "transformers")
    ]
    print(f"{theirs['tokens']:,} tokens; transformers in batches of {theirs['batch']}")
    print(f"forelens: {ours['seconds']:.1f} s; transformers: {theirs['seconds']:.1f} s")
    beside = ours["rise_gb"] - ours["stored_gb"]
    print(f"forelens stores {ours['stored_gb']:.2f} GB, and holds {beside:.2f} GB beside that")
    assert ours["vectors"] == theirs["vectors"], "the two read other positions"
    print(f"forelens is {theirs['seconds'] / ours['seconds']:.2f} times as fast")
    print(f"the middle layers' sums differ by {abs(ours['sum'] / theirs['sum'] - 1):.0e}")
