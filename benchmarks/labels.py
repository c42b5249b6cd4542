"""A probe's test error against the tokens spent on its labels, for the three ways of labelling.

One resampled run is subsampled, so every point shares its prompts, its layer and its test labels.
A point's cost is every token sampled for its training labels: responses and rollouts.

    python benchmarks/labels.py runs/starter --figure assets/labels.png
"""

import argparse
import json
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analyses import Study
from analyses.figures.style import GREEN, ORANGE, PURPLE
from analyses.quiet import silence_libraries
from analyses.sweep import in_memory
from analyses.terminal.bars import Bars
from interp import fit_probe
from interp.labels import final_answer_rows, label_rows, labelled

PAPERS_ROLLOUTS = 10
REPEATS = 5


def subsample(study, train, design, pool, rng):
    """The training set that this design would have had, and its cost in tokens."""
    way, prompts, responses, rollouts = design
    chosen = rng.permutation(train.rows["prompt"].unique())[:prompts]
    part = train.where(prompt=chosen, response=rng.permutation(pool)[:responses])
    rows, traces, stored = part.rows.copy(), study.base_traces(), study.rollouts()
    cost = sum(
        traces[key].tokens_spent for key in set(zip(rows["prompt"], rows["response"], strict=True))
    )
    numbers, paid = rng.permutation(PAPERS_ROLLOUTS)[:rollouts], set()
    for row in rows[~final_answer_rows(rows)].itertuples():
        key = traces[row.prompt, row.response if row.step else 0].key, row.step
        own = [stored[key][number] for number in numbers]
        rows.loc[row.Index, ["total", "count"]] = sum(one.value for one in own), len(own)
        cost += 0 if key in paid else sum(one.tokens_spent for one in own)
        paid.add(key)
    return replace(part, rows=label_rows(rows, way)), cost


def designs(prompts, responses, resampled):
    shares = [
        (prompts // 8, 1),
        (prompts // 4, 1),
        (prompts // 2, 1),
        (prompts, 1),
        (prompts, resampled),
    ]
    yield from (("resampled", *share, PAPERS_ROLLOUTS) for share in shares)
    yield from (("smoothed", *share, 3) for share in shares)
    counts = [(prompts // 2, 1), *((prompts, n) for n in (1, 2, 4, 6, responses))]
    yield from (("outcome", *count, 0) for count in counts)


def measure(study, layer, resampled):
    train, test = (
        in_memory(study.activations(split, [layer]), layer) for split in ("train", "test")
    )
    test = test.select(labelled(test.rows) & (test.rows["count"] > 1))  # the resampled prefixes
    settings, points = study.settings, []
    for way, prompts, responses, rollouts in designs(settings.train, settings.responses, resampled):
        for repeat in range(REPEATS):
            rng = np.random.default_rng(repeat)
            pool = resampled if rollouts else settings.responses
            part, cost = subsample(study, train, (way, prompts, responses, rollouts), pool, rng)
            # No validation set: its labels would be a cost of their own.
            errors = fit_probe(part, layer, seed=repeat).predict(test) - test.rows["label"]
            design = {"way": way, "prompts": prompts, "responses": responses, "rollouts": rollouts}
            points.append(design | {"tokens": cost, "mae": errors.abs().mean()})
    grouped = pd.DataFrame(points).groupby(["way", "prompts", "responses", "rollouts"], sort=False)
    return grouped.agg(
        tokens=("tokens", "mean"), mae=("mae", "mean"), sd=("mae", "std")
    ).reset_index()


def draw(points, path):
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    ax = figure.subplots()
    for (way, own), colour, marker in zip(
        points.groupby("way", sort=False), (PURPLE, ORANGE, GREEN), "sDo", strict=True
    ):
        ax.errorbar(own["tokens"], own["mae"], own["sd"], marker=marker, color=colour, label=way)
    ax.set(xscale="log", xlabel="tokens sampled for the training labels", ylabel="test MAE")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", help="a run with outcome labels and 10 rollouts")
    parser.add_argument("--resampled", type=int, default=2, help="training responses for a prompt")
    parser.add_argument("--figure")
    options = parser.parse_args()
    silence_libraries()
    study = Study(options.run, progress=(bars := Bars()))
    study.ensure_rollouts([t for t in study.traces("train") if t.response < options.resampled])
    layer = study.chosen_probe("linear").layer
    bars.close()
    points = measure(study, layer, options.resampled)
    print(points.round({"tokens": 0, "mae": 4, "sd": 4}).to_string(index=False))
    print(json.dumps({"layer": layer, "tokens_in_the_run": study.report().data["tokens"]}))
    if options.figure:
        draw(points, options.figure)


if __name__ == "__main__":
    main()
