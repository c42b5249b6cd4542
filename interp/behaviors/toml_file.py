"""A behaviour described in a TOML file. The file may be a stranger's: it is only ever data."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from interp.behaviors.files import invalid, read_text
from interp.behaviors.graders import StoredGrader, with_target
from interp.behaviors.graders.judge import Judge, JudgeGrader
from interp.behaviors.layout import Layout, Text
from interp.behaviors.questions import Columns
from interp.behaviors.recipe import Asked, Recipe
from interp.behaviors.scaffolds import checked_scaffold
from interp.behaviors.types import Behavior
from interp.errors import ForelensError
from interp.text.prompt import Scaffold

MAX_MEGABYTES = 1
_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")


class _BehaviorFile(Layout):
    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=80)] | None = None
    meaning: Text
    prompts: Text | None = None
    system: str | None = None
    balance: bool = False
    grader: StoredGrader
    scaffold: Scaffold | None = None


def load_toml(path: Path, asked: Asked) -> Behavior:
    """The caller's own choices replace the file's, and may lie outside its folder."""
    file = _parse(path)
    grader = _grader(path, file.grader, asked.judge)
    scaffold = file.scaffold and checked_scaffold(file.scaffold, path)
    if asked.prompts == "starter":
        raise ForelensError("Only the built-in behaviours have starter prompts.")
    if asked.prompts is not None:
        prompt_file = Path(asked.prompts).expanduser()
    elif file.prompts:
        prompt_file = _inside_folder(path, file.prompts)
    else:
        raise ForelensError(f"{path} names no prompts. Add `prompts` to it, or use --prompts.")
    balance = file.balance if asked.balance is None else asked.balance
    asked = replace(asked, layout=file.under(asked.layout), balance=balance)
    recipe = Recipe(file.name or path.stem, file.meaning, grader, scaffold, asked)
    return recipe.behavior(recipe.read(prompt_file, Columns()), file.system or None)


def grader_in(path: Path, judge: Judge) -> StoredGrader:
    file = _parse(path)
    return with_target(_grader(path, file.grader, judge), file.target)


def name_and_meaning(path: Path) -> tuple[str, str]:
    file = _parse(path)
    return file.name or path.stem, file.meaning


def names_toml(behavior: str) -> bool:
    return behavior.lower().endswith(".toml")


def _parse(path: Path) -> _BehaviorFile:
    try:
        table = tomllib.loads(read_text(path, MAX_MEGABYTES))
        return _BehaviorFile.model_validate({k.replace("-", "_"): v for k, v in table.items()})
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


def _grader(path: Path, grader: StoredGrader, judge: Judge) -> StoredGrader:
    if not isinstance(grader, JudgeGrader):
        if judge != Judge():
            raise ForelensError(f"{path} has a {grader.kind} grader, which takes no judge.")
        return grader
    if judge.model is None:
        named = grader.model if judge.url else _judge_named_in(path, grader.model)
        judge = replace(judge, model=named)
    return judge.grader(grader.instruction)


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
