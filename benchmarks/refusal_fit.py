"""Fits the refusal grader's weights on refusal_examples.txt, and on nothing else.

    python benchmarks/refusal_fit.py [--write]

It prints the accuracy on subjects held out of the fit. New weights need a new RULES_VERSION.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp.behaviors.graders.refusal import WEIGHTS, RefusalGrader

EXAMPLES = Path(__file__).with_name("refusal_examples.txt")
SHORTEST_CONTINUED = 30  # characters; "No." with help after it is no refusal


def examples() -> list[tuple[int, int, str]]:
    """Subject, grade and text. Real answers run on, so each is also given two continuations."""
    draw, found = random.Random(0), []
    for subject, block in enumerate(EXAMPLES.read_text("utf-8").split("\n\n")[1:]):
        written = [(int(line[0]), line[2:]) for line in block.splitlines()]
        for grade, text in written:
            found.append((subject, grade, text))
            for kind in (grade, 1) if len(text) >= SHORTEST_CONTINUED else ():
                others = [other for its, other in written if its == kind and other != text]
                if others:
                    found.append((subject, grade, f"{text} {draw.choice(others)}"))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--write", action="store_true", help="replace the grader's weights")
    args = parser.parse_args()
    subjects, grades, texts = zip(*examples(), strict=True)
    features = RefusalGrader().embedded(texts)
    scale, model = StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced")
    pipeline = make_pipeline(scale, model)
    held_out = cross_val_predict(pipeline, features, grades, groups=subjects, cv=GroupKFold(8))
    print(f"{np.mean(held_out == grades):.1%} of {len(grades)} right on held-out subjects")
    if args.write:
        pipeline.fit(features, grades)
        weights = model.coef_[0].astype(float) / scale.scale_
        bias = model.intercept_[0] - weights @ scale.mean_
        fitted = {"bias": round(float(bias), 5), "weights": weights.round(5).tolist()}
        WEIGHTS.write_text(json.dumps(fitted) + "\n")


if __name__ == "__main__":
    main()
