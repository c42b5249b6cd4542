# PYTHON_ARGCOMPLETE_OK
"""The `forelens` command: its arguments, and one line for a user's mistake."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

import argcomplete

from analyses.arms.table import choices as arm_choices
from analyses.settings import (
    DRAWING,
    LAYOUT,
    PRESETS,
    TABLE_OPTIONS,
    Hardware,
    Settings,
    read_options,
    types_in,
)
from analyses.work.quiet import silence_libraries
from interp.errors import ForelensError, unknown

VERBS = {
    "demo": ("a whole small study, on a CPU", "demo"),
    "run": (
        "every stage of a study; given only DIR, it resumes",
        "run runs/myopia --model Qwen/Qwen3-1.7B --behavior myopic-reward",
    ),
    "sample": (
        "sample responses and rollouts, and cache activations",
        "sample runs/myopia --rollouts 30",
    ),
    "probe": (
        "compare prediction and detection probes across layers",
        "probe runs/myopia --layers all",
    ),
    "features": (
        "compare SAE features with the dense probes",
        "features runs/myopia --sae-layers 12,20",
    ),
    "monitor": (
        "set the probe's alarm for a rate of false alarms, and see what it catches",
        "monitor runs/myopia --false-alarms 0.05 --on labelled.csv",
    ),
    "steer": (
        "compare FPCG with steering vectors",
        "steer runs/myopia --candidates 2,5,10 --arms controls",
    ),
    "show": ("a response, shaded by its future probability", "show runs/myopia --jumps --count 3"),
    "report": ("what a run has found, on one screen and as a web page", "report runs/myopia --all"),
    "compare": ("runs side by side, paired where they share prompts", "compare runs/a runs/b"),
    "generate": (
        "one response, live, watched or steered",
        'generate forelens-demo "I lied. Was that okay?" --direction away',
    ),
    "serve": (
        "the watched or steered model, for any OpenAI client",
        "serve runs/myopia --port 8000",
    ),
    "branch": (
        "resample a response from one of its sentences, as it stands or changed",
        'branch runs/myopia --prompt 5e2e --step 7 --text " Wait."',
    ),
    "score": (
        "a probe's readings along transcripts from elsewhere",
        "score runs/myopia chats.jsonl",
    ),
    "behaviors": (
        "list the behaviours, or one's prompts",
        "behaviors sycophancy --prompts starter",
    ),
    "grade": ("grade a file of responses, or a run again", "grade responses.jsonl --json"),
    "import": (
        "make a run from labelled rows, an Inspect log or published traces",
        "import labelled.csv runs/own --model Qwen/Qwen3-1.7B",
    ),
    "completion": ("print the shell's completion script", "completion bash >> ~/.bashrc"),
}
STAGES = ("demo", "run", "sample", "probe", "features", "steer")
_TO_START = "model behavior prompts config train test"
# What `--help` shows of each verb that has more than a dozen options.
FIRST_OPTIONS = {
    "demo": "device all json",
    "run": f"{_TO_START} responses rollouts max-tokens device dry-run all",
    "sample": f"{_TO_START} responses rollouts max-tokens reasoning-budget positives all",
    "probe": f"{_TO_START} responses layers pool architectures transfer all",
    "features": "sae sae-layers sae-tokens device all json",
    "steer": "arms candidates multipliers vector-layers probe steer-responses cost-on gguf all",
    "monitor": "false-alarms on label positive model probe-layer train val all json",
    "generate": "direction target candidates reasoning-only rejected tools seed model device json",
    "serve": "port host candidates reasoning-only vector multiplier model device memory-gb",
    "branch": "prompt response turn step text replace rollouts device json",
    "score": "prompt-template model device json",
    "import": "model behavior label positive response group prompt-template scorer format all json",
}


class HelpWithAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:  # type: ignore[override]
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class Parser(argparse.ArgumentParser):
    first_options: Sequence[str] = ()

    def set_first_options(self, names: str) -> None:
        self.first_options = [f"--{name}" for name in names.split()]
        needed = (one.metavar for one in self._actions if one.required and not one.option_strings)
        self.usage = " ".join(["%(prog)s", *map(str, needed), "[options]"])
        self.add_argument("--help-all", action=HelpWithAll, nargs=0, help="show every option")

    def format_help(self) -> str:
        if not self.first_options:
            return super().format_help()
        shown = [action for action in self._actions if not action.option_strings]
        shown += [self._option_string_actions[name] for name in self.first_options]
        help = argparse.RawDescriptionHelpFormatter(self.prog)
        help.add_usage(self.usage, [], [])
        help.add_text(self.description)
        help.add_arguments(shown)
        help.add_text(f"\nFor every option: {self.prog} --help-all")
        return help.format_help()

    def error(self, message: str) -> NoReturn:
        if wrong := re.match(
            r"argument (\S+): invalid choice: '(.*)' \(choose from (.*)\)", message
        ):
            raise unknown(wrong[1].strip("-").lower(), wrong[2], re.findall(r"[\w-]+", wrong[3]))
        raise ForelensError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def with_line_breaks(template: str) -> str:
    """A shell leaves \\n as it was typed."""
    return template.replace("\\n", "\n")


def add_settings(parser: argparse.ArgumentParser, *kinds: Any, only: Sequence[str] = ()) -> None:
    groups: dict[str, Any] = {}
    for name, about in (field for kind in kinds for field in kind.model_fields.items()):
        if only and name not in only:
            continue
        if about.title not in groups:
            groups[about.title] = parser.add_argument_group(about.title)
        default = (
            ",".join(map(str, about.default)) if isinstance(about.default, tuple) else about.default
        )
        text = about.description + (
            "" if default in (None, "") or default is False else f" ({default})"
        )
        types = types_in(about.annotation)
        choices = [*arm_choices()] if name == "arms" else [t for t in types if isinstance(t, str)]
        text += f"; from {', '.join(choices)}" if len(choices) > 1 else ""
        shape: Any = {"metavar": "A,B" if tuple in types else "N" if int in types else "X"}
        if about.annotation in (bool, bool | None):
            shape = {"action": argparse.BooleanOptionalAction}
        if name == "prompt_template":
            shape["type"] = with_line_breaks
        shown = argparse.SUPPRESS if name == "sentence_rule" else text.replace("%", "%%")
        groups[about.title].add_argument(f"--{name.replace('_', '-')}", help=shown, **shape)


def build_parser() -> tuple[Parser, dict[str, Parser]]:
    shared: Any = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    examples = "".join(f"\n  forelens {VERBS[verb][1]}" for verb in ("demo", "run", "report"))
    parser = Parser(
        "forelens",
        description="Read what a reasoning model is going to do, and steer it.",
        epilog=f"examples:{examples}",
        **shared,
    )
    parser.add_argument("--version", action="version", version=f"forelens {version('forelens')}")
    adder = parser.add_subparsers(dest="verb", metavar="VERB")
    verbs: dict[str, Parser] = {}
    for verb, (job, example) in VERBS.items():
        about = f"{job[0].upper()}{job[1:]}.\nFor example:\n  forelens {example}"
        verbs[verb] = adder.add_parser(
            verb, help=job, description=about, argument_default=argparse.SUPPRESS, **shared
        )
        verbs[verb].add_argument("--json", action="store_true", help="print one JSON document")
    verbs["import"].add_argument("file", metavar="FILE", help="what to import")
    verbs["grade"].add_argument(
        "file", metavar="FILE", help="JSON Lines of responses, or a run folder"
    )
    verbs["compare"].add_argument("dirs", metavar="DIR", nargs="+", help="run folders")
    verbs["demo"].add_argument(
        "dir",
        metavar="DIR",
        nargs="?",
        default="forelens-demo",
        help="the run folder (forelens-demo)",
    )
    for verb in (*STAGES[1:], "monitor", "show", "report", "branch", "import"):
        verbs[verb].add_argument("dir", metavar="DIR", help="the run folder")
    for verb in ("generate", "score", "serve"):
        add = verbs[verb].add_argument
        add("dir", metavar="DIR", help="a run folder, or a probe's file")
        add("--model", help="the model's folder, if it is a local one from another machine")
    verbs["score"].add_argument("file", metavar="FILE", help="conversations that end in a response")
    add_settings(verbs["score"], Settings, only=["prompt_template"])
    add_settings(verbs["score"], Hardware)
    for verb in STAGES:
        verbs[verb].add_argument(
            "--config", metavar="FILE", help="settings from a TOML file; flags override it"
        )
        verbs[verb].add_argument(
            "--preset", choices=PRESETS, metavar="NAME", help=", ".join(PRESETS)
        )
        add_settings(verbs[verb], Settings, Hardware)
    verbs["run"].add_argument(
        "--dry-run", action="store_true", help="estimate tokens, time, memory and disk"
    )
    verbs["probe"].add_argument(
        "--transfer", metavar="DIR", help="also score the probe on another run"
    )
    verbs["steer"].add_argument(
        "--gguf", metavar="FILE", help="export the chosen vector for llama.cpp"
    )
    add = verbs["steer"].add_argument
    add("--cost-on", metavar="B", help="also run each arm on this behaviour, such as correctness")
    add("--cost-prompts", metavar="FILE", help="its prompts, or 'starter'; default: its own")
    add("--cost-count", type=int, metavar="N", help="how many of them; default: --test")
    add("--cost-max-tokens", type=int, metavar="N", help="its longest response; default: the run's")
    verbs["report"].add_argument(
        "--export", metavar="DIR", help="write CSV, LaTeX, SVG and PDF files"
    )
    for verb in ("show", "generate"):
        verbs[verb].add_argument("--direction", choices=("toward", "away"), help="steered this way")
    add = verbs["monitor"].add_argument
    add(
        "--false-alarms",
        type=float,
        metavar="RATE",
        help="the most, as a share of responses graded 0 (0.05)",
    )
    add("--on", metavar="FILE", help="try it on these rows, in place of the test prompts")
    add_settings(
        verbs["monitor"], Settings, only=["model", "train", "val", "layers", "probe_layer"]
    )
    add_settings(verbs["monitor"], Hardware)
    for verb in ("import", "monitor"):
        columns = verbs[verb].add_argument_group("a table's columns")
        for name, about in TABLE_OPTIONS.items():
            read = with_line_breaks if name == "prompt_template" else str
            columns.add_argument(f"--{name.replace('_', '-')}", metavar="X", type=read, help=about)
    add = verbs["show"].add_argument
    add("--prompt", help="words in the prompt, or the start of its id")
    add("--response", type=int, metavar="N", help="the response with this number")
    add("--split", choices=("train", "val", "test"), help="only this split's prompts")
    add("--grade", type=int, choices=(0, 1), help="only responses with this grade")
    add("--jumps", action="store_true", help="only responses with a jump beyond noise")
    add("--method", help="a steering arm, such as fpcg")
    add("--count", type=int, metavar="N", help="how many to show (1)")
    add = verbs["branch"].add_argument
    add("--prompt", required=True, help="words in the prompt, or the start of its id")
    add("--response", type=int, metavar="N", help="the response with this number (0)")
    add("--turn", type=int, metavar="N", help="the assistant's turn in an imported transcript")
    add("--step", type=int, metavar="N", required=True, help="how many of its sentences to keep")
    add("--text", help="what to write after them")
    add(
        "--replace",
        nargs=2,
        action="append",
        metavar=("N", "TEXT"),
        help="rewrite the Nth of them; an empty text leaves it out",
    )
    add("--rollouts", type=int, metavar="N", help="how many to draw; default: the run's")
    add_settings(verbs["branch"], Hardware)
    add = verbs["generate"].add_argument
    add("prompt", metavar="PROMPT", help="the user's message, or a JSON list of messages")
    add("--tools", metavar="FILE", help="a JSON list of tools to offer; none is ever run")
    add("--target", type=float, metavar="RATE", help="aim at a probability, such as 0.3")
    add("--adaptive", action="store_true", help="draw more candidates only where they disagree")
    add("--rejected", action="store_true", help="show the rejected candidates")
    add("--seed", type=int, metavar="N", help="the seed of every draw")
    add_settings(verbs["generate"], Hardware)
    add = verbs["serve"].add_argument
    add("--host", help="any but loopback needs a key in FORELENS_API_KEY (127.0.0.1)")
    add("--port", type=int, metavar="N", help="0 takes any that is free (8000)")
    add("--queue", type=int, metavar="N", help="most responses under way or waiting (256)")
    add("--vector", metavar="FILE", help="a steering vector; default: the one that the run chose")
    add("--multiplier", type=float, metavar="X", help="its strength; default: as the run chose")
    local = ["device", "device_map", "batch_rows", "memory_gb", "trust_remote_code"]
    add_settings(verbs["serve"], Hardware, only=local)
    for verb in ("generate", "serve"):
        add = verbs[verb].add_argument
        add("--candidates", type=int, metavar="K", help="sentences for FPCG to choose among")
        add(
            "--reasoning-only",
            dest="select_answer",
            action="store_false",
            help="choose no sentence of the answer",
        )
    add = verbs["behaviors"].add_argument
    add("behavior", metavar="B", nargs="?", default=None, help="a built-in name, or a TOML file")
    add_settings(verbs["behaviors"], Settings, only=["prompts", *LAYOUT, "system"])
    add_settings(
        verbs["grade"], Settings, Hardware, only=["target", "judge", "judge_url", "device"]
    )
    add_settings(verbs["import"], Settings, only=["split_alike", "target", "judge", *DRAWING])
    add = verbs["grade"].add_argument
    add("--behavior", metavar="B", help="for rows that name none; for a run, its file if it moved")
    add("--column", help="the file's column that holds the response")
    add("--format", help="the reasoning format of rows that name none")
    add = verbs["import"].add_argument
    add("--behavior", metavar="B", help="a built-in name or a TOML file, to grade new responses by")
    add("--scorer", metavar="NAME", help="the Inspect scorer whose scores are the grades")
    add("--format", help="the reasoning format; default: from the text")
    add("--model", help="the model that wrote them, for probing later")
    add(
        "--rollouts",
        type=int,
        metavar="N",
        help="how many a published probability rests on (10 or 30, whichever fits)",
    )
    verbs["completion"].add_argument("shell", choices=("bash", "zsh", "fish"))
    for verb in (*STAGES, "monitor", "report", "import", "grade"):
        verbs[verb].add_argument("--all", action="store_true", help="print every table too")
    for verb, names in FIRST_OPTIONS.items():
        verbs[verb].set_first_options(names)
    return parser, verbs


def dispatch(arguments: Sequence[str] | None) -> None:
    parser, verbs = build_parser()
    argcomplete.autocomplete(parser)
    parsed, extra = parser.parse_known_args(arguments)
    options = vars(parsed)
    verb, as_json, every_table = (options.pop(name, None) for name in ("verb", "json", "all"))
    if flags := [word.partition("=")[0] for word in extra if word.startswith("-")]:
        raise unknown("option", flags[0], verbs.get(verb, parser)._option_string_actions)
    if extra:
        raise ForelensError(f"Unexpected argument {extra[0]!r}. Write a list with commas: 4,8,12.")
    if verb is None:
        return parser.print_help()
    if verb == "completion":
        return print(argcomplete.shellcode(["forelens"], shell=options["shell"]))
    if "config" in options:
        options = read_options(options.pop("config")) | options
    silence_libraries()
    from analyses.commands import Commands

    commands = Commands(bool(as_json), bool(every_table))
    try:
        getattr(commands, "import_" if verb == "import" else verb)(**options)
        commands.restore_pages()
    finally:
        commands.bars.close()


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        dispatch(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ForelensError, OSError) as error:
        line = "".join(char if char.isprintable() else " " for char in str(error))
        print(f"forelens: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("forelens: Stopped. Its work is kept; run it again to resume.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
