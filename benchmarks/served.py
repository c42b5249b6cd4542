"""The rates that a vLLM server gives, beside the engine's on the same prompts.

python benchmarks/served.py forelens-demo http://127.0.0.1:8000
"""

import argparse
import tempfile

from analyses import Run, Study
from analyses.comparison import arm_row
from analyses.findings import interval, share
from analyses.quiet import silence_libraries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run that the engine sampled")
    parser.add_argument("server")
    options = parser.parse_args()
    silence_libraries()
    run = Run(options.run)
    ours = run.stored_traces("test")
    with tempfile.TemporaryDirectory() as folder:
        settings = run.settings.model_dump() | {"resampled": 2, "rollouts": 4}
        study = Study(folder, server=options.server, **settings)
        served = study.traces("test")
        study.ensure_rollouts(study.to_resample("test"))
        print("rollouts:", study.report().data["counts"]["rollouts"])
    for name, traces in ("engine", ours), ("vLLM", served):
        row = arm_row({"method": name}, traces, ours, run.all_prompts)
        print(
            f"{name}: {len(traces)} responses, rate {share(row, 'rate')}, "
            f"shift {interval(row, 'difference')}, perplexity {row['perplexity']:.1f}"
        )


if __name__ == "__main__":
    main()
