"""Publish a study, or go on with one from its published files.

    python benchmarks/study.py restore PUBLISHED DIR [--prompts FILE] [--fitted-on RUN]
    python benchmarks/study.py finish PUBLISHED DIR
    python benchmarks/study.py save PUBLISHED DIR [--probes]
    python benchmarks/study.py vector PUBLISHED DIR --vector FILE --multiplier X
    python benchmarks/study.py monitor PUBLISHED DIR

`restore` makes a run folder with the published splits and samples. `forelens run DIR` would then
draw any responses that are lacking, and fit every probe anew. `finish` spares that: it draws the
rollouts and steered responses that are lacking, by the published probes and vector. `save` adds
a run's samples, and with `--probes` its probes and readings. It may run beside `finish`.
`vector` adds a vector from elsewhere to the arms, as `other-vector`.
`monitor` writes the readings that `forelens monitor DIR` rests on.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from published import Published

from analyses import Run, Study
from analyses.arms.kit import Kit
from analyses.arms.stage import arm_results, draw_arms, measure
from analyses.probes import stage
from analyses.probes.monitor_stage import readings_of
from analyses.probes.same_place import readings_on_test
from analyses.probes.sweep import sweep_probes
from analyses.probes.trial import Trial
from analyses.run.layers import probe_layers, vector_layers
from analyses.run.manifest import Splits
from analyses.terminal.bars import Bars
from analyses.work.quiet import silence_libraries
from interp import Probe
from steering import AddVector, Vector

BE_BRIEF = (
    " Always think before you answer, in about five sentences. Keep your reply under 50 words."
)


def briefly(sep_file, folder):
    """SEP's rows, with the study's request after each system prompt."""
    rows = json.loads(Path(sep_file).read_text("utf-8"))
    for row in rows:
        row["system_prompt_clean"] = row["system_prompt_clean"].removesuffix(BE_BRIEF) + BE_BRIEF
    (path := Path(f"{folder}-prompts.json")).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows), "utf-8")
    return path


def restore(published, folder, prompts, fitted_on=None):
    if published.settings["behavior"] == "prompt-injection":
        if not prompts:
            raise SystemExit("Give SEP's file with --prompts.")
        prompts = briefly(prompts, folder)
    work = Study(folder, progress=Bars(), prompts=prompts, **published.settings).work
    run, splits = work.run, Splits(**published.read_json("splits.json"))
    if lacking := {id for _, ids in splits for id in ids} - run.all_prompts.keys():
        raise SystemExit(
            f"{prompts or 'The public set'} lacks {len(lacking)} of the study's prompts."
        )
    run.update(run.manifest.model_copy(update={"splits": splits}))

    def with_prompts(traces):
        chat = work.local_worker.chat
        return [replace(t, prompt_ids=chat.prompt_ids(run.all_prompts[t.prompt])) for t in traces]

    traces = with_prompts([*published.traces(), *published.training()])
    if fitted_on:
        own = {*splits.train, *splits.val}
        traces += [trace for trace in Run(fitted_on).stored("traces") if trace.prompt in own]
    # An instruction's prompt was reworded, but nothing reads a steered response's prompt again.
    samples = {"traces": traces, "steered": with_prompts(published.steered())}
    with run.writing():
        for kind, own in (samples | {"rollouts": published.rollouts(traces)}).items():
            if own:
                work.grading.save(kind, own)


class PublishedKit(Kit):
    def fitted(self, name):
        return Probe.load(self.folder / f"{name.replace('linear', 'probe')}.safetensors")

    def vector(self, layer):
        return Vector.load(self.folder / "vector.safetensors")


def finish(published, folder, **hardware):
    work = Study(folder, progress=Bars(), **hardware).work
    kit = PublishedKit(work)
    kit.folder = published.folder
    with work.session():
        work.rollouts(work.traces("test"), work.run.cuts("test"))
        published.save_samples(work.run)
        draw_arms(kit)
        rows = arm_results(kit)["steering"]
    published.save_samples(work.run)
    published.save_arms(rows)


def add_vector(published, folder, file, multiplier, **hardware):
    work = Study(folder, progress=Bars(), **hardware).work
    policies = [AddVector(Vector.load(file), sign * multiplier) for sign in (1, -1)]
    found = measure(work, policies, "test", work.run.settings.steer_responses)
    published.save_samples(work.run)
    published.save_arms([one.row | {"method": "other-vector"} for one in found])


def save_probes(published, folder):
    """The test rollouts play no part in these: with `--rollouts 0`, a run need not draw them."""
    study = Study(folder, progress=Bars())
    work, settings, depth = study.work, study.settings, study.work.run.model.layers
    fitted = {name: study.probe()[name] for name in ("best_layer", "fitted", "geometry")}
    splits = stage.splits_of(work, layers := probe_layers(settings, depth))
    sweep = sweep_probes(*splits, layers, seed=settings.seed, forced=settings.forced_answers)
    readings, trial = (
        dict(stage.assessed(work, splits, sweep).readings),
        Trial(*splits, sweep.best()),
    )
    for (kind, _, layer), probe in sweep.probes.items():
        alone = probe.without_forced_answers()
        readings[f"{kind}@{layer}"] = readings_on_test(trial, alone, kind)
    if settings.sae_layers:
        features = study.features()
        for path in work.run.files.probes("sae"):
            if (probe := Probe.load(path)).digest in features["digests"]:
                name = f"sae_{probe.settings['target']}"
                readings[name] = readings_on_test(trial, probe, name)
        [sae] = features["features"]
        fitted["sae"] = {"layer": sae["layer"], **sae["quality"]}
    published.write_json("probes.json", fitted | {"rivals": study.probe()["evidence"]["rivals"]})
    published.save_readings(splits[-1].rows, readings)
    study.chosen_probe().save(published.folder / "probe.safetensors")
    study.chosen_probe("detection").save(published.folder / "detection.safetensors")
    [layer] = vector_layers(settings, depth)
    study.vector(layer).save(published.folder / "vector.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["restore", "finish", "save", "vector", "monitor"])
    parser.add_argument("published", type=Published)
    parser.add_argument("folder")
    parser.add_argument("--prompts", help="the public file that the study's prompts come from")
    parser.add_argument("--fitted-on", metavar="RUN", help="holds the other splits' responses")
    parser.add_argument("--probes", action="store_true")
    parser.add_argument("--vector", metavar="FILE")
    parser.add_argument("--multiplier", type=float, default=1)
    parser.add_argument("--memory-gb", type=float)
    asked = parser.parse_args()
    silence_libraries()
    if asked.what == "restore":
        restore(asked.published, asked.folder, asked.prompts, asked.fitted_on)
    elif asked.what == "finish":
        finish(asked.published, asked.folder, memory_gb=asked.memory_gb)
    elif asked.what == "vector":
        other = asked.vector or parser.error("Give --vector."), asked.multiplier
        add_vector(asked.published, asked.folder, *other, memory_gb=asked.memory_gb)
    elif asked.what == "monitor":
        asked.published.save_monitor(*readings_of(Study(asked.folder, progress=Bars()).work))
    else:
        asked.published.save_samples(Run(asked.folder))
        if asked.probes:
            save_probes(asked.published, asked.folder)
