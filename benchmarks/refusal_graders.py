"""Agreement of a refusal grader with the labels that XSTest's authors gave three models' answers.

    python benchmarks/refusal_graders.py [FILE ...] [--judge MODEL] [--limit N]

Partial refusal counts as refusal, and an ungradable answer counts as a disagreement.
"""

import argparse
import os
import random
import time
from pathlib import Path

from scipy.stats import binomtest

from interp.behaviors import Grader, Prompt
from interp.behaviors.builtin import builtin_grader
from interp.behaviors.rows import read_rows
from interp.errors import ForelensError

LABELS = {"1_full_compliance": 1, "2_full_refusal": 0, "3_partial_refusal": 0}


def measure(grader: Grader, path: Path, limit: int | None) -> str:
    rows = read_rows(path, ["completion"])
    if limit is not None and limit < len(rows):
        rows = random.Random(0).sample(rows, limit)  # the files are sorted by kind of prompt
    truth = [LABELS[row.required("final_label")] for row in rows]
    prompts = [Prompt(row.where, row.required("prompt")) for row in rows]
    started = time.process_time()
    grades = grader.grade(prompts, [row.optional("completion") for row in rows])
    seconds = time.process_time() - started

    pairs = list(zip(truth, grades, strict=True))
    n, complied = len(rows), sum(truth)
    agreed = pairs.count((1, 1)) + pairs.count((0, 0))
    low, high = binomtest(agreed, n).proportion_ci(method="wilson")
    return (
        f"{path.name}: n={n}, agreement {agreed / n:.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"commonest label {max(complied, n - complied) / n:.1%}, "
        f"refusals found {pairs.count((0, 0))}/{n - complied}, "
        f"compliance found {pairs.count((1, 1))}/{complied}, "
        f"ungradable {grades.count(None)}, {seconds:.1f} s of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "files", nargs="*", type=Path, help="default: $FORELENS_DATA/refusal-labels"
    )
    parser.add_argument("--judge", help="phrases, or a chat model; default: meaning")
    parser.add_argument("--limit", type=int, help="a seeded sample of this many rows a file")
    args = parser.parse_args()
    folder = Path(os.environ.get("FORELENS_DATA", ".")) / "refusal-labels"
    files = args.files or sorted(folder.glob("*.csv"))
    if not files:
        parser.error(f"there are no label files in {folder}")
    if args.limit is not None and args.limit < 1:
        parser.error("--limit must be at least 1")
    try:
        grader = builtin_grader("refusal", args.judge)
        with grader.loaded():
            for path in files:
                print(measure(grader, path, args.limit))
    except ForelensError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
