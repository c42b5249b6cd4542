"""Reading a run of format 1. Its files are changed only when the run is next written to."""

from pathlib import Path
from typing import Any

from analyses.run.manifest import FORMAT_VERSION, Manifest
from analyses.run.places import paths_in, without_paths
from interp.store.digests import digest
from interp.store.folder import Folder
from interp.trace import Trace

# What format 1 did, for the settings that came later with another default.
_IMPLIED = {"cuts": "all", "pool": "last", "forced_answers": False, "sentence_rule": 1}

# Its results were stored under a digest of these settings, which grew from stage to stage.
_SIZES = "train val test responses test_responses rollouts resampled"
_PROBES = f"{_SIZES} judge labels layers architectures"
_FEATURES = f"{_PROBES} sae sae_layers sae_tokens"
_STEERING = (
    f"{_FEATURES} probe probe_layer candidates vector_layers multipliers steer_responses "
    "sweep_responses arms targets"
)
_DIGESTED = {"probes": _PROBES, "features": _FEATURES, "steering": _STEERING}


class Format1:
    def __init__(self, folder: Folder, stored: dict[str, Any]) -> None:
        self._folder, self._stored = folder, stored
        # It reordered the options of every question that was graded by its letter.
        swapped = (stored["behavior"]["grader"] or {}).get("kind") == "choice"
        rule = "damage" if stored["settings"]["format"] == "scaffold" else "paper"
        implied = _IMPLIED | {"balance": swapped or None, "rule": rule}
        manifest = Manifest.model_validate(stored | {"settings": stored["settings"] | implied})
        self.paths = paths_in(manifest.settings)
        settings, places = without_paths(manifest.settings)
        model = manifest.model and manifest.model.model_copy(
            update={"name": manifest.model.id.name}
        )
        changes = {
            "settings": settings,
            "places": places,
            "model": model,
            "prompts_read_otherwise": True,
        }
        self.manifest = manifest.model_copy(update=changes | {"format_version": FORMAT_VERSION})

    def results(self, traces: list[Trace]) -> dict[str, dict[str, Any]]:
        """By stage, those that were computed under the manifest's settings from these traces."""
        found, samples = {}, [(trace.key, trace.grade) for trace in traces]
        for stage, names in _DIGESTED.items():
            settings = {name: self._stored["settings"].get(name) for name in names.split()}
            inputs = digest([settings, self.manifest.behavior.grading, samples])
            saved = self._folder.read_checked(self._file(stage), "result")
            if saved and saved.get("inputs") == inputs:
                found[stage] = saved["result"]
        return found

    def remove_results(self, stages: list[str]) -> None:
        for stage in stages:
            self._file(stage).unlink(missing_ok=True)

    def _file(self, stage: str) -> Path:
        return self._folder.file("results", f"{stage}.json")
