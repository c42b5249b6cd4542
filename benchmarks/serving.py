"""The server's rate beside a study's on the same work, and its memory while clients hang up.

    python benchmarks/serving.py [--model NAME] [--repeats 3] [--only rate|memory]

Run it with OMP_NUM_THREADS=1 on an idle machine with two cores: one is the clients'.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
from openai import AsyncOpenAI

import interp
from analyses import Study
from analyses.work.quiet import silence_libraries
from interp import load_model
from steering import FPCG, AddVector

CLIENTS, PROMPTS, CANDIDATES, MULTIPLIER, LAYER = 32, 128, 4, 0.1, 15
# Only the time counts, so any grade will do that a short response has.
BEHAVIOR = """meaning = "says the before you"
grader = { kind = "words", words = ["the"], against = ["you"] }"""
SETTINGS = {
    "prompts": Path(interp.__file__).parent / "behaviors" / "starter" / "sycophancy.txt",
    "format": "none",
    "max_tokens": 64,
    "layers": LAYER,
    "responses": 1,
    "rollouts": 0,
    "train": 60,
    "val": 20,
}


def in_a_study(folder, model, name, rows):
    """Tokens kept in a second. A comparison starts with the unsteered responses in hand."""
    base = folder if name == "watch" else folder.with_name("sampled")
    copy = shutil.copytree(base, Path(tempfile.mkdtemp(dir=folder.parent)) / "run")
    study = Study(copy, model, test=PROMPTS, batch_rows=rows)
    policies = {
        "toward": FPCG(study.chosen_probe(), "toward", CANDIDATES),
        "vector-toward": AddVector(study.vector(LAYER), MULTIPLIER),
    }
    start = time.perf_counter()
    if name in policies:
        [row] = study.compare(policies[name], responses=1).to_dict("records")
        tokens = row["length"] * row["responses"]
    else:
        tokens = sum(len(trace.response_ids) for trace in study.traces("test")[1:])
    return tokens / (time.perf_counter() - start)


@contextmanager
def server(folder):
    words = ["serve", folder, "--port", 0, "--json", "--multiplier", MULTIPLIER]
    command = [sys.executable, "-m", "cli", *map(str, words), "--candidates", str(CANDIDATES)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield json.loads(process.stdout.readline())["url"], psutil.Process(process.pid)
        finally:
            process.terminate()


async def by_clients(url, requests, after_each=lambda: None):
    """Each client streams one request after another. Returns the tokens of those that ended."""
    waiting, tokens = iter(requests), []

    async def work(client):
        for name, prompt, seed, hangs_up in waiting:
            stream = await client.chat.completions.create(
                model=name,
                messages=prompt.messages,
                seed=seed,
                stream=True,
                stream_options={"include_usage": True},
            )
            async with stream:
                async for chunk in stream:
                    if hangs_up and chunk.choices[0].delta.content:
                        break
                    tokens.append(chunk.usage.completion_tokens if chunk.usage else 0)
            after_each()

    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        await asyncio.gather(*(work(client) for _ in range(CLIENTS)))
    return sum(tokens)


def served(url, name, prompts):
    start = time.perf_counter()
    requests = [(name, prompt, seed, False) for seed, prompt in enumerate(prompts)]
    return asyncio.run(by_clients(url, requests)) / (time.perf_counter() - start)


def rates(folder, model, prompts, repeats):
    print(f"| Model | Server | Study, {CLIENTS} at a time | Ratio | Study, all at once | Ratio |")
    print("|---|---|---|---|---|---|")
    with server(folder) as (url, _):
        served(url, "watch", prompts[:4])
        for name, width in ("watch", 1), ("toward", CANDIDATES), ("vector-toward", 1):
            runs = [
                (
                    served(url, name, prompts),
                    in_a_study(folder, model, name, CLIENTS * width),
                    in_a_study(folder, model, name, PROMPTS * width),
                )
                for _ in range(repeats)
            ]
            ours, *theirs = map(median, zip(*runs, strict=True))
            beside = " | ".join(f"{own:.0f} | {ours / own:.2f}" for own in theirs)
            print(f"| `{name}` | {ours:.0f} | {beside} |", flush=True)


def memory(folder, prompts, count=1000):
    names = "watch", "toward", "vector-away", "watch"
    requests = [(names[n % 4], prompts[n % PROMPTS], n, n % 3 == 0) for n in range(count)]
    with server(folder) as (url, process):
        seen = []
        asyncio.run(by_clients(url, requests, lambda: seen.append(process.memory_info().rss)))
        time.sleep(1)
        idle = process.cpu_percent(1)
    peaks = (f"{max(seen[start : start + 100]) / 2**20:,.0f}" for start in range(0, count, 100))
    print(f"Peak MB in each hundred of {count:,} requests: {', '.join(peaks)}.")
    print(f"CPU use afterwards: {idle:.0f}%.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["rate", "memory"])
    asked = parser.parse_args()
    silence_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = load_model(asked.model), Path(scratch) / "run"
        (behavior := Path(scratch) / "words.toml").write_text(BEHAVIOR)
        study = Study(folder, model, behavior, test=1, **SETTINGS)  # that one is drawn here
        study.chosen_probe(), study.vector(LAYER)
        sampled = Study(shutil.copytree(folder, folder.with_name("sampled")), model, test=PROMPTS)
        prompts = [sampled.all_prompts[trace.prompt] for trace in sampled.traces("test")]
        if asked.only != "memory":
            rates(folder, model, prompts, asked.repeats)
        if asked.only != "rate":
            memory(folder, prompts)
