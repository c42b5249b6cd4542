"""The host's time for one decode step, which bounds a fast GPU.

    python benchmarks/host.py [--against REVISION]

The model has Qwen3-8B's depth and heads, and widths so small that its arithmetic costs nothing.
"""

import time
from itertools import pairwise
from statistics import median

from revisions import compare

ROWS, STEPS = (1, 256), 24


def tiny_model():
    from analyses.work.quiet import silence_libraries

    silence_libraries()
    from interp import load_model
    from tests import tiny

    tokenizer = tiny.byte_tokenizer()
    sizes = {"num_hidden_layers": 36, "hidden_size": 8, "intermediate_size": 8, "head_dim": 2}
    plain = tiny.untrained(
        "qwen3", tokenizer, **sizes, num_attention_heads=2, num_key_value_heads=1
    )
    return load_model(plain, tokenizer=tokenizer)


def decode(model, rows, on_step):
    """Rows on prompts of their own, with one layer read, as in a study."""
    from interp.engine import Engine
    from interp.engine.requests import Draw, Trunk
    from interp.text.chat import Chat

    chat = Chat(model, format="none")
    chat.end_tokens = frozenset()

    def program(row):
        cursor = chat.follow([row % 200, row // 200, 7], STEPS + 8)
        yield [Draw(Trunk.of_prompt(cursor), cursor, [row], read=True)]

    list(Engine(model).run(map(program, range(rows)), [18], on_step=on_step))


def measure():
    from torch.profiler import profile

    model, found = tiny_model(), {}
    for rows in ROWS:
        steps = []
        decode(model, rows, lambda n, _, steps=steps: steps.append((n, time.process_time())))
        full = [now - before for (_, before), (n, now) in pairwise(steps) if n == rows]
        found[f"ms at {rows} rows"] = 1000 * median(full)
    with profile() as profiler:
        decode(model, 1, None)
    operators = sum(event.cpu_parent is None for event in profiler.events())
    return found | {"operators": operators / (STEPS + 10)}


if __name__ == "__main__":
    compare(measure, __file__, __doc__)
