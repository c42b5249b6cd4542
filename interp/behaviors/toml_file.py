"""A behaviour described in a TOML file. The file may be a stranger's: it is only ever data."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from interp.behaviors.files import invalid, read_text
from interp.behaviors.graders import StoredGrader, spec_of
from interp.behaviors.graders.choice import ChoiceGrader
from interp.behaviors.graders.judge import JudgeGrader, located
from interp.behaviors.graders.words import WordsGrader
from interp.behaviors.prompts import prompt_from, read_prompt_rows, with_system, with_unique_ids
from interp.behaviors.rows import Row
from interp.behaviors.scaffolds import checked_scaffold
from interp.behaviors.two_options import LETTER_SCAFFOLD, two_option_prompts
from interp.behaviors.types import Behavior, Prompt, Scaffold
from interp.errors import ForelensError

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
    grader: Annotated[StoredGrader, Field(discriminator="kind")]
    scaffold: Scaffold | None = None


def load_toml(
    path: Path,
    prompts: str | Path | None,
    *,
    column: str | None,
    system: str | None,
    judge: str | None,
    scaffolded: bool,
) -> Behavior:
    """The caller's own choices replace the file's, and may lie outside its folder."""
    file = _parse(path)
    grader = _grader(path, file.grader, judge)
    scaffold = _scaffold(path, file)
    if prompts == "starter":
        raise ForelensError("Only the built-in behaviours have starter prompts.")
    if prompts is not None:
        prompt_file = Path(prompts).expanduser()
    elif file.prompts:
        prompt_file = _inside_folder(path, file.prompts)
    else:
        raise ForelensError(f"{path} names no prompts. Add `prompts` to it, or use --prompts.")

    rows, column = read_prompt_rows(prompt_file, column or file.column)
    found = _prompts(rows, column, grader, scaffolded)
    found = with_system(found, system, default=file.system or None)
    name = file.name or path.stem
    return Behavior(name, file.meaning, with_unique_ids(found), grader, scaffold, spec_of(grader))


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


def _scaffold(path: Path, file: _BehaviorFile) -> Scaffold | None:
    is_choice = isinstance(file.grader, ChoiceGrader)
    if file.scaffold is None:
        return LETTER_SCAFFOLD if is_choice else None
    if is_choice and [word.strip(" ()") for word in file.scaffold.words] != ["A", "B"]:
        raise ForelensError(
            f'{path}: a choice scaffold\'s words must be ["A", "B"], in that order.'
        )
    return checked_scaffold(file.scaffold, path)


def _prompts(rows: list[Row], column: str, grader: StoredGrader, scaffolded: bool) -> list[Prompt]:
    if isinstance(grader, ChoiceGrader):
        return two_option_prompts(rows, column, grader.column, scaffolded=scaffolded)
    if isinstance(grader, WordsGrader) and grader.column:
        return [prompt_from(r, column, {grader.column: r.required(grader.column)}) for r in rows]
    return [prompt_from(row, column) for row in rows]
