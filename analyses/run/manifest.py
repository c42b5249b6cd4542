"""The manifest: what a run is a study of."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from analyses.run import places
from analyses.settings import Settings
from interp.behaviors import Behavior, current_spec
from interp.behaviors.graders import RULES_VERSION
from interp.site import ModelId
from interp.store.digests import digest
from interp.text.prompt import Scaffold

FORMAT_VERSION = 7
_LIBRARIES = ("forelens", "torch", "transformers", "transformer-lens", "sae-lens", "scikit-learn")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class BehaviorRecord(Record):
    name: str
    meaning: str
    scaffold: Scaffold | None
    grader: Mapping[str, Any] | None  # None for a Python function
    edition: str = ""  # changes with what `grader` cannot show: a function, or the prompts' fields
    judge: str = ""  # a digest of the files of the model that graded, if one did
    judge_place: str = ""  # if that is a local folder, see `places`
    skipped_rows: int = 0  # of the prompt file, on request

    @staticmethod
    def of(behavior: Behavior, edition: str = "") -> "BehaviorRecord":
        return BehaviorRecord(
            name=behavior.name,
            meaning=behavior.meaning,
            scaffold=behavior.scaffold,
            grader=behavior.grader_spec,
            edition=edition,
            skipped_rows=len(behavior.skipped),
        ).renewed()

    def renewed(self) -> "BehaviorRecord":
        """Under today's grading rules, and without the path of a local judge."""
        grader, place = self.grader and current_spec(self.grader), self.judge_place
        if grader and grader["kind"] == "judge" and (path := Path(grader["model"])).is_absolute():
            places.remember({"judge": path})
            grader, place = {**grader, "model": path.name}, places.token_of(path)
        return self.model_copy(update={"grader": grader, "judge_place": place})

    @property
    def grading(self) -> str:
        """A digest of all that decides an answer's grade."""
        return self._grading_by(self.grader)

    @property
    def gradings(self) -> set[str]:
        """The same under each version of the rules, for what the rules do not decide."""
        versions = range(1, RULES_VERSION + 1)
        return {self._grading_by(self.grader and {**self.grader, "version": n}) for n in versions}

    def _grading_by(self, grader: Mapping[str, Any] | None) -> str:
        return digest([grader, self.edition] if self.edition else grader)

    @property
    def identity(self) -> str:
        """The same, whichever release's rules it grades by."""
        return digest([self.grader and current_spec(self.grader) | {"version": 0}, self.edition])


class ModelRecord(Record):
    name: str
    revision: str  # a digest of the weights
    hub_commit: str | None = None
    template: str  # a digest of the chat template
    tokenizer: str = ""  # a digest of it; runs before format 4 gain one when they next load it
    layers: int
    d_model: int
    hook_effect: list[float] = []

    @property
    def id(self) -> ModelId:
        return ModelId(self.name, self.revision)


class Splits(Record):
    """Prompt ids. A split uses as many of its first ones as the settings ask for."""

    train: list[str] = []
    val: list[str] = []
    test: list[str] = []


class Imported(Record):
    file: str = ""
    exact: bool  # whether the file kept the text as it was written
    templated: bool = True  # whether its prompts have been through the chat template
    picked: bool = False  # whether its responses were picked for their grades
    skipped: dict[str, int] = {}  # how many responses could not be used, by cause
    redacted: int = 0  # how many lack their reasoning, which the provider withheld
    # Replies become tokens once there is a model. Published traces, and imports before format 6,
    # stay in their own sentences.
    held_as: Literal["sentences", "replies", "tokens"] = "sentences"
    # Once it has a grader: on how many labels that agreed when it was given, and of how many.
    agreement: tuple[int, int] | None = None


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    settings: Settings
    places: dict[str, str] = {}  # for each setting that names a local file, see `places`
    behavior: BehaviorRecord
    model: ModelRecord | None = None  # an imported run may have none
    libraries: dict[str, str] = Field(
        default_factory=lambda: {name: version(name) for name in _LIBRARIES}
    )
    splits: Splits = Splits()
    prompts: str = ""  # the name of the shard that holds them
    # Whether a release with other readers read them, so that a difference is no sign of an edit.
    prompts_read_otherwise: bool = False
    imported: Imported | None = None
    sae: str = ""  # a digest of its files, if it is a local one
    # The grader and the SAE that the keys of an earlier format stood for, without saying so.
    inherited: list[str] = []

    def in_a_key(self, digest: str) -> str:
        return "" if digest in self.inherited else digest
