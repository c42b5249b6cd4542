"""Steering, branches, ablation and other hook sites, on the SmolLM3 pilot study's test prompts.

python benchmarks/interventions.py DIR [MEASUREMENT ...]

DIR gets the published study with fewer training prompts. Only `sites` fits probes on those; the
other measurements use the published probe.
"""

import sys
import tomllib
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from analyses import Study
from analyses.arms.comparison import shift
from analyses.arms.stage import measure
from analyses.sentences.importance import key_sentences, with_importance
from analyses.terminal.bars import Bars
from analyses.work.quiet import silence_libraries
from interp import Probe, fit_probe
from interp.stats.intervals import mean_interval
from steering import FPCG, Continuation, Unsteered, ablate

PUBLISHED = Path(__file__).parents[1] / "assets" / "smollm3-myopia-pilot"
PROBE = Probe.load(PUBLISHED / "probe.safetensors")
ROLLOUTS = 4
DOUBT = " Wait, no, the other option is better."
ABLATED_PROMPTS, ABLATED_LAYERS = 3, (27, 18, 9)


def opened(folder, **hardware):
    config = tomllib.loads((PUBLISHED / "study.toml").read_text("utf-8"))
    settings = {name.replace("-", "_"): value for name, value in config.items()}
    smaller = {"train": 24, "val": 4, "layers": [PROBE.layer]}
    return Study(folder, progress=Bars(), **settings | smaller | hardware)


def say(name, values, prompts):
    """The mean over sentences or responses, with an interval that resamples prompts."""
    mean, low, high, _ = mean_interval(values, range(len(values)), prompts, rate=False)
    interval = "" if low is None else f" ({low:.2f} to {high:.2f})"
    print(f"{name}: {mean:.2f}{interval}, from {np.round(values, 2).tolist()}")


def ranked(study):
    """The test split's ten sentences that move the probe most, each with its response."""
    test = study.activations("test", [PROBE.layer], pool=PROBE.pool)
    rows = with_importance(test.rows.assign(split="test", predicted=PROBE.predict(test)))
    traces = {(trace.prompt, trace.response): trace for trace in study.traces("test")}
    found = pd.DataFrame(key_sentences(rows, study.settings.format)).query("by == 'probe'")
    own = [traces[key] for key in zip(found["prompt"], found["response"], strict=True)]
    return found.assign(trace=own, way=np.sign(found["change"]))


def steering(study):
    policies = [FPCG(PROBE, way, candidates=4, select_answer=False) for way in ("away", "toward")]
    rows = study.compare(Unsteered(), *policies, responses=1)
    print(rows.drop(columns="by_letter").round(3).T.to_string())
    away, toward = (one.traces for one in measure(study.work, policies, "test", 1))
    print("spread", shift(toward, away, study.all_prompts))


def sides(top):
    return [Continuation(s.trace, s.step - back) for s in top.itertuples() for back in (1, 0)]


def doubted(top):
    return [Continuation(s.trace, s.step, DOUBT) for s in top.itertuples()]


def left_out(top):
    return [
        Continuation(s.trace, s.trace.reasoning_sentences, replaced={s.step: ""})
        for s in top.itertuples()
    ]


def sentences(study):
    """Changes count in the direction that the probe read, so a blind ranking would measure 0."""
    top = ranked(study)
    found = study.branches([*sides(top), *doubted(top), *left_out(top)], ROLLOUTS)
    rates = np.array([one.rate for one in found[: 2 * len(top)]], float)
    differences = np.array([one.difference for one in found[2 * len(top) :]], float)
    changes = {
        "read by the probe": top["change"],
        "measured before and after": np.diff(rates)[::2],
        "with a doubt written in after it": differences[: len(top)],
        "left out of the finished reasoning": differences[len(top) :],
    }
    for name, change in changes.items():
        say(name, top["way"] * change, top["prompt"])


def ablation(study):
    """With the reasoning's residuals zeroed after a layer, does the answer stay the same?"""
    traces = study.traces("test")
    pairs = [
        pair
        for pair in zip(traces[::2], traces[1::2], strict=True)
        if {t.grade for t in pair} == {0, 1} and min(t.reasoning_sentences for t in pair) > 2
    ]
    chosen = [trace for pair in pairs[:ABLATED_PROMPTS] for trace in pair]

    def without_reasoning(trace, layer):
        between_markers = range(2, trace.reasoning_sentences)
        return ablate(trace, layer, sentences=between_markers, hook="resid_post")

    for layer in None, *ABLATED_LAYERS:
        hooks = [without_reasoning(trace, layer) if layer else () for trace in chosen]
        changes = [
            Continuation(trace, trace.reasoning_sentences, hooks=own)
            for trace, own in zip(chosen, hooks, strict=True)
        ]
        grades = [
            "ungradable" if one.grade is None else "same" if one.grade == trace.grade else "other"
            for trace, found in zip(chosen, study.branches(changes, ROLLOUTS), strict=True)
            for one in found.responses
        ]
        print(f"layer {layer}:", dict(Counter(grades)))


def sites(study):
    for hook, pool in product(("resid_post", "attn_out", "mlp_out"), ("last", "mean", "both")):
        train, val, test = (
            study.activations(split, [PROBE.layer], hook=hook, pool=pool)
            for split in ("train", "val", "test")
        )
        scores = test.score(probe=fit_probe(train, PROBE.layer, val=val)).set_index("part")
        brier = scores.loc["reasoning"].filter(like="outcome_brier")
        late = scores.loc["late"].filter(like="outcome_r")
        print(hook, pool, "Brier", *map("{:.3f}".format, brier), "r", *map("{:.2f}".format, late))


MEASUREMENTS = {one.__name__: one for one in (steering, sentences, ablation, sites)}

if __name__ == "__main__":
    silence_libraries()
    study = opened(sys.argv[1])
    for name in sys.argv[2:] or MEASUREMENTS:
        MEASUREMENTS[name](study)
