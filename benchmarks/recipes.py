"""What should a probe read? Cross-validated on a run's training and validation prompts.

    python benchmarks/recipes.py RUN CACHE --layers 14,18,22 [--uncertain 40]

The test split is never read. Every recipe is fitted to the outcomes of the reasoning's rows, at
each of the layers but the first, and its scores are the mean over those fits. `--uncertain` keeps
only so many prompts, whose responses disagree. CACHE is a folder for the activations.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file

from analyses import Study
from analyses.work.labelled import statements
from analyses.work.quiet import silence_libraries
from interp import Activations, fit_probe
from interp.engine.programs.sampling import read_residuals
from interp.pools import pool_rows
from interp.prefixes import prefix_rows
from interp.probing.labels import label_rows
from interp.site import Tap
from interp.stats.scores import Scorer

FOLDS = 5
NEWEST_SHARE = 0.3  # of the moving average


def moving_average(ends, steps):
    average = ends.clone()
    for step in range(2, steps.max() + 1):
        rows = torch.from_numpy(np.flatnonzero(steps == step))
        average[rows] = NEWEST_SHARE * ends[rows] + (1 - NEWEST_SHARE) * average[rows - 1]
    return average


def recipes(last, asked, steps):
    """By name, the inputs of each fit. `last` and `asked` are `[row, layer, d_model]`."""
    pairs = list(zip(last.unbind(1), asked.unbind(1), strict=True))[1:]
    yield "last", [own for own, _ in pairs]
    yield "both", [pool_rows("both", own, steps) for own, _ in pairs]
    yield "asked", [own for _, own in pairs]
    yield "asked-both", [pool_rows("both", own, steps) for _, own in pairs]
    yield "asked, moving average", [moving_average(own, steps) for _, own in pairs]
    yield "asked beside last", [torch.cat(pair, dim=1) for pair in pairs]
    yield "asked, several layers", [asked.flatten(1)]
    yield "the length alone", [torch.tensor(np.column_stack([steps, np.log1p(steps)])).float()]


def reasoning_of(trace):
    count = trace.reasoning_sentences
    kept = trace.response_ids[: [0, *trace.ends][count]]
    return replace(trace, response_ids=kept, ends=trace.ends[:count])


def read(work, traces, layers, cache):
    """The bare prompt and each sentence of the reasoning, at its end and asked."""
    taps = [Tap(layer, asked=asked) for asked in (False, True) for layer in layers]

    def program(trace):
        asker = work.local_worker.task(work.run.all_prompts[trace.prompt]).asker
        found = yield from read_residuals(reasoning_of(trace), taps, asker)
        save_file({"ends": found.ends}, cache / trace.key)

    cache.mkdir(parents=True, exist_ok=True)
    if lacking := [trace for trace in traces if not (cache / trace.key).exists()]:
        list(work.local_worker.engine.run(map(program, lacking), taps, residuals_only=True))
    return torch.cat([load_file(cache / trace.key)["ends"] for trace in traces]).float().chunk(2, 1)


def out_of_fold(rows, inputs, model):
    every = Activations(rows, (0,), model, lambda _: inputs)
    folds, found = pd.factorize(rows["group"], sort=True)[0] % FOLDS, np.empty(len(rows))
    for fold in range(FOLDS):
        probe = fit_probe(every.select(folds != fold), 0)
        found[folds == fold] = probe.predict(every.select(folds == fold))
    return found


def compare(folder, cache, layers, uncertain):
    work = Study(folder).work
    traces = work.run.stored_traces("train", "val")
    if uncertain:
        grades = pd.Series([trace.grade for trace in traces], [trace.prompt for trace in traces])
        counts = grades.groupby(level=0, sort=False).nunique()
        traces = [t for t in traces if t.prompt in counts.index[counts > 1][:uncertain]]
    last, asked = read(work, traces, layers, cache)
    rows = prefix_rows(traces, work.run.all_prompts, {}, {}, 0).assign(**statements(work, traces))
    marked = [step <= t.reasoning_sentences for t in traces for step in range(len(t.parts))]
    rows = label_rows(rows[marked].reset_index(drop=True), "outcome")
    print(f"{rows['prompt'].nunique()} prompts, {len(traces)} responses")
    scorer, fits = Scorer(rows), {}
    for name, inputs in recipes(last, asked, rows["step"].to_numpy()):
        fits[name] = [out_of_fold(rows, own, work.run.model.id) for own in inputs]
        unstated, whole = scorer.score(fits[name], ["unstated", "reasoning"])
        [gain] = scorer.difference(fits[name], fits["last"], ["unstated"])
        figures = (
            "{outcome_r:.2f} ({outcome_r_low:.2f} to {outcome_r_high:.2f})".format(**row)
            for row in (unstated, gain, whole)
        )
        line = "{}: unstated r {}, over last {}; reasoning r {}".format(name, *figures)
        print(f"{line}; unstated Brier {unstated['outcome_brier']:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--layers", required=True, type=lambda text: [*map(int, text.split(","))])
    parser.add_argument("--uncertain", type=int)
    asked = parser.parse_args()
    silence_libraries()
    compare(asked.run, asked.cache, asked.layers, asked.uncertain)
