"""A behaviour described in a TOML file. The file may be a stranger's: it is only ever data."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from interp.behaviors.files import invalid, read_text
from interp.behaviors.graders import StoredGrader
from interp.behaviors.graders.judge import JudgeGrader, located
from interp.behaviors.prompts import read_prompt_rows
from interp.behaviors.recipe import Asked, Recipe
from interp.behaviors.scaffolds import checked_scaffold
from interp.behaviors.types import Behavior
from interp.errors import ForelensError
from interp.text.prompt import Scaffold

MAX_MEGABYTES = 1
_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")
Text = Annotated[str, Field(min_length=1)]


class _BehaviorFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=80)] | None = None
    meaning: Text
    prompts: Text | None = None
    column: Text | None = None
    system: str | None = None
    balance: bool = False
    grader: StoredGrader
    scaffold: Scaffold | None = None


def load_toml(path: Path, asked: Asked) -> Behavior:
    """The caller's own choices replace the file's, and may lie outside its folder."""
    file = _parse(path)
    grader = _grader(path, file.grader, asked.judge)
    scaffold = file.scaffold and checked_scaffold(file.scaffold, path)
    recipe = Recipe(file.name or path.stem, file.meaning, grader, scaffold, file.system or None)
    if asked.prompts == "starter":
        raise ForelensError("Only the built-in behaviours have starter prompts.")
    if asked.prompts is not None:
        prompt_file = Path(asked.prompts).expanduser()
    elif file.prompts:
        prompt_file = _inside_folder(path, file.prompts)
    else:
        raise ForelensError(f"{path} names no prompts. Add `prompts` to it, or use --prompts.")
    if asked.balance is None:
        asked = replace(asked, balance=file.balance)
    rows, column = read_prompt_rows(prompt_file, asked.column or file.column)
    return recipe.behavior(recipe.prompts(rows, column, asked), asked)


def grader_in(path: Path, judge: str | None) -> StoredGrader:
    return _grader(path, _parse(path).grader, judge)


def names_toml(behavior: str) -> bool:
    return behavior.lower().endswith(".toml")


def _parse(path: Path) -> _BehaviorFile:
    try:
        return _BehaviorFile.model_validate(tomllib.loads(read_text(path, MAX_MEGABYTES)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ForelensError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise invalid(path, error) from None


def _inside_folder(path: Path, relative: str | Path) -> Path:
    folder = path.parent.resolve()
    try:
        target = (folder / relative).resolve()
    except (OSError, RuntimeError, ValueError) as error:  # a loop of links, or a NUL
        raise ForelensError(f"{path}: cannot follow {str(relative)!r} ({error}).") from None
    if Path(relative).is_absolute() or not target.is_relative_to(folder):
        raise ForelensError(f"{path}: {str(relative)!r} must be a relative path inside its folder.")
    return target


def _grader(path: Path, grader: StoredGrader, judge: str | None) -> StoredGrader:
    if not isinstance(grader, JudgeGrader):
        if judge is not None:
            raise ForelensError(f"{path} has a {grader.kind} grader, which takes no judge.")
        return grader
    model = _judge_named_in(path, grader.model) if judge is None else located(judge)
    return grader.model_copy(update={"model": model})


def _judge_named_in(path: Path, model: str) -> str:
    folder = _inside_folder(path, model)
    if folder.is_dir():
        for entry in folder.rglob("*"):
            _inside_folder(path, entry.relative_to(path.parent.resolve()))
        return str(folder)
    # transformers would take a folder of that name in the working directory before the hub.
    if not _HUB_NAME.fullmatch(model) or Path(model).exists():
        raise ForelensError(f"{path}: the judge {model!r} must be a hub name or inside its folder.")
    return model
