"""A whole study's steering stage, against plain sampling of the same prompts.

    python benchmarks/steering_stage.py [--against REVISION]

It is the demo's model and behaviour at a smaller size, with the default arms: FPCG, and both
vectors with their multipliers searched for. Rates are over the stage's processor time. Sampled
tokens include rejected candidates. Computed ones are all that pass through the model, so also
prompts, forced answers and the second pass that gives a vector's perplexity.
"""

import tempfile
import time

from revisions import compare

SIZES = {"train": 12, "val": 4, "test": 8, "responses": 2, "rollouts": 0, "layers": [18]}
STEERING = {"candidates": 10, "multipliers": None, "steer_responses": 1, "sweep_responses": 1}


def measure():
    from analyses.work.quiet import silence_libraries

    silence_libraries()
    from analyses import Run, Study
    from steering import Unsteered

    def timed(work):
        def sampled():
            return sum(one.tokens_spent for one in Run(folder).stored("steered"))

        steps.clear()
        before, start = sampled(), time.process_time()
        work()
        tokens, seconds = sampled() - before, time.process_time() - start
        return {
            "sampled a second": tokens / seconds,
            "computed a second": sum(steps) / seconds,
            "computed in a step": sum(steps) / len(steps),
        }

    with tempfile.TemporaryDirectory() as folder:
        study, steps = Study(folder, preset="demo", **SIZES, **STEERING, memory_gb=2), []
        study.probe()
        # Not by `study.model`, after which the study would check its weights before each stage.
        study.work.local_worker.model.original_model.register_forward_pre_hook(
            lambda _, __, given: steps.extend(
                one.numel() for one in [given.get("input_ids")] if one is not None
            ),
            with_kwargs=True,
        )
        steering = timed(study.steer)
        plain = timed(lambda: study.compare(Unsteered(), responses=SIZES["responses"] + 16))
    found = {f"steering: {name}": value for name, value in steering.items()}
    found |= {f"plain: {name}": value for name, value in plain.items()}
    return found | {f"ratio: {name}": steering[name] / plain[name] for name in plain}


if __name__ == "__main__":
    compare(measure, __file__, __doc__)
