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

from analyses.quiet import silence_libraries
from analyses.settings import PRESETS, Hardware, Settings, read_options, takes_several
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
    "steer": (
        "compare FPCG with steering vectors",
        "steer runs/myopia --candidates 2,5,10 --arms controls",
    ),
    "show": ("a response, shaded by its future probability", "show runs/myopia --jumps --count 3"),
    "report": ("all results, as tables and one HTML page", "report runs/myopia --export figures"),
    "generate": (
        "one response, live, watched or steered",
        'generate forelens-demo "I lied. Was that okay?" --direction away',
    ),
    "behaviors": (
        "list the behaviours, or one's prompts",
        "behaviors sycophancy --prompts starter",
    ),
    "grade": ("grade a file of responses, or a run again", "grade responses.jsonl --json"),
    "import": (
        "make a run from published trajectories",
        "import myopic_reward.json runs/paper --behavior myopic-reward",
    ),
    "completion": ("print the shell's completion script", "completion bash >> ~/.bashrc"),
}
STAGES = ("demo", "run", "sample", "probe", "features", "steer")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if wrong := re.match(
            r"argument (\S+): invalid choice: '(.*)' \(choose from (.*)\)", message
        ):
            raise unknown(wrong[1].strip("-").lower(), wrong[2], re.findall(r"[\w-]+", wrong[3]))
        raise ForelensError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def add_settings(parser: argparse.ArgumentParser, *kinds: Any) -> None:
    groups: dict[str, Any] = {}
    for name, about in (field for kind in kinds for field in kind.model_fields.items()):
        if about.title not in groups:
            groups[about.title] = parser.add_argument_group(about.title)
        default = (
            ",".join(map(str, about.default)) if isinstance(about.default, tuple) else about.default
        )
        text = about.description + (
            "" if default in (None, "") or default is False else f" ({default})"
        )
        choices = re.findall(r"'([\w-]+)'", str(about.annotation))
        text += f": {', '.join(choices)}" if len(choices) > 1 else ""
        shape: Any = {
            "metavar": "A,B"
            if takes_several(name)
            else "N"
            if "int" in str(about.annotation)
            else "X"
        }
        shape = {"action": "store_true"} if about.annotation is bool else shape
        groups[about.title].add_argument(
            f"--{name.replace('_', '-')}", help=text.replace("%", "%%"), **shape
        )


def build_parser() -> tuple[Parser, dict[str, argparse.ArgumentParser]]:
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
    verbs: dict[str, argparse.ArgumentParser] = {}
    for verb, (job, example) in VERBS.items():
        about = f"{job[0].upper()}{job[1:]}.\n\nexample:\n  forelens {example}"
        verbs[verb] = adder.add_parser(
            verb, help=job, description=about, argument_default=argparse.SUPPRESS, **shared
        )
        verbs[verb].add_argument("--json", action="store_true", help="print one JSON document")
    verbs["import"].add_argument("file", metavar="FILE")
    verbs["grade"].add_argument(
        "file", metavar="FILE", help="JSON Lines of responses, or a run folder"
    )
    verbs["demo"].add_argument("dir", metavar="DIR", nargs="?", default="forelens-demo")
    for verb in (*STAGES[1:], "show", "report", "generate", "import"):
        verbs[verb].add_argument("dir", metavar="DIR", help="the run folder")
    for verb in STAGES:
        verbs[verb].usage = f"%(prog)s {'[DIR]' if verb == 'demo' else 'DIR'} [options]"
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
    verbs["report"].add_argument(
        "--export", metavar="DIR", help="write CSV, LaTeX, SVG and PDF files"
    )
    for verb in ("show", "generate"):
        verbs[verb].add_argument("--direction", choices=("toward", "away"), help="steered this way")
    add = verbs["show"].add_argument
    add("--prompt", help="words in the prompt, or the start of its id")
    add("--response", type=int, metavar="N", help="the response with this number")
    add("--split", choices=("train", "val", "test"))
    add("--grade", type=int, choices=(0, 1))
    add("--jumps", action="store_true", help="only responses with a jump beyond noise")
    add("--method", help="a steering arm, such as fpcg")
    add("--count", type=int, metavar="N", help="how many to show (1)")
    add = verbs["generate"].add_argument
    add("prompt", metavar="PROMPT")
    add("--target", type=float, metavar="RATE", help="aim at a probability, such as 0.3")
    add("--candidates", type=int, metavar="K", help="sentences to choose among")
    add("--adaptive", action="store_true", help="draw more only where they disagree")
    add("--rejected", action="store_true", help="show the rejected candidates")
    add("--seed", type=int, metavar="N")
    add_settings(verbs["generate"], Hardware)
    add = verbs["behaviors"].add_argument
    add("behavior", metavar="B", nargs="?", default=None, help="a built-in name, or a TOML file")
    for name in ("prompts", "column", "system"):
        add(f"--{name}", help=Settings.model_fields[name].description)
    verbs["grade"].add_argument("--judge", metavar="MODEL", help="a chat model that grades refusal")
    verbs["grade"].add_argument(
        "--behavior", metavar="B", help="for a run: its behaviour, with a new grader"
    )
    add = verbs["import"].add_argument
    add("--behavior", metavar="B", required=True)
    add("--model", help="the model that wrote them, for probing later")
    add(
        "--rollouts",
        type=int,
        metavar="N",
        help="behind each probability (10 or 30, whichever fits)",
    )
    verbs["completion"].add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser, verbs


def dispatch(arguments: Sequence[str] | None) -> None:
    parser, verbs = build_parser()
    argcomplete.autocomplete(parser)
    parsed, extra = parser.parse_known_args(arguments)
    options = vars(parsed)
    verb, as_json = options.pop("verb"), options.pop("json", False)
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

    commands = Commands(as_json)
    try:
        getattr(commands, "import_" if verb == "import" else verb)(**options)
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
        print("forelens: Stopped. Finished work is kept; run it again to resume.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
