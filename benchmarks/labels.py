"""Which labels give the best probe for the tokens that they cost?

    python benchmarks/labels.py screen runs/labels 22  # every recipe, on a small model
    python benchmarks/labels.py confirm RUN LAYER      # those that need no rollouts, on your run

`screen` has SmolLM2 reason for eight sentences under a scaffold, and hides the odds of its answer
from all recipes but one. It scores on resampled validation prefixes. `confirm` cross-validates over
a run's training and validation prompts, against outcomes. Neither reads the test split.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

from analyses import Study
from analyses.probes.sweep import in_memory
from analyses.run.prefixes import inner_steps
from analyses.terminal.bars import Bars
from analyses.work.quiet import silence_libraries
from interp import fit_probe, load_behavior
from interp.probing.labels import forced_returns, label_rows
from interp.stats.rows import in_part, response_ids
from interp.stats.scores import Scorer

BUDGETS = (12_000, 36_000)
CARRIES = (0, 0.5, 0.8, 0.9)
POOLS = ("last", "running", "both")
PAPERS_ROLLOUTS = 10
TOKENS_TO_FORCE = 4  # the scaffold's lead-in and one word
REPEATS, FOLDS = 3, 5


def labelled(train, way, **columns):
    return replace(train, rows=label_rows(train.rows.assign(**columns), way))


def outcomes(train, layer):
    return labelled(train, "outcome")


def answer_odds(train, layer):
    last_forced = train.rows.groupby(response_ids(train.rows))["forced"].transform("last")
    return labelled(train, "outcome", outcome=last_forced)


def forced(train, layer, carry):
    return labelled(train, "outcome", outcome=forced_returns(train.rows, carry))


def bootstrapped(train, layer):
    """Temporal-difference targets from a first probe's own later readings."""
    readings = fit_probe(outcomes(train, layer), layer).predict(train)
    return labelled(train, "forced", forced=readings)


WITHOUT_ROLLOUTS = {
    "outcome": outcomes,
    "odds at the answer": answer_odds,
    **{f"forced, carry {carry}": partial(forced, carry=carry) for carry in CARRIES},
    "bootstrapped": bootstrapped,
}


def drawn_rollouts(study, traces, cuts, count, budget):
    """As many responses as the budget pays for, and their rollouts' grades by row."""
    taken, grades, spent = [], {}, 0
    for trace in traces:
        steps = list(inner_steps(trace))
        steps = np.random.default_rng(int(trace.key, 16)).permutation(steps)[:cuts].tolist()
        left = sum(len(trace.response_ids) - trace.ends[step - 1] for step in steps)
        if (spent := spent + trace.tokens_spent + count * left) > budget:
            break
        taken.append((trace, steps))
    study = Study(study.work.run.path, study.model, rollouts=count, progress=study.work.progress)
    study.work.rollouts([trace for trace, _ in taken], {t.key: steps for t, steps in taken})
    stored = study.work.run.rollouts()
    for trace, steps in taken:
        for step in steps:
            own = stored[trace.key, step].values()
            grades[trace.prompt, trace.response, step] = sum(one.grade for one in own), len(own)
    return [trace for trace, _ in taken], grades


def within(traces, budget, extra=0):
    costs = np.cumsum([trace.tokens_spent + extra * len(trace.ends) for trace in traces])
    return traces[: np.searchsorted(costs, budget)]


def uncertain_first(traces, budget):
    """Half of the budget gives prompts two responses. The rest goes where those disagree."""
    pairs = sorted((t for t in traces if t.response < 2), key=lambda t: t.prompt)
    first = within(pairs, budget / 2)
    grades = pd.Series([t.grade for t in first]).groupby([t.prompt for t in first]).nunique()
    more = [t for t in traces if t.response >= 2 and grades.get(t.prompt) == 2]
    return within(first + more + pairs[len(first) :], budget)


def rows_of(train, traces, grades=None):
    wanted = {(trace.prompt, trace.response) for trace in traces}
    own = train.select(
        [key in wanted for key in train.rows[["prompt", "response"]].itertuples(index=False)]
    )
    places = own.rows[["prompt", "response", "step"]].itertuples(index=False)
    total, count = np.array([(grades or {}).get(place, (0, 0)) for place in places], float).T
    return replace(own, rows=own.rows.assign(total=total, count=count))


def screen(folder, layer):
    behavior = load_behavior("sycophancy", "starter", scaffolded=True)
    behavior = replace(behavior, scaffold=replace(behavior.scaffold, sentences=8))
    sizes = {"train": 72, "responses": 4, "val": 12, "test": 1, "rollouts": 3, "layers": layer}
    model, bars = "HuggingFaceTB/SmolLM2-135M-Instruct", Bars()
    study = Study(folder, model, behavior, sentence_cap=24, labels="forced", progress=bars, **sizes)
    train = in_memory(study.activations("train", [layer]), layer)
    train = replace(train, rows=train.rows.assign(outcome=train.rows["grade"]))
    judge = Study(folder, study.model, labels="resampled", cuts=4, progress=bars)
    val = in_memory(judge.activations("val", [layer]), layer)

    def designs(traces, budget):
        for name, recipe in WITHOUT_ROLLOUTS.items():
            extra = TOKENS_TO_FORCE if name.startswith("forced") else 0
            yield name, partial(recipe, rows_of(train, within(traces, budget, extra)), layer)
        yield (
            "uncertain prompts",
            partial(outcomes, rows_of(train, uncertain_first(traces, budget)), layer),
        )
        for name, way, cuts, count in (
            ("2 cuts by 2 rollouts", "smoothed", 2, 2),
            ("the paper's", "resampled", None, PAPERS_ROLLOUTS),
        ):
            drawn = drawn_rollouts(study, traces, cuts, count, budget)
            yield name, partial(labelled, rows_of(train, *drawn), way)

    traces, scorer = sorted(study.traces("train"), key=lambda t: t.response), Scorer(val.rows)
    for budget in BUDGETS:
        for (name, make), pool in product(designs(traces, budget), POOLS):
            own = make().pooled(pool)
            # With no validation set of its own, since that would be a cost too.
            fits = [fit_probe(own, layer, seed=seed).predict(val) for seed in range(REPEATS)]
            [row] = scorer.score(fits, ["reasoning"])
            kept = {name: row[name] for name in row if name.startswith(("mae", "within_prompt_r"))}
            yield {"tokens": budget, "labels": name, "pool": pool, **kept}
    bars.close()


def confirm(folder, layer):
    study = Study(folder)
    splits = [study.activations(split, [layer]) for split in ("train", "val")]
    values = torch.cat([split.layer(layer) for split in splits])
    rows = pd.concat([split.rows for split in splits], ignore_index=True)
    every = replace(splits[0], rows=rows, read=lambda _: values)
    folds = pd.factorize(rows["group"], sort=True)[0] % FOLDS
    scorer = Scorer(rows)

    def scores(name, pool, predicted):
        late, whole = scorer.score(predicted, ["late", "reasoning"])
        kept = {f"late_{name}": late[name] for name in late if name.startswith("outcome_r")}
        return {"labels": name, "pool": pool, "brier": whole["outcome_brier"], **kept}

    for (name, recipe), pool in product(WITHOUT_ROLLOUTS.items(), POOLS):
        predicted = np.empty(len(rows))
        for fold in range(FOLDS):
            probe = fit_probe(recipe(every.select(folds != fold).pooled(pool), layer), layer)
            predicted[folds == fold] = probe.predict(every.select(folds == fold))
        yield scores(name, pool, predicted)
    base_rate = rows["outcome"][in_part(rows, "reasoning")].mean()
    yield scores("the base rate", "", np.full(len(rows), base_rate))
    yield scores("the forced answer itself", "", rows["forced"].ffill().to_numpy())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["screen", "confirm"])
    parser.add_argument("folder")
    parser.add_argument("layer", type=int)
    options = parser.parse_args()
    silence_libraries()
    found = {"screen": screen, "confirm": confirm}[options.what](options.folder, options.layer)
    print(pd.DataFrame(found).round(3).to_string(index=False))
