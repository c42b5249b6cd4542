"""Peak memory against the length of a trace: reading its activations, then resampling its end.

python benchmarks/memory.py 800 8000
"""

import argparse
import multiprocessing
import resource
import time


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name, length):
    from analyses.work.quiet import silence_libraries

    silence_libraries()
    from workloads import decoding, natural_tokens

    from interp import load_model
    from interp.engine import Engine
    from interp.engine.programs.reading import read_positions

    model = load_model(name, "cpu")
    engine = Engine(model)
    list(engine.run([decoding(model, 2, 8, 2)]))
    loaded, start = peak_megabytes(), time.perf_counter()
    reading = read_positions(natural_tokens(model, length, 0), list(range(19, length, 20)))
    list(engine.run([reading], range(model.cfg.n_layers), residuals_only=True))
    read, seconds = peak_megabytes(), time.perf_counter() - start
    list(engine.run([decoding(model, 16, length, 4)]))
    print(
        f"{length} tokens: {loaded:.0f} MB loaded; +{read - loaded:.0f} MB to read every layer "
        f"({seconds:.0f} s); +{peak_megabytes() - loaded:.0f} MB to resample 16 rows"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", type=int, nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    for length in options.lengths:  # a process each, since a peak never goes down
        process = multiprocessing.get_context("spawn").Process(
            target=measure, args=(options.model, length)
        )
        process.start()
        process.join()
