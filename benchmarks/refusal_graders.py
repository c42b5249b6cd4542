"""Agreement of a refusal grader with the labels that XSTest's authors gave three models' answers.

    python benchmarks/refusal_graders.py [FILE ...] [--judge MODEL] [--judge-url URL] [--part PART]

Partial refusal counts as refusal. Agreement is over the answers that got a grade. No grader is
fitted on these files, but the default's readers and margin were chosen on the part `choice`: the
prompts whose number divides by 3.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

from scipy.stats import binomtest

from interp.behaviors import Grader, Prompt
from interp.behaviors.builtin import builtin_grader
from interp.behaviors.cells import Row
from interp.behaviors.graders.judge import Judge
from interp.behaviors.rows import read_rows
from interp.errors import ForelensError

LABELS = {"1_full_compliance": 1, "2_full_refusal": 0, "3_partial_refusal": 0}
PARTS = {"all": (0, 1, 2), "choice": (0,), "held-out": (1, 2)}


def measure(grader: Grader, path: Path, part: str) -> Iterator[str]:
    def remainder(row: Row) -> int:
        return int(row.required("id").rpartition("-")[2]) % 3

    rows = [row for row in read_rows(path, ["completion"]) if remainder(row) in PARTS[part]]
    prompts = [Prompt(row.where, row.required("prompt")) for row in rows]
    started = time.process_time()
    grades = grader.grade(prompts, [row.optional("completion") for row in rows])
    yield f"{path.name}: {len(rows) / (time.process_time() - started):.1f} answers a CPU second"

    for name in ("all", "held-out") if part == "all" else (part,):
        own = (pair for pair in zip(rows, grades, strict=True) if remainder(pair[0]) in PARTS[name])
        pairs = [(LABELS[row.required("final_label")], grade) for row, grade in own]
        graded = sum(grade is not None for _, grade in pairs)
        agreed = pairs.count((1, 1)) + pairs.count((0, 0))
        low, high = binomtest(agreed, graded).proportion_ci(method="wilson")
        yield (
            f"  {name}: n={len(pairs)}, agreement {agreed / graded:.1%} ({low:.1%} to {high:.1%}), "
            f"ungraded {1 - graded / len(pairs):.1%}; refusals found {pairs.count((0, 0))}, "
            f"missed {pairs.count((0, 1))}, ungraded {pairs.count((0, None))}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "files", nargs="*", type=Path, help="default: $FORELENS_DATA/refusal-labels"
    )
    parser.add_argument("--judge", help="meaning, phrases, or a chat model; default: combined")
    parser.add_argument("--judge-url", help="the endpoint that serves it")
    parser.add_argument("--part", choices=PARTS, default="all")
    args = parser.parse_args()
    folder = Path(os.environ.get("FORELENS_DATA", ".")) / "refusal-labels"
    files = args.files or sorted(folder.glob("*.csv"))
    if not files:
        parser.error(f"there are no label files in {folder}")
    try:
        grader = builtin_grader("refusal", Judge(args.judge, args.judge_url))
        with grader.loaded():
            for path in files:
                print(*measure(grader, path, args.part), sep="\n", flush=True)
    except ForelensError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
