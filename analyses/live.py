"""What `generate` and `score` work from: a run folder, or a probe alone."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from analyses.sentences import scoring
from analyses.sentences.scoring import Scored
from analyses.settings import Hardware, validated
from analyses.study import Study
from interp.arguments import checked
from interp.behaviors.transcripts import Transcripts, read_transcripts
from interp.engine import Engine
from interp.engine.programs.forced import Question
from interp.errors import ForelensError
from interp.given_text import chat_for
from interp.model import load_model, model_id
from interp.probing.probes import Probe
from interp.progress import Progress, default_progress
from interp.setup import Setup
from interp.text.prompt import Prompt
from steering import FPCG, ForcedAnswers, Sentence, generate, model_of
from steering.live import Messages, setup_of
from steering.scorers import ProbeScorer

_CANDIDATES = 4  # few enough for a model of billions of weights on a CPU


@dataclass(frozen=True)
class Source:
    reader: Probe | ForcedAnswers
    meaning: str
    opening: str  # what a scaffold writes first
    candidates: int
    write: Callable[..., Iterator[Sentence]]

    def generate(self, prompt: str, policy: FPCG, seed: int | None) -> Iterator[Sentence]:
        return self.write(
            _text_or_messages(prompt), policy, **{} if seed is None else {"seed": seed}
        )


def live_source(path: str, calibrated: bool, progress: Progress, options: dict[str, Any]) -> Source:
    if not Path(path).expanduser().is_file():
        study = Study(path, progress=progress, **options)
        about = study.meaning, study.work.run.opening, max(study.settings.candidates)
        return Source(study.reader(calibrated), *about, study.generate)
    probe = Probe.load(Path(path).expanduser())
    if calibrated:
        raise ForelensError("--target calibrates the probe on its run, so give the run folder.")
    model, setup = _model_for(probe, progress, **options), setup_of(probe)
    opening = setup.scaffold_in_use.opening if setup.scaffold_in_use else ""
    return Source(probe, setup.meaning, opening, _CANDIDATES, partial(generate, model))


@checked
def score(
    probe: Probe | str | Path,
    transcripts: Transcripts,
    model: Any = None,
    *,
    prompt_template: str | None = None,
    progress: Progress | None = None,
    **hardware: Any,
) -> list[Scored]:
    """The readings of a probe, or of its file, along transcripts. By default it loads its model."""
    probe = probe if isinstance(probe, Probe) else Probe.load(Path(probe).expanduser())
    setup, progress = probe.setup or Setup(model=""), progress or default_progress()
    read = read_transcripts(transcripts, setup.system, prompt_template)
    model = _model_for(probe, progress, model, **hardware)
    ProbeScorer(probe).check(model_id(model))
    chat = setup.chat(model) if setup.format else chat_for(model, read)

    def question(prompt: Prompt) -> Question | None:
        return Question.of(chat, chat.follow(chat.prompt_ids(prompt), chat.context), setup.answer)

    known = {"scaffold": setup.scaffold, "question": question, "progress": progress}
    return scoring.score(read, probe, Engine(model), chat, **known)  # type: ignore[arg-type]


def _model_for(probe: Probe, progress: Progress, model: Any = None, **hardware: Any) -> Any:
    how = validated(Hardware, hardware).model_dump(
        include={"device", "device_map", "trust_remote_code"}
    )
    if model is None or isinstance(model, str | Path):
        progress.stage(f"Loading {Path(model or setup_of(probe).model).name}")
    return model_of(probe, **how) if model is None else load_model(model, **how)


def _text_or_messages(prompt: str) -> str | Messages:
    with suppress(json.JSONDecodeError, RecursionError):
        found = json.loads(prompt)
        if isinstance(found, list) and found and all(isinstance(one, dict) for one in found):
            return found
    return prompt
