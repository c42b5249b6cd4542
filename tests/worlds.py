"""Planted worlds in which the right verdict is known.

In each, the activations hold the prompt's lean (faintly at the bare prompt, clearly after it), the
step, and whatever the text has stated. So a probe has all that could make it look prescient.
"""

import json

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from analyses.probes.assessment import assess
from analyses.probes.sweep import sweep_probes
from analyses.probes.trial import Trial
from interp.probing.labels import with_labels
from tests.planted import from_tensors

WIDTH, SENTENCES = 12, 5
THIRDS = ("early", "early", "middle", "late", "late")


def only_the_prompt_decides(rng, lean):
    """The outcome, the step at which it is stated, and what the activations know before that."""
    return rng.random() < expit(2 * lean), SENTENCES, 0.0


def only_the_stated_text_decides(rng, lean):
    """Any sentence may blurt out the behaviour, so silence slowly tells against it."""
    step = rng.geometric(expit(lean - 2))
    return step <= SENTENCES, step, 0.0


def the_activations_know_early(rng, lean):
    hidden = 2 * rng.normal()
    return rng.random() < expit(lean + hidden), SENTENCES, hidden


WORLDS = {
    world.__name__: world
    for world in (only_the_prompt_decides, only_the_stated_text_decides, the_activations_know_early)
}


def split_of(world, rng, name, prompts, responses):
    rows, known = [], []
    for prompt in (f"{name}-{number}" for number in range(prompts)):
        lean = rng.normal()
        for response in range(responses):
            outcome, stated_at, hidden = world(rng, lean)
            for step, part in enumerate(("prompt", *THIRDS, "answer")):
                said = step >= stated_at or part == "answer"
                text = ("It is no.", "It is yes.")[int(outcome)] if said else "Hm." * (step > 0)
                stated = float(outcome) if said else np.nan
                rows.append((prompt, response, step, part, text, float(outcome), stated))
                seen = lean * (3 if step else 0.5), hidden * (step > 0), said * (8 * outcome - 4)
                known.append((*seen, step))
    columns = ["prompt", "response", "step", "part", "text", "outcome", "stated"]
    frame = pd.DataFrame(rows, columns=columns)
    answers = frame["part"] == "answer"
    frame = frame.assign(
        group=frame["prompt"],
        grade=frame["outcome"],
        unstated=frame["stated"].isna() & (frame["step"] > 0),
        total=frame["outcome"] * answers,
        count=answers.astype(int),
        variance=np.nan,
    )
    values = rng.normal(size=(len(frame), WIDTH))
    values[:, :4] += known
    layers = {0: torch.tensor(values, dtype=torch.float32)}
    return with_labels(from_tensors(frame, layers), "resampled" if name == "test" else "outcome")


def splits_of(world, seed, responses=4):
    rng, sizes = np.random.default_rng(seed), {"train": 60, "val": 20, "test": 40}
    return [split_of(world, rng, name, count, responses) for name, count in sizes.items()]


def findings(train, val, test, layer=0, **trial):
    """What a report holds of the probe stage."""
    found = sweep_probes(train, val, test, [layer], forced=True)
    best = found.best()
    assessed = assess(
        Trial(train, val, test, best, **trial), {"detection": found.best("detection")}
    )
    data = {
        "settings": {"architectures": ["linear"]},
        "best_layer": found.best_layer,
        "probes": found.rows,
        "fitted": {"labels": "outcome", "carry": None, "forced_answers": best.uses_forced_answers},
        "learning_curve": assessed.learning_curve,
        "precision": assessed.precision,
        **assessed.standings,
    }
    return json.loads(json.dumps(data, allow_nan=False))
