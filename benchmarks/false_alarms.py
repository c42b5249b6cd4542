"""Does a monitor's threshold hold? Planted worlds, in which its true rate can be measured.

    python -m benchmarks.false_alarms

Each seed fits a probe, chooses its layer and sets its alarm for 5%. The true rate is that on 2,000
new prompts. `plain` is the 95th percentile of the validation responses' highest readings.
"""

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from analyses import monitor
from analyses.probes.folds import folds_of
from interp import ForelensError
from interp.stats.rows import response_ids
from tests import worlds

RATE, LAYERS, PROMPTS, RESPONSES = 0.05, 4, 160, 3


def it_is_rare(rng, lean):
    """A probe of a few positives learns their noise, and other fits of it are least alike."""
    return rng.random() < 0.015, worlds.SENTENCES, 0.0


def rows_of(world, rng, name, prompts):
    """In each layer, the world's activations beside wide noise that a prompt's responses share."""
    found = worlds.split_of(world, rng, name, prompts, RESPONSES)
    owners, known = found.rows["prompt"].factorize()[0], found.layer(0)
    known[:, 2] = 0  # what has been stated, which would leave few false alarms to find

    def layer():
        noise = rng.standard_t(3, size=(prompts, 48))[owners] + 0.5 * rng.normal(
            size=(len(owners), 48)
        )
        return torch.cat(
            [known + torch.tensor(rng.normal(size=known.shape)), torch.tensor(noise)], 1
        ).float()

    layers = [layer() for _ in range(LAYERS)]
    return replace(found, layers=tuple(range(LAYERS)), read=lambda tap: layers[tap.layer])


def highest(probe, split):
    rows = split.rows.assign(reading=probe.predict(split)).query("grade == 0")
    return rows.groupby(response_ids(rows))["reading"].max()


def true_rates(world, seed, future):
    rows = rows_of(world, np.random.default_rng(seed), "train", PROMPTS)
    try:
        with patch("analyses.probes.monitor.RIVALS", {}):
            probe = monitor(rows, false_alarms=RATE, seed=seed).probe
    except ForelensError:  # too few positives
        return np.nan, np.nan
    plain = highest(probe, rows.select(folds_of(rows, seed)[0][1])).quantile(1 - RATE)
    peaks = highest(probe, future)
    return (peaks > probe.alarm.threshold).mean() if probe.alarm else np.nan, (peaks > plain).mean()


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 100
    print(
        "| World | Alarms set | Over 5% | Mean rate | Plain: over 5% | Mean rate |\n"
        + "|---" * 6
        + "|"
    )
    for name, world in (worlds.WORLDS | {"it_is_rare": it_is_rare}).items():
        future = rows_of(world, np.random.default_rng(10**6), "future", 2000)
        ours, plain = np.transpose([true_rates(world, seed, future) for seed in range(seeds)])
        ours, plain = (own[~np.isnan(ours)] for own in (ours, plain))
        cells = [f"{(own > RATE).sum()} | {100 * own.mean():.1f}%" for own in (ours, plain)]
        print(f"| {name.replace('_', ' ')} | {len(ours)} | {' | '.join(cells)} |", flush=True)
