"""Writes the reference pages that the code already knows: python docs/generate.py"""

import inspect
from collections import defaultdict
from pathlib import Path

import analyses
import cli
import interp
import steering
from analyses.arms.limits import LIMITS
from analyses.arms.table import USUAL, choices
from analyses.figures import FIGURES
from analyses.settings import PRESETS, Hardware, Settings
from interp.behaviors import BUILTIN
from interp.engine.forward.architectures import PAGED_TYPES
from interp.text.formats import MARKED_FORMATS

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/generate.py. -->"
PUBLIC_MEMBERS = {
    "Activations": "from_rows layer values where select pooled score",
    "Probe": "predict direction from_tensor load save without_forced_answers",
    "Vector": "from_activations from_pairs from_tensor along random load save save_gguf",
    "AddVector": "on",
    "Run": "stored_traces stored",
    "Report": "data tables figure latex save_html export",
    "Study": "run sample probe features monitor steer cost_on grade report model traces "
    "activations chosen_probe calibrated_probe vector feature_vector compare transfer generate "
    "score branch branches turns",
}
RECORDS = ("Trace", "Probe", "Activations", "Behavior", "Scorer", "ForelensError")


def options(actions):
    return "\n".join(
        f"- `{one.option_strings[0]}`: {one.help.replace('%%', '%')}" for one in actions
    )


def commands():
    """A setting is listed once, however many verbs take it."""
    _, verbs = cli.build_parser()
    fields, by_group = Settings.model_fields | Hardware.model_fields, defaultdict(list)
    settings = {one.dest: one for one in verbs["run"]._actions if one.dest in fields}
    shared = {"help", "help_all", "json", "all", "config", "preset"}
    del settings["sentence_rule"]
    for name, one in settings.items():
        by_group[fields[name].title].append(one)
    yield "# Commands"
    yield (
        "Every verb takes `--json`, which prints [one document](run-folder.md#json). Each of "
        f"{', '.join(f'`{verb}`' for verb in cli.STAGES)} computes the earlier stages that it "
        "needs, and takes `--all` for its tables, and the [settings](#settings). A mistake is one "
        "line on stderr, and exit status 2."
    )
    for verb, parser in verbs.items():
        flags = (one for one in parser._actions if one.option_strings and one.dest not in shared)
        own = [one for one in flags if one.help != getattr(settings.get(one.dest), "help", None)]
        own = [one for one in own if one.dest != "sentence_rule"]
        needs = " ".join(
            one.metavar or one.dest for one in parser._actions if not one.option_strings
        )
        yield f"**`{verb} {needs}`**: {cli.VERBS[verb][0]}.\n\n{options(own)}".strip()
    yield "## Settings"
    yield (
        "Defaults are in brackets, and lists take commas. `--config FILE` reads settings from "
        "TOML, as in [this study](../../assets/smollm3-deleting/study.toml). Flags override the "
        "file, and the file a `--preset`. Those under *samples* are fixed once a run has any, "
        "and *hardware* is never stored. Other verbs take some of them: see `--help-all`."
    )
    for group, actions in by_group.items():
        yield f"### {group.capitalize()}\n\n{options(actions)}"


def described(name, value, with_arguments=True):
    said = (inspect.getdoc(value) or "").partition("\n")[0]
    if callable(value) and with_arguments:
        stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
        arguments = (
            stars.get(one.kind, "") + one.name + "=" * (one.default is not one.empty)
            for one in inspect.signature(value).parameters.values()
            if one.name not in ("self", "progress")
        )
        name += f"({', '.join(arguments)})"
    return f"- `{name}` {said}".strip()


def python():
    yield "# Python"
    yield (
        "`help(name)` has more. Wherever a prompt is text, it may also be a list of chat messages. "
        "The library prints only its progress, on stderr, in a terminal or a notebook; "
        "`progress=interp.Progress()` silences that. `Study` takes the "
        "[settings](commands.md#settings) with underscores."
    )
    for package in analyses, interp, steering:
        lines = []
        for name in package.__all__:
            value = getattr(package, name)
            lines.append(described(name, value, name not in RECORDS))
            for member in PUBLIC_MEMBERS.get(name, "").split():
                lines.append(f"  {described(f'.{member}', getattr(value, member))}")
        yield "\n".join([f"## `{package.__name__}`\n", *lines])


def catalogue():
    yield "# What is built in"
    yield "## Behaviours"
    yield "| Name | 1 means that the model | Its prompts |\n|---|---|---|\n" + "\n".join(
        f"| `{name}` | {one.meaning} | {one.source} |" for name, one in BUILTIN.items()
    )
    yield "## Steering arms"
    yield "Those marked * run unless `--arms` names one of them. It adds any of the others."
    yield "\n".join(f"- `{name}`{'*' * (name in USUAL)}: {it}" for name, it in choices().items())
    yield f"The damage limits are {', '.join(one.in_words for one in LIMITS.values())}."
    yield "## Reasoning formats"
    yield "\n".join(f"- `{one.name}`: `{one.opens}` to `{one.closes}`" for one in MARKED_FORMATS)
    yield "## Model types on the fast path"
    yield ", ".join(f"`{name}`" for name in PAGED_TYPES)
    yield "## Figures"
    yield ", ".join(f"`{name}`" for name in FIGURES)
    yield "## Presets"
    for name, own in PRESETS.items():
        extends = name != "paper" and PRESETS["paper"].keys() <= own.keys()
        flags = (
            f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for key, value in own.items()
            if not extends or value != PRESETS["paper"].get(key)
        )
        yield f"- `{name}`: {'as `paper`, with ' * extends}`{' '.join(flags)}`"


def pages():
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([*page(), NOTICE]) + "\n"
        for page in (commands, python, catalogue)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
