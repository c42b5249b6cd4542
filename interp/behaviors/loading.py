"""A behaviour by its name or its TOML file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from interp.arguments import checked
from interp.behaviors.builtin import BUILTIN, builtin_grader, load_builtin
from interp.behaviors.graders import spec_of, with_target
from interp.behaviors.graders.judge import Judge
from interp.behaviors.layout import Layout
from interp.behaviors.recipe import Asked
from interp.behaviors.toml_file import grader_in, load_toml, name_and_meaning, names_toml
from interp.behaviors.types import Behavior


@checked
def load_behavior(
    name_or_toml_path: str | Path,
    prompts: str | Path | None = None,
    *,
    column: str | None = None,
    prompt_template: str | None = None,
    target: str | None = None,
    options: str | Sequence[str] | None = None,
    skip_unusable: bool | None = None,
    split_alike: bool | None = None,
    system: str | None = None,
    judge: str | None = None,
    judge_url: str | None = None,
    scaffolded: bool = False,
    balance: bool | None = None,
) -> Behavior:
    """`prompts` is a file, "starter" for the bundled set, or None for the behaviour's own.

    `scaffolded` leaves out the built-in requests for a verdict or a letter, since the scaffold
    asks in its own way. It changes no prompt's id or group.

    `balance` swaps the two options of about half the questions. By default only the built-in sets
    are balanced, because a user's question may point to a letter.
    """
    name = str(name_or_toml_path)
    columns = {"column": column, "prompt_template": prompt_template, "target": target}
    layout = Layout.of(
        **columns, options=options, skip_unusable=skip_unusable, split_alike=split_alike
    )
    asked = Asked(prompts, layout, system, Judge(judge, judge_url), scaffolded, balance)
    if names_toml(name):
        return load_toml(Path(name).expanduser(), asked)
    return load_builtin(name, asked)


def without_prompts(
    behavior: str | Path | Behavior,
    target: str | None = None,
    judge: str | None = None,
    judge_url: str | None = None,
) -> Behavior:
    """Its grader and meaning, for responses that bring their own prompts."""
    if isinstance(behavior, Behavior):
        return replace(behavior, prompts=(), scaffold=None, skipped=(), left_out=())
    name, chosen = str(behavior), Judge(judge, judge_url)
    if names_toml(name):
        grader = grader_in(path := Path(name).expanduser(), chosen)
        name, meaning = name_and_meaning(path)
    else:
        grader, meaning = builtin_grader(name, chosen), BUILTIN[name].meaning
    grader = with_target(grader, target)
    return Behavior(name, meaning, (), grader, None, spec_of(grader))


def about_the_file(behavior: Behavior) -> list[str]:
    """What the prompt file holds and the prompts do not."""
    said = []
    if columns := behavior.left_out:
        said.append(f"The model does not see these columns: {', '.join(columns)}.")
    if skipped := behavior.skipped:
        said.append(f"Rows skipped as unusable: {len(skipped):,}. The first is {skipped[0]}")
    return said
