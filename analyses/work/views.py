"""`probe.safetensors` and `vector.safetensors`: copies of what the present results chose."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from analyses.run.results import Values
from analyses.run.run import Run
from analyses.work.grading import stored_behavior
from analyses.work.worker import decoding_of
from interp.behaviors import forced_answer_for
from interp.behaviors.scaffolds import scaffold_by_grade
from interp.errors import ForelensError
from interp.probing.probes import Alarm, Probe
from interp.setup import Setup
from interp.store.digests import digest
from steering.vectors import Vector


def refresh_views(run: Run) -> None:
    wanted = {
        run.files.chosen_probe: chosen_probe(run),
        run.files.chosen_vector: _chosen_vector(run),
    }
    for path, chosen in wanted.items():
        if not _shows(path, chosen):
            with run.writing(keep_page=True):
                chosen.save(path) if chosen else path.unlink()
    run.was_written = False


def probe_name(run: Run) -> str:
    """Steering by forced answers needs no probe, but there is still one to look at."""
    return run.settings.probe.replace("forced", "linear")


def chosen_probe(run: Run) -> Probe | None:
    """If it has been fitted."""
    result = run.current(f"chosen-{probe_name(run)}")
    found = stored_probe(run, result.values) if result else None
    return found and with_setup(run, found)


def stored_probe(run: Run, chosen: Values) -> Probe | None:
    for path in run.files.probes(chosen["file"]):
        with suppress(ForelensError):
            if (found := Probe.load(path)).digest in chosen["digests"]:
                return found
    return None


def with_setup(run: Run, probe: Probe) -> Probe:
    """With the setup of the run's responses, so that its file is enough to generate from."""
    settings = run.settings
    first, behavior = run.prompts("train")[0], stored_behavior(run.manifest.behavior)
    setup = Setup(
        model=settings.model or run.model.id.name,
        local="model" in run.manifest.places,
        revision=settings.revision,
        format=settings.format,
        system=run.system,
        scaffold=behavior.scaffold if first.fields else scaffold_by_grade(behavior, first),
        decoding=decoding_of(settings),
        answer=None if first.fields else forced_answer_for(behavior, first),
        meaning=run.meaning,
    )
    result = run.current("monitor")
    is_set = result and result.values["probe"] == probe.digest
    return replace(probe, setup=setup, alarm=alarm_in(result.values) if result and is_set else None)


def alarm_in(monitored: Values) -> Alarm | None:
    found = {row["reader"]: row["threshold"] for row in monitored["monitor"]}
    if found["probe"] is None:
        return None
    return Alarm(found["probe"], monitored["alarm"]["false_alarms"], found.get("activations"))


def vector_file(run: Run, layer: int) -> Path:
    """Named by the training responses and their grades."""
    graded = (trace for trace in run.stored_traces("train") if trace.grade is not None)
    return run.files.vector(layer, digest([(trace.key, trace.grade) for trace in graded]))


def _chosen_vector(run: Run) -> Vector | None:
    if (result := run.current("chosen-vector")) and result.values["layer"] is not None:
        with suppress(ForelensError):
            return Vector.load(vector_file(run, result.values["layer"]))
    return None


def _shows(path: Path, chosen: Probe | Vector | None) -> bool:
    if chosen is None:
        return not path.exists()
    with suppress(ForelensError):
        kept = type(chosen).load(path)
        names = "digest", "setup", "alarm"
        return all(getattr(kept, name, None) == getattr(chosen, name, None) for name in names)
    return False
