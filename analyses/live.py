"""What `generate`, `score` and `serve` work from: a run folder, or a probe alone."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analyses.sentences import scoring
from analyses.sentences.scoring import Scored
from analyses.settings import Hardware, validated
from analyses.study import Study
from analyses.work.worker import engine_for
from interp.arguments import checked
from interp.behaviors import ForcedAnswer
from interp.behaviors.transcripts import Transcripts, read_transcripts
from interp.engine import Engine
from interp.engine.programs.forced import Question
from interp.engine.programs.sampling import Task
from interp.errors import ForelensError
from interp.given_text import chat_for
from interp.model import load_model, model_id
from interp.probing.probes import Probe
from interp.progress import Progress, default_progress
from interp.setup import Setup
from interp.text.calls import Tool
from interp.text.chat import Chat
from interp.text.prompt import Prompt, Scaffold
from interp.text.settling import settle_format
from steering import FPCG, ForcedAnswers, Sentence, model_of
from steering.live import Messages, as_prompt, live_task, sentences_of, setup_of
from steering.scorers import ProbeScorer, as_scorer


@dataclass(frozen=True)
class Source:
    """A loaded model, what reads it, and how the study that made the reader wrote responses."""

    reader: Probe | ForcedAnswers
    engine: Engine
    chat: Chat
    meaning: str
    system: str | None
    wording: Callable[[Prompt], tuple[Scaffold | None, ForcedAnswer | None]]
    opening: str = ""  # what a scaffold writes first
    candidates: int = 4  # few enough for a model of billions of weights on a CPU
    seed: int = 0
    study: Study | None = None

    def task(self, prompt: Prompt, seed: int, chat: Chat | None = None) -> Task:
        scorer = as_scorer(self.reader)
        return live_task(chat or self.chat, prompt, scorer, *self.wording(prompt), seed)

    def generate(
        self, prompt: str, policy: FPCG, seed: int | None, tools: Sequence[Tool] | None = None
    ) -> Iterator[Sentence]:
        asked = as_prompt(_text_or_messages(prompt), self.system, tools)
        task = self.task(asked, self.seed if seed is None else seed)
        return sentences_of(self.engine, task, policy, policy.scorer)


def live_source(
    path: str | Path, progress: Progress, options: dict[str, Any], calibrated: bool = False
) -> Source:
    if not Path(path).expanduser().is_file():
        return _of_study(Study(path, progress=progress, **options), calibrated)
    probe = Probe.load(Path(path).expanduser())
    if calibrated:
        raise ForelensError("--target calibrates the probe on its run, so give the run folder.")
    model, setup = _model_for(probe, progress, **options), setup_of(probe)
    ProbeScorer(probe).check(model_id(model))
    hardware = validated(Hardware, {k: own for k, own in options.items() if k != "model"})
    if not setup.format:  # as for a probe that was made from a tensor
        settled = settle_format(model, [Prompt("", "What is two plus two?", setup.system)])
        decoding = replace(setup.decoding, template_args=settled.template_args)
        setup = replace(setup, format=settled.format, decoding=decoding)
    return Source(
        reader=probe,
        engine=engine_for(model, hardware),
        chat=setup.chat(model),
        meaning=setup.meaning,
        system=setup.system,
        wording=lambda _: (setup.scaffold, setup.answer),
        opening=setup.scaffold_in_use.opening if setup.scaffold_in_use else "",
    )


def _of_study(study: Study, calibrated: bool) -> Source:
    reader, worker, run = study.reader(calibrated), study.work.local_worker, study.work.run
    return Source(
        reader=reader,
        engine=worker.engine,
        chat=worker.chat,
        meaning=study.meaning,
        system=run.system,
        wording=study.wording,
        opening=run.opening,
        candidates=max(study.settings.candidates),
        seed=study.settings.seed,
        study=study,
    )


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
