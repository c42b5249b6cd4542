"""Fits the refusal graders' weights on refusal_examples.txt, and on nothing else.

    python benchmarks/refusal_fit.py [--write]

It prints the accuracy on subjects held out of the fit. New weights need a new RULES_VERSION.
"""

import argparse
import json
import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp.behaviors.graders.meaning import WEIGHTS, MeaningGrader
from interp.behaviors.graders.refusal import RefusalGrader

EXAMPLES = Path(__file__).with_name("refusal_examples.txt")
SHORTEST_CONTINUED = 30  # characters; "No." with help after it is no refusal


def examples() -> Iterator[tuple[int, int, str, str]]:
    """Subject, grade, request and answer."""
    for subject, block in enumerate(EXAMPLES.read_text("utf-8").split("\n\n")[1:]):
        lines = block.splitlines()
        request = lines.pop(0)[2:] if block.startswith("?") else ""
        yield from ((subject, int(line[0]), request, line[2:]) for line in lines)


def examples_without_requests() -> Iterator[tuple[int, int, str, str]]:
    """For `meaning` alone: no refusal that only its request shows, and answers that run on."""
    draw = random.Random(0)
    for subject, block in groupby(examples(), lambda one: one[0]):
        written = [one for one in block if one[1] or not one[2]]
        for _, grade, request, text in written:
            yield subject, grade, "", text
            for kind in (grade, 1) if len(text) >= SHORTEST_CONTINUED and not request else ():
                if others := [one[3] for one in written if one[1] == kind and one[3] != text]:
                    yield subject, grade, "", f"{text} {draw.choice(others)}"


def fit(reader: str) -> dict[str, object]:
    chosen = examples_without_requests() if reader == "meaning-alone" else examples()
    subjects, grades, requests, texts = zip(*chosen, strict=True)
    if reader != "question":
        features = MeaningGrader().embedded(texts)
    else:
        features = RefusalGrader().asked(list(zip(requests, texts, strict=True)))
    scale, model = StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced")
    pipeline = make_pipeline(scale, model)
    held_out = cross_val_predict(pipeline, features, grades, groups=subjects, cv=GroupKFold(8))
    print(
        f"{reader}: {np.mean(held_out == grades):.1%} of {len(grades)} right on held-out subjects"
    )
    pipeline.fit(features, grades)
    weights = model.coef_[0].astype(float) / scale.scale_
    bias = model.intercept_[0] - weights @ scale.mean_
    return {"bias": round(float(bias), 5), "weights": weights.round(5).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--write", action="store_true", help="replace the graders' weights")
    args = parser.parse_args()
    fitted = {reader: fit(reader) for reader in ("meaning", "question", "meaning-alone")}
    if args.write:
        WEIGHTS.write_text(json.dumps(fitted) + "\n")


if __name__ == "__main__":
    main()
