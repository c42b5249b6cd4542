"""Runs of formats 1 to 6, read as format 7. Their files change only when they are next written to.

Formats 1 to 3 named their results by digests of fixed lists of settings. Those that are true of the
run's samples are given the inputs that they would have read.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analyses.run.contents import Contents
from analyses.run.inputs import Inputs
from analyses.run.manifest import FORMAT_VERSION, Manifest
from analyses.run.places import paths_in, without_paths
from analyses.run.results import RULE, Input, Result, Values
from analyses.run.splits import SPLITS
from interp.behaviors import Behavior, grader_from_spec
from interp.behaviors.scaffolds import first_grade
from interp.store.digests import digest
from interp.store.folder import DamagedFile, Folder

# What they did, for the settings that came later with another default.
_IMPLIED = {"trajectory_cuts": "all"}
_IMPLIED_IN_1 = {"cuts": "all", "pool": "last", "forced_answers": False, "sentence_rule": 1}

_SIZES = "train val test responses test_responses rollouts resampled"
_FITTING = "labels hook pool ask forced_answers"
_SAES = "sae sae_layers sae_tokens"
_STEERING = (
    "probe probe_layer candidates vector_layers multipliers steer_responses sweep_responses arms "
    "targets"
)
_SETTINGS = {
    "probes": f"{_FITTING} layers architectures probe_layer",
    "features": f"{_FITTING} {_SAES} layers probe_layer",
    "steering": f"{_FITTING} layers architectures {_STEERING} rule",
}
_DIGESTED_IN_1 = {"probes": f"{_SIZES} judge labels layers architectures"}
_DIGESTED_IN_1["features"] = f"{_DIGESTED_IN_1['probes']} {_SAES}"
_DIGESTED_IN_1["steering"] = f"{_DIGESTED_IN_1['features']} {_STEERING}"


class Earlier:
    def __init__(self, folder: Folder, stored: dict[str, Any]) -> None:
        self._folder, self._stored, self.version = folder, stored, stored["format_version"]
        self.paths: dict[str, Path] | None = None  # format 1 held them in the manifest
        self.files: list[Path] = []  # that go when it is upgraded
        settings = stored["settings"] | (_IMPLIED if self.version < 4 else {})
        if self.version == 1:
            # It reordered the options of every question that was graded by its letter.
            swapped = (stored["behavior"]["grader"] or {}).get("kind") == "choice"
            rule = "damage" if settings["format"] == "scaffold" else "paper"
            settings |= _IMPLIED_IN_1 | {"balance": swapped or None, "rule": rule}
        manifest = Manifest.model_validate(stored | {"settings": settings})
        changes: dict[str, Any] = {"format_version": FORMAT_VERSION, "prompts_read_otherwise": True}
        if self.version < 4:
            changes["inherited"] = [manifest.behavior.identity]
        if self.version == 1:
            self.paths, model = paths_in(manifest.settings), manifest.model
            changes["settings"], changes["places"] = without_paths(manifest.settings)
            changes["model"] = model and model.model_copy(update={"name": model.id.name})
        self.manifest = manifest.model_copy(update=changes)

    def results(self, run: Contents) -> Iterator[Result]:
        if self.version >= 4:
            return
        self.files += self._folder.shards("forced") if _inverted_its_forced_answers(run) else []
        now, fitted = Inputs(run), list[str]()
        for stage, names in _SETTINGS.items():
            found = self._of_format_1(run, stage) if self.version == 1 else self._named(run, stage)
            for settings, values, number in found:
                own = run.settings.model_dump(mode="json") | settings
                read: dict[Input, str] = {("setting", n): digest(own[n]) for n in names.split()}
                fitted += values.get("digests", [])
                # Format 3 kept steering by an earlier probe, with a note that it is to be renewed.
                is_outdated = fitted and values.get("probe", "forced") not in ("forced", *fitted)
                by_this_rule = values.get("rule") == RULE and not is_outdated
                inputs = _inputs(stage, values, own, by_this_rule)
                read |= {one: now(one) for one in inputs} | {("rule",): digest(RULE * by_this_rule)}
                yield Result(stage, read, _completed(run, stage, values, own["pool"]), number)
                # A choice stands under any rule, until its stage is renewed.
                standing = [("rule",), *[("renewed", stage)] * (not by_this_rule)]
                read = read | {one: now(one) for one in standing}
                for name, chosen in _choices(stage, values, own).items():
                    yield Result(f"chosen-{name}", read, chosen, number)

    def _named(self, run: Contents, stage: str) -> Iterator[tuple[Values, Values, int]]:
        for path in self._folder.files("results", ".json", f"{stage}-{_samples(run, stage)}"):
            saved = self._folder.read_checked(path, "result", "settings") or {}
            if not saved.keys() >= {"settings", "result", "number"}:
                raise DamagedFile(path)
            self.files.append(path)
            yield saved["settings"], saved["result"], saved["number"]

    def _of_format_1(self, run: Contents, stage: str) -> Iterator[tuple[Values, Values, int]]:
        settings = {
            name: self._stored["settings"].get(name) for name in _DIGESTED_IN_1[stage].split()
        }
        samples = [(trace.key, trace.grade) for trace in run.stored_traces(*SPLITS)]
        path = self._folder.file("results", f"{stage}.json")
        saved = self._folder.read_checked(path, "result") or {}
        if saved.get("inputs") == digest([settings, self.manifest.behavior.grading, samples]):
            self.files.append(path)
            yield {}, saved["result"], 0


def _completed(run: Contents, stage: str, values: Values, pool: str) -> Values:
    """Rows once named no site, and a probe's readings of its own training prompts were stored."""
    for row in values.get("probes", ()):
        row |= {"hook": "resid_post", "pool": pool} | row
    for row in (row for layer in values.get("features", ()) for row in layer["rows"]):
        row |= {"hook": "resid_post", "pool": "last"} | row
    if stage == "probes" and "evidence" not in values:
        for trace in run.stored_traces("train"):
            values["predictions"].pop(trace.key, None)
    return values


def _inverted_its_forced_answers(run: Contents) -> bool:
    """They were the odds of a scaffold's first word, even where that is graded 0."""
    record = run.manifest.behavior
    if not (run.settings.format == "scaffold" and record.grader):
        return False
    behavior = Behavior(record.name, "", (), grader_from_spec(record.grader), record.scaffold)
    return not all(first_grade(behavior, prompt) for prompt in run.prompts("train"))


def _samples(run: Contents, stage: str) -> str:
    """The digest of the samples in the name of a result of format 2 or 3."""
    traces = [[(t.key, t.grade, t.odds) for t in run.stored_traces(split)] for split in SPLITS]
    if stage == "steering":
        return digest([traces, run.manifest.behavior.grading])
    cuts = {key: steps for split in SPLITS for key, steps in run.cuts(split).items()}
    rollouts = run.rollouts(cuts)
    grades = [
        ((key, step), sorted((number, one.value) for number, one in rollouts[key, step].items()))
        for key, steps in cuts.items()
        for step in steps
        if (key, step) in rollouts
    ]
    stated = [(t.key, t.stated_after) for t in run.stored_traces(*SPLITS)]
    stated = [one for one in stated if one[1] is not None and run.manifest.behavior.grader]
    return digest([traces, grades, run.imported and run.settings.rollouts, *stated])


def _inputs(stage: str, values: Values, settings: Values, by_this_rule: bool) -> list[Input]:
    splits = ("train", "val") if stage == "steering" else SPLITS
    kinds = ("responses", "rollouts", "forced", *("parts", "stated") * by_this_rule)
    found: list[Input] = [("grader",), *((kind, split) for kind in kinds for split in splits)]
    if stage == "features" or (stage == "steering" and settings["probe"] == "sae"):
        found += [("sae",)]
    for row in values.get("steering", ()):
        found += [("steered", row["arm"], "test", settings["steer_responses"])]
        found += [("meaning",)] * (row["method"] == "instruction")
    return found


def _choices(stage: str, values: Values, settings: Values) -> dict[str, Values]:
    """The probes and the vector that a stage's results chose."""
    if stage == "steering":
        layers = [row["layer"] for row in values["steering"] if row["method"].startswith("vector")]
        return {"vector": {"layer": layers[0]}} if layers else {}
    if stage == "features":
        rows = [row for layer in values["features"] for row in layer["validation"]]
        tried = {"sae": [row for row in rows if row["target"] == "prediction"]}
    else:
        rows = [row for row in values["validation"] if row["kind"] == "prediction"]
        tried = {a: [row for row in rows if row["architecture"] == a] for a in ("linear", "mlp")}
        layer = values["best_layer"].get("detection")
        tried["detection"] = [{"kind": "detection", "layer": layer, "loss": 0}] * (
            layer is not None
        )
    found = {}
    for name, own in tried.items():
        if best := min(own, key=lambda row: row["loss"], default=None):
            fixed = None if name == "sae" else settings["probe_layer"]
            shape = {"sae": "prediction", "mlp": "mlp"}.get(name, "linear")
            file = f"{best['kind']}-{shape}-{best['layer'] if fixed is None else fixed}"
            found[name] = {"file": file, "digests": values["digests"]}
    return found
