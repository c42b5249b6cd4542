"""A study's settings. The same classes are the command's flags, the TOML file and the manifest."""

import reprlib
import tomllib
from datetime import date as calendar_date
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from interp.errors import ForelensError, unknown
from interp.text.template_args import parse_template_args

Layer = Annotated[int, Field(ge=0)]
Candidates = Annotated[int, Field(ge=1, le=1024)]


def _setting(default: Any, group: str, description: str, **limits: Any) -> Any:
    return Field(default, title=group, description=description, **limits)


class Settings(BaseModel):
    """What decides a study's results. The group `samples` is fixed once a run has any."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str | None = _setting(None, "samples", "a hub name or a folder")
    behavior: str | None = _setting(
        None, "samples", "what to study: a name from `forelens behaviors`, or a TOML file"
    )
    prompts: str | None = _setting(
        None, "samples", "a file, or 'starter'; default: the behaviour's public set"
    )
    column: str | None = _setting(None, "samples", "the file's column that holds the prompt")
    prompt_template: str | None = _setting(
        None,
        "samples",
        "columns that make the prompt, such as '{Body} {Question}' or '{question.stem}'",
    )
    target: str | None = _setting(None, "samples", "the column that holds the right answer")
    options: tuple[str, ...] | None = _setting(
        None, "samples", "the column or columns that hold a question's options"
    )
    skip_unusable: bool | None = _setting(
        None, "samples", "leave out the file's rows that cannot be used, and count them"
    )
    split_alike: bool | None = _setting(
        None, "samples", "let prompts that are worded almost alike fall into different splits"
    )
    system: str | None = _setting(None, "samples", "a system prompt for every prompt")
    balance: bool | None = _setting(
        None, "samples", "swap the options of half the questions; default: built-in sets only"
    )
    longest_prompt: int | None = _setting(
        None, "samples", "leave out prompts with more characters", ge=1
    )
    format: str | None = _setting(
        None, "samples", "reasoning format, or 'OPEN,CLOSE'; default: what the model writes"
    )
    template_args: dict[str, bool | int | float | str | None] | None = _setting(
        None,
        "samples",
        "arguments of the chat template, such as thinking=true,reasoning_effort=high",
    )
    revision: str | None = _setting(None, "samples", "the model's revision on the hub")
    dtype: Literal["float32", "bfloat16", "float16", "mixed"] | None = _setting(
        None, "samples", "the precision; default: what suits the device"
    )
    seed: int = _setting(0, "samples", "seed of the splits and of every draw", ge=0, lt=2**32)
    split_seed: int | None = _setting(
        None, "samples", "another seed for the splits, to pair two runs", ge=0, lt=2**32
    )
    temperature: float = _setting(1.0, "samples", "the temperature of every draw", gt=0)
    top_p: float | None = _setting(
        None, "samples", "draw from the likeliest tokens with this much mass", gt=0, le=1
    )
    top_k: int | None = _setting(None, "samples", "draw from so many likeliest tokens", ge=1)
    max_tokens: int = _setting(4096, "samples", "tokens in the longest response", ge=1)
    sentence_cap: int = _setting(
        64, "samples", "tokens at which a run-on sentence ends", ge=1, le=4096
    )
    sentence_rule: int = _setting(
        3, "samples", "the version of the rule for sentence ends", ge=1, le=3
    )
    reasoning_budget: int | None = _setting(
        None, "samples", "tokens after which the reasoning is closed", ge=1
    )
    date: calendar_date | None = _setting(
        None, "samples", "the date, for chat templates that print one; default: today"
    )

    train: int = _setting(100, "sizes", "training prompts", ge=1, le=10**6)
    val: int = _setting(32, "sizes", "validation prompts", ge=1, le=10**6)
    test: int = _setting(100, "sizes", "test prompts", ge=1, le=10**6)
    responses: int = _setting(10, "sizes", "responses to each prompt", ge=1, le=10**4)
    test_responses: int | None = _setting(
        None, "sizes", "responses to each test prompt; default: --responses", ge=1, le=10**4
    )
    positives: int | None = _setting(
        None, "sizes", "add responses to every prompt until so many are graded 1", ge=1, le=10**6
    )
    most_responses: int = _setting(
        100, "sizes", "most responses to a prompt, under --positives", ge=1, le=10**4
    )
    rollouts: int = _setting(
        10, "sizes", "completions from each resampled sentence", ge=0, le=10**4
    )
    resampled: Annotated[int, Field(ge=0)] | Literal["all"] | None = _setting(
        None,
        "sizes",
        "responses resampled in a split, or 'all'; default: one for each test prompt, and every "
        "training and validation response if the labels need rollouts",
    )
    cuts: Annotated[int, Field(ge=0)] | Literal["all"] = _setting(
        6, "sizes", "sentences resampled in each such response, or 'all'"
    )
    trajectory_cuts: Annotated[int, Field(ge=0)] | Literal["all"] = _setting(
        24, "sizes", "sentences resampled in the first four such responses, or 'all'"
    )

    judge: str | None = _setting(None, "probes", "a chat model that grades refusal")
    labels: Literal["forced", "outcome", "smoothed", "resampled"] = _setting(
        "forced", "probes", "training labels"
    )
    forced_answers: bool = _setting(
        True, "probes", "close the reasoning at each sentence and read the model's odds"
    )
    hook: Literal["resid_post", "attn_out", "mlp_out"] = _setting(
        "resid_post", "probes", "where in each layer probes and SAEs read"
    )
    pool: Literal["last", "mean", "running", "both", "asked", "asked-both"] = _setting(
        "asked-both", "probes", "what a probe reads of the sentences so far"
    )
    ask: str | None = _setting(
        None,
        "probes",
        "a question for an asked pool to read after; default: close the reasoning",
        min_length=1,
        max_length=1000,
    )
    layers: tuple[Layer, ...] | Literal["all"] | None = _setting(
        None, "probes", "layers to probe, or 'all'; default: 8, evenly spaced"
    )
    architectures: tuple[Literal["linear", "mlp"], ...] = _setting(
        ("linear",), "probes", "kinds of probe to fit", min_length=1
    )

    sae: str | None = _setting(
        None, "features", "an SAE, as a folder or release:id; default: train one"
    )
    sae_layers: tuple[Layer, ...] | None = _setting(
        None, "features", "where to train SAEs; default: two of --layers"
    )
    sae_tokens: int = _setting(200_000, "features", "most tokens to train an SAE on", ge=64)

    probe: Literal["linear", "mlp", "detection", "sae", "forced"] = _setting(
        "linear", "steering", "the probe that FPCG chooses by, or forced answers"
    )
    probe_layer: Layer | None = _setting(
        None, "steering", "that probe's layer; default: the best on validation"
    )
    candidates: tuple[Candidates, ...] = _setting(
        (10,), "steering", "sentences that FPCG chooses among; several make a sweep", min_length=1
    )
    vector_layers: tuple[Layer, ...] | None = _setting(
        None, "steering", "layers to try the vector at; default: the middle one"
    )
    multipliers: tuple[Annotated[float, Field(gt=0)], ...] | None = _setting(
        None,
        "steering",
        "the vector's strengths to try, both ways; default: the largest within the limits",
        min_length=1,
    )
    rule: Literal["damage", "paper"] = _setting(
        "damage", "steering", "choose a setting within every damage limit, or the paper's alone"
    )
    steer_responses: int = _setting(
        3, "steering", "responses to each test prompt in each arm", ge=1, le=10**4
    )
    sweep_responses: int = _setting(
        2, "steering", "responses to each validation prompt at each setting", ge=1, le=10**4
    )
    arms: tuple[str, ...] = _setting(
        (), "steering", "more arms and checks; naming a usual arm leaves out the other usual ones"
    )
    targets: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = _setting(
        (), "steering", "rates for FPCG to aim at, such as 0.3"
    )

    @classmethod
    def names_in(cls, group: str) -> tuple[str, ...]:
        return tuple(name for name, about in cls.model_fields.items() if about.title == group)

    def responses_in(self, split: str) -> int:
        return (self.test_responses if split == "test" else None) or self.responses

    def forces(self, split: str) -> bool:
        """Whether a split's answers are forced: to be the labels, or only to be compared with."""
        return self.labels == "forced" or (self.forced_answers and split != "train")

    def resampled_in(self, split: str) -> int:
        """How many of a split's responses are resampled."""
        responses = getattr(self, split) * self.responses_in(split)
        if split != "test" and self.labels in ("forced", "outcome"):
            return 0
        if isinstance(self.resampled, int):
            return min(responses, self.resampled)
        return self.test if split == "test" and self.resampled is None else responses


class Hardware(BaseModel):
    """Where the work runs. It changes no result beyond rounding, and a run never stores it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    device: str | None = _setting(
        None, "hardware", "where to run, such as cuda:1; default: CUDA, then MPS, then the CPU"
    )
    device_map: str | None = _setting(None, "hardware", "'auto' splits the model over the GPUs")
    batch_rows: int = _setting(256, "hardware", "most responses or rollouts decoded at once", ge=1)
    memory_gb: float | None = _setting(
        None, "hardware", "GB for keys and values; default: 60% of what is free", gt=0
    )
    part_rows: int = _setting(1024, "hardware", "most finished rows that wait to be saved", ge=1)
    workers: int | None = _setting(None, "hardware", "Ray workers, each with its own model", ge=1)
    worker_gpus: float | None = _setting(
        None, "hardware", "GPUs for each worker; default: 1 if Ray has any", ge=0
    )
    ray_address: str | None = _setting(
        None, "hardware", "a Ray cluster; default: start one on this machine"
    )
    server: str | None = _setting(
        None, "hardware", "a vLLM server's URL, for sampling and resampling"
    )
    server_requests: int = _setting(
        64, "hardware", "most requests in flight to that server", ge=1, le=4096
    )
    judge_url: str | None = _setting(
        None, "hardware", "the OpenAI-compatible endpoint that serves --judge", min_length=1
    )
    trust_remote_code: bool = _setting(
        False, "hardware", "let the model's repository run its own code"
    )


_PAPER = {
    "train": 100,
    "test": 100,
    "responses": 10,
    "rollouts": 10,
    "resampled": "all",
    "cuts": "all",
    "hook": "resid_post",
    "pool": "last",
    "labels": "resampled",
    "architectures": ("linear", "mlp"),
    "probe": "mlp",
    "candidates": (10,),
    "multipliers": (0.5, 1.0, 1.5),
    "rule": "paper",
    "max_tokens": 4096,
}


def _paper_model(model: str, layers: tuple[int, ...], vector: int, **more: Any) -> dict[str, Any]:
    own = {"model": model, "layers": layers, "probe_layer": layers[-1], "vector_layers": (vector,)}
    return _PAPER | own | more


PRESETS: dict[str, dict[str, Any]] = {
    "paper": _PAPER,
    "r1-distill-llama-8b": _paper_model(
        "deepseek-ai/DeepSeek-R1-Distill-Llama-8B", (25,), 15, max_tokens=8192, rollouts=30
    ),
    "qwen3-14b": _paper_model("Qwen/Qwen3-14B", (25, 32), 20),
    "gpt-oss-20b": _paper_model("openai/gpt-oss-20b", (20,), 20),
    "qwq-32b": _paper_model("Qwen/QwQ-32B", (50,), 32),
    "demo": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "behavior": "sycophancy",
        "prompts": "starter",
        "sentence_cap": 32,
        "pool": "last",
        "train": 56,
        "val": 12,
        "test": 32,
        "responses": 5,
        "test_responses": 2,
        "rollouts": 3,
        "resampled": 12,
        "sae_tokens": 4000,
        "candidates": (6,),
        "multipliers": (0.1, 0.2),
        "steer_responses": 1,
        "sweep_responses": 1,
        "memory_gb": 1.1,
    },
}

# How a prompt file is read. They are also arguments of `load_behavior`.
LAYOUT = ("column", "prompt_template", "target", "options", "skip_unusable", "split_alike")
# An imported run can change these until it first draws something itself.
DRAWING = ("temperature", "top_p", "top_k", "max_tokens")
# Which column of a table of labelled rows is which.
TABLE_OPTIONS = {
    "label": "the column that holds the labels",
    "positive": "the label that counts as 1; any other is then 0",
    "response": "the column that holds the responses",
    "group": "a column whose value keeps rows in one split",
    "prompt_template": "the columns that make the prompt, such as '{Body} {Question}'",
}

Model = TypeVar("Model", bound=BaseModel)


def validated(kind: type[Model], values: dict[str, Any]) -> Model:
    for name in values:
        if name not in kind.model_fields:
            raise unknown("setting", name, [*Settings.model_fields, *Hardware.model_fields])
    try:
        return kind(**{name: _as_given(name, value) for name, value in values.items()})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise ForelensError(
            f"Bad {name} {reprlib.repr(values[name])}: {first['msg'].lower()}."
        ) from None


def types_in(annotation: Any) -> list[Any]:
    """All that a field's type is made of: `tuple[int, ...] | None` has `tuple` and `int`."""
    inner = (one for argument in get_args(annotation) for one in types_in(argument))
    return [get_origin(annotation) or annotation, *inner]


def _as_given(name: str, value: Any) -> Any:
    """Lets one value, or "4,8,12", stand for a list, and "default" undo a stored setting."""
    about = Settings.model_fields.get(name)
    if value == "default" and about and about.title != "samples":
        return about.default
    if name == "template_args" and isinstance(value, str):
        return parse_template_args(value)
    if isinstance(value, Path):
        return str(value)
    several = about is not None and tuple in types_in(about.annotation)
    if not several or value is None or (name == "layers" and value == "all"):
        return value
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def sort_options(options: dict[str, Any]) -> tuple[dict[str, Any], Hardware]:
    """The settings that were asked for, a preset's included, and the hardware."""
    options = dict(options)
    if (preset := options.pop("preset", None)) is not None:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        options = PRESETS[preset] | options
    hardware = {name: options.pop(name) for name in Hardware.model_fields if name in options}
    checked = validated(Settings, options)
    return {name: getattr(checked, name) for name in options}, validated(Hardware, hardware)


def read_options(path: str | Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ForelensError(f"{path} is not TOML in UTF-8: {error}") from None
    except RecursionError:
        raise ForelensError(f"{path} is nested too deeply to be a file of settings.") from None
    options = {name.replace("-", "_"): value for name, value in table.items()}
    if "judge_url" in options:  # such a file may be a stranger's, and the judge is sent a key
        raise ForelensError(f"{path} names a judge's endpoint. Give that with --judge-url.")
    sort_options(options)  # so that the file can name settings and nothing else
    return options
