"""Times the engine against transformers, on the same work, dtype and threads.

python benchmarks/run.py --quick --json
python benchmarks/run.py --vllm-python VLLM_ENV/bin/python
python benchmarks/run.py --device cuda --dtype bfloat16 --random-qwen3-8b
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from analyses.quiet import silence_libraries

START = time.perf_counter()
silence_libraries()

import torch  # noqa: E402
import transformers  # noqa: E402
from workloads import Resampling, Steering, decoding, natural_tokens  # noqa: E402

from interp import load_model  # noqa: E402
from interp.engine import Engine, shared_trunk  # noqa: E402
from interp.engine.packing import PackedLinear, packing_works  # noqa: E402
from steering import Unsteered  # noqa: E402

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
}


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work, *arguments):
    start = now()
    work(*arguments)
    return now() - start


def seconds_per_step(engine, rows, trunk_length, steps=16):
    """The mean over whole decode steps, sampling and scheduling included, once the trunk is in."""
    ends, real = [], shared_trunk.advance

    def clocked(lanes, *arguments):
        result = real(lanes, *arguments)
        if len(lanes) == rows:
            ends.append(now())
        return result

    shared_trunk.advance = clocked
    try:
        list(engine.run([decoding(engine.model, rows, trunk_length, steps + 1)]))
    finally:
        shared_trunk.advance = real
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def repeat(product, hidden, times):
    for _ in range(times):
        product(hidden)


def matmul_limit(plain, rows):
    """Seconds for one step's products, at the best rate that any of their shapes reaches."""
    weights = [module.weight for module in plain.modules() if isinstance(module, torch.nn.Linear)]
    best = 0.0
    for weight in {weight.shape: weight for weight in weights}.values():
        hidden = torch.randn(1, rows, weight.shape[1]).to(weight)
        products = [lambda x, weight=weight: torch.nn.functional.linear(x, weight)]
        if weight.device.type == "cpu" and weight.dtype == torch.float32 and packing_works():
            products.append(PackedLinear(weight, None, reuse=False))
        repeats = max(1, int(2e9 / rows / weight.numel()))
        for product in products:
            seconds = min(timed(repeat, product, hidden, repeats) for _ in range(3))
            best = max(best, 2 * rows * weight.numel() * repeats / seconds)
    return 2 * rows * sum(weight.numel() for weight in weights) / best, best


def vllm_seconds(python, model, dtype, work):
    job = {"model": model, "dtype": dtype, "threads": torch.get_num_threads(), **vars(work)}
    script = Path(__file__).with_name("vllm_side.py")
    done = subprocess.run(
        [python, script], input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True
    )
    return float(done.stdout.rpartition("seconds ")[2].split()[0])


def random_qwen3_8b(folder, dtype):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.tiny import byte_tokenizer

    config = transformers.Qwen3Config(**QWEN3_8B)
    transformers.AutoModelForCausalLM.from_config(
        config, dtype=getattr(torch, dtype)
    ).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def measure(options, name):
    model = load_model(name, options.device, options.dtype)
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=model.cfg.dtype).to(
        model.cfg.device
    )
    engine, speeds, ratios = Engine(model), {}, {}

    def speed(label, work, side, *arguments):
        torch.manual_seed(0)
        speeds[label] = work.tokens / timed(side, *arguments)
        print(f"{label}: {speeds[label]:.1f} tokens/s", file=sys.stderr)
        return speeds[label]

    warm_up = Resampling([natural_tokens(model, 16, 9)], (16,), 4, 2)
    warm_up.on_engine(engine)
    warm_up.as_users_call_generate(plain)

    work = Resampling([natural_tokens(model, 200, seed) for seed in range(4)])
    ours = speed("resample_engine", work, work.on_engine, engine)
    ratios["resample_vs_transformers"] = ours / speed(
        "resample_transformers", work, work.as_users_call_generate, plain
    )

    # The paper's algorithm takes one prompt at a time, so a few prompts give its speed.
    many, few = Steering(model, 32), Steering(model, 4)
    ours = speed("fpcg_engine", many, many.on_engine, engine)
    ratios["fpcg_vs_transformers"] = ours / speed(
        "fpcg_transformers", few, few.as_the_paper_describes, plain
    )

    limit, flops = matmul_limit(plain, 256)
    step = seconds_per_step(engine, 256, 128)
    speeds["decode_256_rows"], ratios["share_of_matmul_limit"] = 256 / step, limit / step
    print(f"the headline ratios took {now() - START:.0f} s", file=sys.stderr)

    if not options.quick:
        sides = {
            "unpadded": work.as_careful_users_call_generate,
            "expert": work.as_an_expert_calls_generate,
        }
        for label, side in sides.items():
            theirs = speed(f"resample_{label}", work, side, plain)
            ratios[f"resample_vs_{label}"] = speeds["resample_engine"] / theirs
    if options.vllm_python:
        speeds["resample_vllm"] = work.tokens / vllm_seconds(
            options.vllm_python, name, options.dtype, work
        )
        ratios["resample_vs_vllm"] = speeds["resample_engine"] / speeds["resample_vllm"]

    if not options.quick:
        short, long = (seconds_per_step(engine, 64, length) for length in (128, 2048))
        speeds["decode_64_rows"], ratios["long_trunk_vs_short"] = 64 / short, short / long
        one = Steering(model, 1, length=96)
        steered = speed("one_fpcg_response", one, one.on_engine, engine)
        ratios["one_fpcg_response_vs_unsteered_time"] = (
            speed("one_unsteered_response", one, one.on_engine, engine, Unsteered()) / steered
        )
    setup = {
        "model": name,
        "device": str(model.cfg.device),
        "dtype": options.dtype,
        "threads": torch.get_num_threads(),
        "cores": os.cpu_count(),
        "machine": platform.machine(),
        "torch": torch.__version__,
        "best_gflops": round(flops / 1e9),
    }
    return {"ratios": ratios, "tokens_per_second": speeds, "setup": setup}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="the three headline ratios only")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--random-qwen3-8b", action="store_true", help="its shape, with no download"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--vllm-python", help="the Python of an environment that has vLLM")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure(
            options,
            random_qwen3_8b(folder, options.dtype) if options.random_qwen3_8b else options.model,
        )
    if options.json:
        print(json.dumps(result))
    else:
        for name, ratio in result["ratios"].items():
            print(f"{name:40}{ratio:6.2f}")


if __name__ == "__main__":
    main()
