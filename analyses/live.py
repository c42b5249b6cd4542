"""What `generate` writes from: a run folder, or a probe's file alone."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from analyses.settings import Hardware, validated
from analyses.study import Study
from analyses.work.progress import Progress
from interp.errors import ForelensError
from interp.model import load_model
from interp.probing.probes import Probe
from steering import FPCG, ForcedAnswers, Sentence, generate, model_of
from steering.live import Messages, setup_of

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
    probe, name = Probe.load(Path(path).expanduser()), options.pop("model", None)
    setup, hardware = setup_of(probe), validated(Hardware, options)
    if calibrated:
        raise ForelensError("--target calibrates the probe on its run, so give the run folder.")
    progress.stage(f"Loading {Path(name or setup.model).name}")
    how = hardware.model_dump(include={"device", "device_map", "trust_remote_code"})
    model = load_model(name, **how) if name else model_of(probe, **how)
    opening = setup.scaffold.opening if setup.scaffold and setup.format == "scaffold" else ""
    return Source(probe, setup.meaning, opening, _CANDIDATES, partial(generate, model))


def _text_or_messages(prompt: str) -> str | Messages:
    with suppress(json.JSONDecodeError, RecursionError):
        found = json.loads(prompt)
        if isinstance(found, list) and found and all(isinstance(one, dict) for one in found):
            return found
    return prompt
