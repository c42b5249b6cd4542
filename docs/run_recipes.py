"""Runs the manual's `sh` and `python` blocks as they stand, on the real models.

python docs/run_recipes.py FOLDER [PAGE ...]

FOLDER stands in for the clone. Later pages use the runs that earlier ones leave there.
"""

import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
IN_ORDER = (
    *("tutorial", "reading", "own-data", "own-question", "intervening", "monitor", "steering"),
    *("serving", "long-runs", "results", "agents", "engine", "README"),
)
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)


def run_page(name, folder):
    page = ROOT / "README.md" if name == "README" else ROOT / "docs" / f"{name}.md"
    with ExitStack() as servers:
        for language, code in BLOCK.findall(page.read_text("utf-8")):
            print(f"\n=== {name}\n{code}", flush=True)
            start = time.monotonic()
            if code.startswith("forelens serve"):
                server = subprocess.Popen(code.split(), cwd=folder, stdout=subprocess.PIPE)
                servers.callback(server.terminate)
                print(server.stdout.readline().decode())  # once it listens
            elif "pip install" not in code:  # the README's own, which `.ci/run` covers
                command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
                subprocess.run([*command, code], cwd=folder, check=True)
            print(f"=== {name}: ran in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name in "README.md", "assets", "benchmarks", "docs", "examples":
        if not (folder / name).exists():
            (folder / name).symlink_to(ROOT.resolve() / name)
    for name in sys.argv[2:] or IN_ORDER:
        run_page(name, folder)
