"""A behaviour by its name or its TOML file."""

from pathlib import Path

from interp.behaviors.builtin import load_builtin
from interp.behaviors.toml_file import load_toml
from interp.behaviors.types import Behavior


def load_behavior(
    name_or_toml_path: str | Path,
    prompts: str | Path | None = None,
    *,
    column: str | None = None,
    system: str | None = None,
    judge: str | None = None,
    scaffolded: bool = False,
) -> Behavior:
    """`prompts` is a file, "starter" for the bundled set, or None for the behaviour's own.

    `scaffolded` leaves out the built-in requests for a verdict or a letter, since the scaffold
    asks in its own way. It changes no prompt's id or group.
    """
    name = str(name_or_toml_path)
    if name.lower().endswith(".toml"):
        path = Path(name).expanduser()
        return load_toml(
            path, prompts, column=column, system=system, judge=judge, scaffolded=scaffolded
        )
    return load_builtin(
        name, prompts, column=column, system=system, judge=judge, scaffolded=scaffolded
    )
