"""A model, an SAE or a judge counts by its files, so one that is overwritten in place is seen."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from analyses.run import places
from analyses.run.manifest import Manifest, ModelRecord
from analyses.run.run import Run
from analyses.settings import Settings
from analyses.work.checks import check_files
from analyses.work.crew import Crew
from interp.probing.sae import load_sae
from interp.store.digests import digest


def once_for_these_files(settings: Settings, model: ModelRecord, crew: Crew | None = None) -> None:
    """A finished run loads no model, so `crew` does, if its folder has changed since the last time.

    Without a `crew`, the model has just been checked.
    """

    def check() -> str:
        if crew:
            check_files(model, crew.describe(settings).model)
        return "checked"

    if (folder := places.paths_in(settings).get("model")) and folder.is_dir():
        places.once(digest([places.signature(folder), model.revision, model.template]), check)


def with_sae(manifest: Manifest, model: ModelRecord, run: Run | None) -> Manifest:
    """With the digest of a local SAE. One that is new to the run is tried."""
    settings, inherited = manifest.settings, manifest.inherited
    before = run and (run.settings_with_paths.sae, run.settings.hook)
    is_named_alike = before == (settings.sae, settings.hook)
    files = manifest.sae if is_named_alike else ""
    if (folder := places.paths_in(settings).get("sae")) and folder.is_dir():
        files = places.contents(folder)
    if is_named_alike and files and not manifest.sae:
        inherited = [*inherited, files]
    elif settings.sae and not (is_named_alike and files == manifest.sae):
        load_sae(settings.sae, model.id, model.d_model, hook=settings.hook, depth=model.layers)
    return manifest.model_copy(update={"sae": files, "inherited": inherited})


def judge_digest(model: str) -> str | None:
    """Of a folder's files, or the commit of a hub's model as it was last downloaded."""
    if Path(model).is_dir():
        return places.contents(Path(model))
    with suppress(ValueError):  # no name that the hub could have
        if isinstance(config := try_to_load_from_cache(model, "config.json"), str):
            return Path(config).parent.name
    return None
