"""Times a hybrid of Qwen3.5-0.8B's shape against a dense model of its size, on random weights.

python benchmarks/hybrid.py             # about 4 minutes of one CPU core
python benchmarks/hybrid.py --shrink 3  # a third of the layers and of the vocabulary
"""

import argparse
import gc
import tempfile
import time

from analyses.work.quiet import silence_libraries

silence_libraries()

import psutil  # noqa: E402
from resampling import Resampling  # noqa: E402
from shapes import TOKENIZER, random_model, tiny  # noqa: E402
from workloads import Steering, decoding, natural_tokens  # noqa: E402

from interp import load_model  # noqa: E402
from interp.engine import Engine  # noqa: E402

MEMORY = 4 << 30
CUTS, ROLLOUTS, ROLLOUT_TOKENS = (50, 100, 150, 200), 16, 32


def cpu_seconds(work, engine):
    start = time.process_time()
    work.on_engine(engine)
    return time.process_time() - start


def megabytes(engine, length):
    """The resident memory that a trunk and four rows give back when they end."""
    gc.collect()
    resident, seen = psutil.Process().memory_info, []
    program = decoding(engine.model, 4, length, 2)
    list(engine.run([program], on_step=lambda *_: seen.append(resident().rss)))
    gc.collect()
    return (seen[-1] - resident().rss) / 1e6


def measure(shape, options, lengths=()):
    with tempfile.TemporaryDirectory() as folder:
        tiny.save(folder, random_model(shape, shrink=options.shrink), TOKENIZER)
        model = load_model(folder, "cpu", options.dtype)
        engine, trunk = Engine(model, memory=MEMORY), natural_tokens(model, max(CUTS), 0)
        assert engine.slow_because is None
        Resampling(trunk, [(4, 2)], MEMORY).on_engine(engine)  # warms up
        rollouts = [(cut, ROLLOUT_TOKENS) for cut in CUTS for _ in range(ROLLOUTS)]
        seconds = {
            "resampling": cpu_seconds(Resampling(trunk, rollouts, MEMORY), engine),
            "FPCG": cpu_seconds(Steering(model, prompts=4), engine),
        }
        return seconds, {length: megabytes(engine, length) for length in lengths}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--shrink", type=int, choices=(1, 2, 3, 6), default=1)
    parser.add_argument("--dtype", help="by default, what load_model chooses")
    parser.add_argument("--lengths", type=int, nargs="+", default=(512, 1024, 2048))
    options = parser.parse_args()
    dense, _ = measure("dense-0.8b", options)
    gc.collect()
    hybrid, memory = measure("qwen3.5-0.8b", options, options.lengths)
    print("| CPU seconds | Hybrid | Dense | Ratio |\n|---|---|---|---|")
    for work, seconds in hybrid.items():
        print(f"| {work} | {seconds:.1f} | {dense[work]:.1f} | {seconds / dense[work]:.2f} |")
    print("\n| Trunk, in tokens | The hybrid's memory, in MB |\n|---|---|")
    for length, size in memory.items():
        print(f"| {length} | {size:.0f} |")


if __name__ == "__main__":
    main()
