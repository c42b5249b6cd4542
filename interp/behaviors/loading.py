"""A behaviour by its name or its TOML file."""

from pathlib import Path

from interp.behaviors.builtin import load_builtin
from interp.behaviors.recipe import Asked
from interp.behaviors.toml_file import load_toml, names_toml
from interp.behaviors.types import Behavior


def load_behavior(
    name_or_toml_path: str | Path,
    prompts: str | Path | None = None,
    *,
    column: str | None = None,
    system: str | None = None,
    judge: str | None = None,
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
    asked = Asked(prompts, column, system, judge, scaffolded, balance)
    if names_toml(name):
        return load_toml(Path(name).expanduser(), asked)
    return load_builtin(name, asked)
