"""Each stage's results, stored with exactly what they were computed from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from analyses.settings import Settings
from interp.store.digests import digest
from interp.store.folder import DamagedFile, Folder

Values = dict[str, Any]  # JSON: the lists of rows that `report --json` prints
RULE = 2  # of scoring. Raise it when a change would alter stored figures, and stages renew them.


@dataclass(frozen=True)
class Depends:
    """What a stage depends on, besides the samples and their grades."""

    settings: tuple[str, ...]
    # These only guide its choices, which its rows state. When they change, the rows stay true.
    guides: tuple[str, ...] = ()


_FITTING = ("labels", "hook", "pool", "ask", "forced_answers")
_SWEEP = ("layers", "architectures")
_SAES = ("sae", "sae_layers", "sae_tokens")
STAGES = {
    "probes": Depends((*_FITTING, *_SWEEP), guides=("probe_layer",)),
    "features": Depends((*_FITTING, *_SAES), guides=("layers", "probe_layer")),
    "steering": Depends(
        Settings.names_in("steering"), guides=(*_FITTING, *_SWEEP, *_SAES, "rollouts")
    ),
}


@dataclass(frozen=True)
class Result:
    stage: str
    samples: str  # a digest of the samples and grades in use
    settings: Settings
    values: Values
    number: int = 0  # later results have higher ones

    @property
    def by_earlier_rule(self) -> bool:
        return self.values.get("rule") != RULE

    def changed(self, settings: Settings) -> list[str]:
        """The settings that matter to it and are no longer as they were."""
        depends = STAGES[self.stage]
        names = (*depends.settings, *depends.guides)
        return [name for name in names if getattr(self.settings, name) != getattr(settings, name)]


class Results:
    def __init__(self, folder: Folder, unwritten: list[Result]) -> None:
        """`unwritten` were read from an earlier format."""
        self._folder, self.unwritten = folder, unwritten

    def find(self, stage: str, samples: str, settings: Settings) -> Result | None:
        """The result under these very settings, or else the latest that is still true."""
        stored = [self._read(stage, samples, path) for path in self._files(stage, samples)]
        true = [
            result
            for result in stored + self.unwritten
            if (result.stage, result.samples) == (stage, samples)
            and set(result.changed(settings)) <= set(STAGES[stage].guides)
        ]
        return max(true, key=lambda one: (not one.changed(settings), one.number), default=None)

    def any_of(self, stage: str) -> bool:
        return bool(self._files(stage)) or any(one.stage == stage for one in self.unwritten)

    def add(self, stage: str, samples: str, settings: Settings, values: Values) -> None:
        depends = STAGES[stage]
        used = settings.model_dump(mode="json", include={*depends.settings, *depends.guides})
        path = self._folder.file("results", f"{stage}-{samples}-{digest(used)}.json")
        saved = {"settings": used, "number": len(self._files(stage)) + 1, "result": values}
        self._folder.write_checked(path, saved, "result", "settings")

    def _files(self, stage: str, samples: str = "") -> list[Path]:
        return self._folder.files("results", ".json", start=f"{stage}-{samples}")

    def _read(self, stage: str, samples: str, path: Path) -> Result:
        saved = self._folder.read_checked(path, "result", "settings") or {}
        try:
            # A setting that a later release adds takes its default, here as in the manifest.
            settings = Settings.model_validate(saved["settings"])
            return Result(stage, samples, settings, saved["result"], int(saved["number"]))
        except (KeyError, TypeError, ValidationError):
            raise DamagedFile(path) from None
