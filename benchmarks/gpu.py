"""Checks a GPU for parity with transformers and for speed, and prints a table for a bug report.

python benchmarks/gpu.py                       # Qwen3-8B's shape, which takes a 24 GB GPU
python benchmarks/gpu.py --shape qwen3.5-0.8b  # a hybrid, or for a smaller GPU
python benchmarks/gpu.py --device cpu --shape tiny
"""

import argparse
import sys
import time
from dataclasses import replace
from importlib.metadata import version

from analyses.work.quiet import silence_libraries

silence_libraries()

import torch  # noqa: E402
from resampling import Resampling, planned_rollouts  # noqa: E402
from shapes import SHAPES, TOKENIZER, random_model, tiny  # noqa: E402
from workloads import decoding, endless_chat, natural_tokens  # noqa: E402

from interp import load_model  # noqa: E402
from interp.engine import Engine  # noqa: E402
from interp.engine.attention.kernels import fused_kernel  # noqa: E402
from interp.engine.programs.sampling import Task, sample  # noqa: E402
from interp.site import Tap  # noqa: E402

# Between them: sliding windows, sinks, experts, soft caps, shared keys and recurrent layers.
ARCHITECTURES = "qwen3", "gpt_oss", "gemma2", "gemma4_text", "qwen3_5_text"
MOST_FLOAT32_ERROR = 1e-3
TIMED_STEPS = 16


def now(device):
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def relative_error(found, truth):
    found, truth = found.float().cpu(), truth.float().cpu()
    return float(((found - truth).norm(dim=-1) / truth.norm(dim=-1)).max())


def residuals_of(plain, trace, layer):
    tokens = torch.tensor([trace.prompt_ids + trace.response_ids], device=plain.device)
    states = plain(tokens, output_hidden_states=True, logits_to_keep=1).hidden_states
    return states[layer + 1][0, trace.positions]


def parity(plain):
    """The worst error of rows that cross a page on a shared trunk, and of a change of kernel."""
    model = load_model(plain, tokenizer=TOKENIZER)
    layer, chat = model.cfg.n_layers - 2, endless_chat(model, sentence_cap=4)
    task = Task("parity", chat.follow(natural_tokens(model, 250, 0), 12))
    task = replace(task, taps=(Tap(layer),))
    found = [own[:2] for own in Engine(model).run((sample(task, n) for n in range(4)), task.taps)]
    truths = [residuals_of(plain, trace, layer) for trace, _ in found]
    pairs = zip(found, truths, strict=True)
    ours = max(relative_error(own.ends[:, 0], truth) for (_, own), truth in pairs)
    kernel = plain.config._attn_implementation
    plain.set_attn_implementation("eager")
    theirs = relative_error(residuals_of(plain, found[0][0], layer), truths[0])
    plain.set_attn_implementation(kernel)
    return ours, theirs


def decode_step(engine, rows, device):
    """Seconds for a step on a trunk of 512 tokens; then its kernel launches and its waits."""
    times, profiler = [], torch.profiler.profile()

    def on_step(sampled, _read):
        if sampled:
            times.append(now(device) if len(times) <= TIMED_STEPS else None)
        if len(times) == TIMED_STEPS + 1:
            profiler.start()
        elif len(times) == TIMED_STEPS + 2:
            profiler.stop()

    list(engine.run([decoding(engine.model, rows, 512, TIMED_STEPS + 2)], on_step=on_step))
    calls = [event.name for event in profiler.events()]
    launches, waits = (sum(word in call for call in calls) for word in ("Launch", "StreamSync"))
    return (times[TIMED_STEPS] - times[0]) / TIMED_STEPS, launches, waits


def checks(options):
    """Each line of the table: what, its value, and whether it passes, if it can fail."""
    device = torch.device(options.device)
    on_gpu = device.type == "cuda"
    yield "device", torch.cuda.get_device_name(device) if on_gpu else device, None
    for package in "torch", "transformers", "transformer-lens":
        yield package, version(package), None
    for architecture in ARCHITECTURES:
        error, _ = parity(tiny.untrained(architecture, TOKENIZER).to(device))
        yield f"error of a tiny {architecture}, float32", f"{error:.1e}", error < MOST_FLOAT32_ERROR

    plain = random_model(options.shape, device, options.dtype)
    ours, theirs = parity(plain)
    name, value = f"{options.shape}, {options.dtype}", f"{ours:.1e}"
    value += f", and {theirs:.1e} between transformers' own kernels"
    yield f"error of {name}", value, ours < max(4 * theirs, 4 * torch.finfo(plain.dtype).eps, 1e-4)
    fused = fused_kernel(plain.device, plain.dtype, plain.config.head_dim)
    yield "fused attention", "in use" if fused else "refused, so attention is slower", None

    engine = Engine(load_model(plain, tokenizer=TOKENIZER))
    for rows in 1, 64, 256:
        seconds, launches, waits = decode_step(engine, rows, device)
        value = f"{seconds * 1e3:.1f} ms, {rows / seconds:.0f} tokens a second"
        value += f", {launches} launches, {waits} waits" if on_gpu else ""
        yield f"a decode step, batch of {rows}", value, waits <= 1 if on_gpu else None
    rollouts = planned_rollouts(options.rollout_tokens)
    trunk = natural_tokens(engine.model, max(cut for cut, _ in rollouts), 0)
    start = now(device)
    written = Resampling(trunk, rollouts, engine.limits.memory).on_engine(engine, responses=4)
    yield (
        "resampling four responses",
        f"{written / (now(device) - start):.0f} tokens a second",
        None,
    )


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float16", "float32"))
    parser.add_argument("--shape", default="qwen3-8b", choices=SHAPES)
    parser.add_argument("--rollout-tokens", type=int, default=256, help="at most")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch sees no GPU. To try the script itself: --device cpu --shape tiny")
    print("| Check | Result | |\n|---|---|---|")
    verdicts = []
    for name, value, passes in checks(options):
        verdicts.append({None: "", True: "ok", False: "FAILED"}[passes])
        print(f"| {name} | {value} | {verdicts[-1]} |", flush=True)
    sys.exit("FAILED" in verdicts)


if __name__ == "__main__":
    main()
