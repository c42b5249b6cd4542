"""Runs a measurement three times, each in a process of its own, and prints its median and range.

With `--against REVISION`, an earlier forelens takes turns with this one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]


def compare(measure, script, description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--against", metavar="REVISION")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--side", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.side:
        return print(json.dumps(measure()))
    with tempfile.TemporaryDirectory() as folder:
        sides = {"this": ROOT}
        if asked.against:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", asked.against])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sides[asked.against] = folder
        runs = [{side: _run(script, sides[side]) for side in sides} for _ in range(asked.runs)]
    for side in sides:
        for name in runs[0][side]:
            own = [run[side][name] for run in runs]
            print(f"{side:10}{name:44}{median(own):9.2f}  ({min(own):.2f} to {max(own):.2f})")


def _run(script, source):
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, script, "--side"], env=environment)
    return json.loads(output.splitlines()[-1])
