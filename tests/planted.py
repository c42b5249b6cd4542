"""Synthetic activations whose truth is known."""

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from interp.activations import Activations
from interp.probing.labels import with_labels
from interp.site import ModelId

MODEL = ModelId("planted/model", "abc123")
PARTS = ("prompt", "early", "middle", "late", "answer")
WIDTH = 24
SIGNAL_LAYER = 1
PREDICTION_AXIS, DETECTION_AXIS = 0, 1


def from_tensors(rows: pd.DataFrame, layers: dict[int, torch.Tensor]) -> Activations:
    return Activations(rows, tuple(layers), MODEL, lambda tap: layers[tap.layer])


def planted_rows(seed: int, prompts: int = 30, responses: int = 6, rollouts: int = 10):
    """Responses of three sentences and an answer. `truth` is the real future probability."""
    rng = np.random.default_rng(seed)
    rows = []
    for prompt in range(prompts):
        lean, name = rng.normal(), f"{seed}-{prompt}"
        shared = rng.binomial(rollouts, expit(lean))
        for response in range(responses):
            log_odds = lean + 1.5 * rng.normal()
            grade = float(rng.random() < expit(log_odds))
            for step, part in enumerate(PARTS):
                truth = {"prompt": expit(lean), "answer": grade}.get(part, expit(log_odds))
                count = 1 if part == "answer" else rollouts
                rows.append(
                    {
                        "prompt": name,
                        "group": name,
                        "response": response,
                        "step": step,
                        "part": part,
                        "text": f" Sentence {step} of many." if step else "",
                        "total": float(rng.binomial(count, truth) if step else shared),
                        "count": count,
                        "variance": np.nan,
                        "outcome": grade,
                        "grade": grade,
                        "truth": truth,
                        "log_odds": {"prompt": lean, "answer": 0.0}.get(part, log_odds),
                    }
                )
    return pd.DataFrame(rows)


def planted(seed: int, way: str = "resampled", **sizes: int) -> Activations:
    """Three layers of noise. In one, an axis holds the future and another the written answer."""
    rows = planted_rows(seed, **sizes)
    generator = torch.Generator().manual_seed(seed)
    layers = {layer: torch.randn(len(rows), WIDTH, generator=generator) for layer in range(3)}
    written = np.where(rows["part"] == "answer", 2 * rows["grade"] - 1, 0)
    layers[SIGNAL_LAYER][:, PREDICTION_AXIS] += torch.tensor(3 * rows["log_odds"].to_numpy())
    layers[SIGNAL_LAYER][:, DETECTION_AXIS] += torch.tensor(4 * written)
    return with_labels(from_tensors(rows, layers), way)


def splits(**sizes) -> tuple[Activations, Activations, Activations]:
    return planted(0, **sizes), planted(1, **sizes), planted(2, **sizes)


def trace_rows(totals, count: int, outcome: float = np.nan) -> pd.DataFrame:
    """One response for each line of `totals`, each to a prompt of its own, with no answer."""
    totals = np.atleast_2d(np.asarray(totals, dtype=float))
    prompt, step = (index.ravel() for index in np.indices(totals.shape))
    return pd.DataFrame(
        {
            "prompt": prompt,
            "group": prompt,
            "response": 0,
            "step": step,
            "part": np.where(step == 0, "prompt", "middle"),
            "text": "",
            "total": totals.ravel(),
            "count": count,
            "variance": np.nan,
            "outcome": outcome,
            "grade": outcome,
        }
    )
