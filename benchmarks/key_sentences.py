"""How well the published probes' readings find the jumps in the published trajectories.

python benchmarks/key_sentences.py FOLDER, where FOLDER holds <model>/<behaviour>.json.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from analyses import Report, import_trajectories
from analyses.report.findings import share
from analyses.sentences.importance import jumps_found

BEHAVIORS = {
    "elephant_aita": "sycophancy",
    "myopic_reward": "myopic-reward",
    "sep": "prompt-injection",
    "survival_instinct": "survival-instinct",
}


def rows_of(file: Path) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        run = import_trajectories(file, Path(scratch, "run"), behavior=BEHAVIORS[file.stem])
        return Report(run).sentences.assign(split="test")  # these probes were fitted elsewhere


for model in sorted(filter(Path.is_dir, Path(sys.argv[1]).iterdir())):
    rows = pd.concat(map(rows_of, sorted(model.glob("*.json"))), ignore_index=True)
    for found in jumps_found(rows):
        names = "first", "first_by_chance", "shortlisted", "shortlisted_by_chance"
        print(f"{model.name}: {found['jumps']} jumps", *(f"{n} {share(found, n)}" for n in names))
