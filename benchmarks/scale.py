"""Time and peak memory of a whole study at the demo's number of prompts, and at ten times it.

The model is the tests' toy one, so what grows is the bookkeeping.

    python benchmarks/scale.py [TIMES ...]
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from analyses.settings import PRESETS
from analyses.work.quiet import silence_libraries

sys.path.insert(0, str(Path(__file__).parents[1]))
silence_libraries()


def prepare(root, times):
    from tests import tiny

    shutil.copytree(tiny.TOY, root / "model")
    tiny.write_toy_behavior(root, prompts=120 * times)


def measure(root, times):
    import sae_lens  # noqa: F401 - imports are not what is timed

    from analyses import Study

    sizes = {name: PRESETS["demo"][name] * times for name in ("train", "val", "test", "resampled")}
    sources = {"model": root / "model", "behavior": root / "agreement.toml", "prompts": None}
    study = Study(root / f"x{times}", preset="demo", max_tokens=24, **sources, **sizes)
    start = time.process_time()
    study.run().save_html()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    prompts = sizes["train"] + sizes["val"] + sizes["test"]
    print(f"{prompts} prompts: {time.process_time() - start:.1f} CPU s, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=int, nargs="*", default=[1, 10])
    sizes = parser.parse_args().times
    with tempfile.TemporaryDirectory() as folder:
        for job, *arguments in (prepare, max(sizes)), *((measure, times) for times in sizes):
            process = multiprocessing.get_context("spawn").Process(
                target=job, args=(Path(folder), *arguments)
            )
            process.start()
            process.join()
