"""Which labels give the best probe for the tokens that they cost?

python benchmarks/labels.py DIR LAYER

SmolLM2 reasons for eight sentences under a scaffold, and the odds of its answer are hidden from all
recipes but one. Each is scored on resampled validation prefixes, and the test split is never read.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from analyses import Study
from analyses.probes.sweep import in_memory
from analyses.run.cuts import inner_steps
from analyses.terminal.bars import Bars
from analyses.work.quiet import silence_libraries
from interp import fit_probe, load_behavior
from interp.probing.labels import forced_returns, with_labels
from interp.stats.rows import response_ids
from interp.stats.scores import Scorer

BUDGET = 36_000
POOLS = ("last", "both")
PAPERS_ROLLOUTS = 10
TOKENS_TO_FORCE = 4  # the scaffold's lead-in and one word
REPEATS = 3


def labelled(train, way, **columns):
    return with_labels(replace(train, rows=train.rows.assign(**columns)), way)


def outcomes(train, layer):
    return labelled(train, "outcome")


def answer_odds(train, layer):
    last_forced = train.rows.groupby(response_ids(train.rows))["forced"].transform("last")
    return labelled(train, "outcome", outcome=last_forced)


def forced(train, layer):
    return labelled(train, "forced")


def evenly_blended(train, layer):
    return labelled(train, "outcome", outcome=forced_returns(train.rows, 0.5))


def bootstrapped(train, layer):
    """Temporal-difference targets from a first probe's own later readings."""
    readings = fit_probe(outcomes(train, layer), layer).predict(train)
    return labelled(train, "forced", forced=readings)


WITHOUT_ROLLOUTS = {
    "outcome": outcomes,
    "odds at the answer": answer_odds,
    "forced": forced,
    "forced, at a fixed carry of 0.5": evenly_blended,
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
    study = Study(folder, model, behavior, sentence_cap=24, pool="last", progress=bars, **sizes)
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
    for (name, make), pool in product(designs(traces, BUDGET), POOLS):
        own = make().pooled(pool)
        # With no validation set of its own, since that would be a cost too.
        fits = [fit_probe(own, layer, seed=seed).predict(val) for seed in range(REPEATS)]
        [row] = scorer.score(fits, ["reasoning"])
        kept = {name: row[name] for name in row if name.startswith("within_prompt_r")}
        yield {"labels": name, "pool": pool, **kept}
    bars.close()


if __name__ == "__main__":
    silence_libraries()
    print(pd.DataFrame(screen(sys.argv[1], int(sys.argv[2]))).round(2).to_string(index=False))
