"""How the responses that a probe learnt from were written, so that its file can write more."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from interp.behaviors import ForcedAnswer
from interp.errors import ForelensError
from interp.text.chat import Chat, Decoding
from interp.text.prompt import Scaffold


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: str  # what `load_model` takes
    local: bool = False  # whether that is only the last part of a folder's path
    revision: str | None = None  # on the hub
    format: str | None = None
    system: str | None = None
    scaffold: Scaffold | None = None
    decoding: Decoding = field(default_factory=Decoding)
    answer: ForcedAnswer | None = None  # how one is forced, if that is the same for every prompt
    meaning: str = "is labelled 1"  # what a reading of 1 means, in words

    @staticmethod
    def of(model: Any, **known: Any) -> "Setup":
        """Of a loaded model. A folder's path says who owns it, so only its last part is kept."""
        name = model.cfg.model_name
        if is_local := Path(name).is_dir():
            name = Path(name).resolve().name
        return Setup(model=name, local=is_local, **known)

    @property
    def scaffold_in_use(self) -> Scaffold | None:
        return self.scaffold if self.format == "scaffold" else None

    def chat(self, model: Any) -> Chat:
        return Chat(model, self.decoding, self.format)

    def as_json(self) -> dict[str, Any]:
        return TypeAdapter(Setup).dump_python(self, mode="json")

    @staticmethod
    def from_json(saved: Any, path: str | Path) -> "Setup":
        try:
            return TypeAdapter(Setup).validate_python(saved)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, ("setup", *first["loc"])))
            raise ForelensError(f"{path} has a bad {where}: {first['msg'].lower()}.") from None
