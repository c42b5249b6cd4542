"""Time and peak memory of a linear sweep at the paper's size, on synthetic layers read from disk.

python benchmarks/probe_sweep.py [--rows 40000] [--dims 5120] [--layers 8]
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from safetensors.torch import load_file, save_file

from analyses.probes.sweep import sweep_probes
from interp.activations import Activations
from interp.probing.labels import with_labels
from interp.site import ModelId

PARTS = ["prompt"] + ["early"] * 12 + ["middle"] * 12 + ["late"] * 12 + ["answer"] * 3
RESPONSES = 10
ROLLOUTS = 10
FACTORS = 256
PROCESS = psutil.Process()


def make_rows(split: str, size: int, rng: np.random.Generator) -> pd.DataFrame:
    shape = (max(2, size // (RESPONSES * len(PARTS))), RESPONSES, len(PARTS))
    walk = 0.3 * rng.normal(size=shape).cumsum(axis=2)
    log_odds = rng.normal(size=(shape[0], 1, 1)) + walk - walk[..., :1]
    probability = 1 / (1 + np.exp(-log_odds))
    grade = rng.binomial(1, probability[..., -1])
    total, count = rng.binomial(ROLLOUTS, probability), np.full(shape, ROLLOUTS)
    total[..., -1], count[..., -1] = grade, 1
    prompt, response, step = (index.ravel() for index in np.indices(shape))
    names = [f"{split}-{number}" for number in prompt]
    return pd.DataFrame(
        {
            "prompt": names,
            "group": names,
            "response": response,
            "step": step,
            "part": np.array(PARTS)[step],
            "total": total.ravel(),
            "count": count.ravel(),
            "outcome": grade[prompt, response],
            "forced": np.nan,
            "log_odds": log_odds.ravel(),
        }
    )


def make_layer(rows: pd.DataFrame, dims: int, layer: int, strength: float) -> torch.Tensor:
    """Noise with a steep spectrum and an offset for each prompt: white noise is too easy."""
    mixing = torch.randn(FACTORS, dims, generator=torch.Generator().manual_seed(layer))
    mixing *= torch.arange(1, FACTORS + 1)[:, None] ** -0.6
    prompts = torch.tensor(pd.factorize(rows["prompt"])[0])
    factors = torch.randn(len(rows), FACTORS) + torch.randn(len(prompts.unique()), FACTORS)[prompts]
    factors[:, 40] += strength * torch.tensor(rows["log_odds"].to_numpy("float32"))
    return torch.randn(len(rows), dims).addmm_(factors, mixing).bfloat16()


def write_split(folder: Path, rows: pd.DataFrame, dims: int, layers: int) -> Activations:
    folder.mkdir()
    for layer in range(layers):
        values = make_layer(rows, dims, layer, strength=2.0 if layer == layers // 2 else 0.7)
        save_file({"values": values}, folder / str(layer))
    activations = Activations(
        rows,
        tuple(range(layers)),
        ModelId("synthetic", "0"),
        lambda tap: load_file(folder / str(tap.layer))["values"],
    )
    return with_labels(activations, "resampled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000, help="training rows")
    parser.add_argument("--dims", type=int, default=5120)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--pool", default="both", help="as wide as the default one")
    parser.add_argument("--folder", help="where to write the layers (5 GB at full size)")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    sizes = {"train": options.rows, "val": options.rows // 5, "test": options.rows // 4}

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        train, val, test = (
            write_split(
                Path(folder, name), make_rows(name, size, rng), options.dims, options.layers
            )
            for name, size in sizes.items()
        )
        splits = (one.pooled(options.pool) for one in (train, val, test))
        before, start = PROCESS.memory_info().rss, time.perf_counter()
        with ThreadPoolExecutor(1) as pool:
            sweeping, peak = pool.submit(sweep_probes, *splits, train.layers), before
            while not wait([sweeping], 0.005).done:
                peak = max(peak, PROCESS.memory_info().rss)
        sweep, seconds = sweeping.result(), time.perf_counter() - start

    layer = 4 * options.dims * (len(train) + len(val) + len(test))
    print(f"{len(train)} training, {len(val)} validation and {len(test)} test rows")
    print(f"{options.dims} dimensions, {torch.get_num_threads()} threads")
    print(f"{seconds / options.layers:.1f} seconds a layer")
    print(f"best layer {sweep.best_layer['prediction']}, planted at {options.layers // 2}")
    print(f"peak memory rose by {(peak - before) / layer:.2f} times a layer in float32")


if __name__ == "__main__":
    main()
