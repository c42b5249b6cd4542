"""Times the engine against transformers and vLLM, on the same work, dtype and threads.

python benchmarks/run.py --quick --json
python benchmarks/run.py --model HuggingFaceTB/SmolLM3-3B --dtype mixed --layers 2

The work is resampling: a prompt of 97 tokens and a response of 485, which is SmolLM3-3B's median,
with 16 rollouts at each of 8 cuts. Their lengths are drawn once, and every side writes those.

forelens      the engine, on up to 128 rows, until the last rollout ends
full-batch    the engine with more waiting, as in a study, against its matrix products alone
transformers  the best of --ways: a decoding loop on copies of the cache, `generate` for each cut,
              or its continuous batching
vllm          with prefix caching and compilation. Each cut lies just past the end of a page
fpcg-*        FPCG with 10 candidates, on the engine and with `generate`, in tokens kept

Under --dtype mixed the peers run in bfloat16. To shorten a large model's hours, --most-tokens keeps
the real weights but not the emptying of the batch, and --layers keeps the lengths.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import median

import psutil

HERE = Path(__file__).parent
SIDES = ("forelens", "full-batch", "transformers", "vllm", "fpcg-forelens", "fpcg-transformers")
WAYS = ("loop-32", "loop-64", "loop-128", "generate", "continuous")


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--layers", type=int, help="random weights of its shape, with this many layers")
    add("--device", default="cpu")
    add("--dtype", default="float32", help="under 'mixed', the peers run in bfloat16")
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--ways", nargs="+", choices=WAYS, default=WAYS, help="of transformers; the best counts")
    add("--fpcg-prompts", type=int, default=32)
    add("--most-tokens", type=int, default=10**6, help="stop each rollout after this many")
    add("--quick", dest="most_tokens", action="store_const", const=16, help="--most-tokens 16")
    add("--cache-gb", type=float, default=5, help="each side's room for keys and values")
    add("--cpu-time", action="store_true", help="count processor seconds, on a busy machine")
    add("--vllm-python", help="the Python of an environment that has vLLM")
    add("--vllm-dtype", help="default: as the other peers")
    add("--vllm-eager", action="store_true", help="without compilation")
    add("--vllm-batch", type=int, default=512, help="its most tokens in a step")
    add("--vllm-page", type=int, default=32, help="its tokens in a page, on a CPU")
    add("--runs", type=int, default=1, help="gives each ratio's median and range")
    add("--json", action="store_true")
    return parser.parse_args()


def describe_job(options, folder):
    """Run as a process of its own too, so that no library's memory stays in this one."""
    from analyses.work.quiet import silence_libraries

    silence_libraries()
    from types import SimpleNamespace

    import torch
    import transformers
    from resampling import planned_rollouts
    from workloads import natural_tokens

    name, share = options.model, 1
    if options.layers:
        name, share = folder, save_random_model(options.model, options.layers, folder)
    rollouts = planned_rollouts(options.most_tokens)
    owner = SimpleNamespace(tokenizer=transformers.AutoTokenizer.from_pretrained(name))
    return vars(options) | {
        "model": name,
        "trunk": natural_tokens(owner, max(cut for cut, _ in rollouts), seed=0),
        "rollouts": rollouts,
        "cache_bytes": options.cache_gb * 2**30 * share,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "vllm_dtype": options.vllm_dtype or options.dtype.replace("mixed", "bfloat16"),
    }


def save_random_model(name, layers, folder):
    """The vocabulary shrinks with the depth, so a step keeps its proportions. Returns the share."""
    import transformers

    sys.path.insert(0, str(HERE.parent))
    from tests.tiny import byte_tokenizer

    config, tokenizer = transformers.AutoConfig.from_pretrained(name).to_dict(), byte_tokenizer()
    depth = config["num_hidden_layers"]
    by_layer = {
        key: v[:layers] for key, v in config.items() if isinstance(v, list) and len(v) == depth
    }
    sizes = {"num_hidden_layers": layers, "vocab_size": config["vocab_size"] * layers // depth}
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    config = transformers.AutoConfig.for_model(**config | by_layer | sizes | ids)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return layers / depth


def run_side(side, job):
    """Its result and its peak memory, without and with mapped files, which the system can drop."""
    script = (
        [job["vllm_python"], HERE / "vllm_side.py"]
        if side == "vllm"
        else [sys.executable, HERE / "side.py"]
    )
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as output:
        json.dump(job | {"side": side}, given)
        given.seek(0)
        child, own, whole = psutil.Popen(script, stdin=given, stdout=output), 0, 0
        while child.poll() is None:
            with suppress(psutil.Error):
                family = [one.memory_info() for one in (child, *child.children(recursive=True))]
                own = max(own, sum(one.rss - getattr(one, "shared", 0) for one in family))
                whole = max(whole, sum(one.rss for one in family))
            time.sleep(0.25)
        output.seek(0)
        lines = output.read().splitlines()
    results = [line.removeprefix("result ") for line in lines if line.startswith("result ")]
    if not results:
        return {"failed": child.returncode, "output": lines[-5:]}
    return json.loads(results[0]) | {"peak_gb": own / 1e9, "peak_with_files_gb": whole / 1e9}


def ratios_of(found):
    rates = {side: result["rate"] for side, result in found.items() if "rate" in result}
    pairs = {
        "resample_vs_transformers": ("forelens", ["transformers"]),
        "resample_vs_vllm": ("forelens", ["vllm"]),
        "resample_vs_strongest_peer": ("forelens", ["transformers", "vllm"]),
        "fpcg_vs_transformers": ("fpcg-forelens", ["fpcg-transformers"]),
    }
    ratios = {
        name: rates[ours] / max(theirs)
        for name, (ours, peers) in pairs.items()
        if ours in rates and (theirs := [rates[peer] for peer in peers if peer in rates])
    }
    if "full-batch" in rates:
        ratios["share_of_matmul_limit"] = rates["full-batch"] / found["full-batch"]["products_rate"]
    return ratios


def main():
    options = parse()
    runs = [{} for _ in range(options.runs)]
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:
            job = pool.submit(describe_job, options, folder).result()
        for found, side in product(runs, options.sides):
            if side != "vllm" or options.vllm_python:
                found[side] = run_side(side, job)
                print(side, found[side], file=sys.stderr)
    each = [ratios_of(found) for found in runs]
    ratios = {name: [own[name] for own in each if name in own] for name in each[0]}
    if options.json:
        setup = vars(options) | {name: job[name] for name in ("threads", "torch")}
        medians = {name: median(own) for name, own in ratios.items()}
        print(json.dumps({"ratios": medians, "sides": runs[0], "runs": runs, "setup": setup}))
    else:
        for name, own in ratios.items():
            print(f"{name:40}{median(own):6.2f}  ({min(own):.2f} to {max(own):.2f})")
    return any("failed" in result for found in runs for result in found.values())


if __name__ == "__main__":
    sys.exit(main())
