"""What a run holds. Whatever is read here is noted, for the key of the result that it goes into."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import pandas as pd

from analyses.run.cuts import choose_cuts
from analyses.run.manifest import Manifest, ModelRecord
from analyses.run.records import UNSTEERED, Rollout
from analyses.run.results import Recorder
from analyses.run.rounds import Rounds, rounds_for
from analyses.run.samples import Samples
from analyses.run.splits import SPLITS
from analyses.settings import Settings
from interp.behaviors.hints import twin_id
from interp.errors import ForelensError, unknown
from interp.prefixes import Prefix, prefix_rows
from interp.store.folder import DamagedFile, Folder
from interp.text.prompt import Prompt, common_system
from interp.trace import Trace

MANIFEST = "manifest.json"


class LostPrompts(ForelensError):
    pass


class Contents:
    def __init__(self, folder: Folder) -> None:
        self._folder, self.path, self.reads = folder, folder.path, Recorder()

    def _adopt(self, manifest: Manifest) -> None:
        self.manifest, self.imported = manifest, manifest.imported is not None
        # Whether it has a grader for new responses.
        self.can_draw = not manifest.imported or manifest.imported.agreement is not None
        self.samples = Samples(self._folder, manifest.behavior if self.can_draw else None)
        self.__dict__.pop("all_prompts", None)

    def _damaged(self) -> ForelensError:
        return ForelensError(f"{self.path / MANIFEST} is damaged. Restore it from a copy.")

    @property
    def settings(self) -> Settings:
        return self.reads.watching(self.manifest.settings)

    @property
    def meaning(self) -> str:
        self.reads.note(("meaning",))
        return self.manifest.behavior.meaning

    @property
    def grader(self) -> str:
        """The grader's digest, for results that depend on the grader and not only on its grades."""
        self.reads.note(("grader",))
        return self.manifest.in_a_key(self.manifest.behavior.identity)

    @property
    def model(self) -> ModelRecord:
        if not self.manifest.model:
            raise ForelensError("This run was imported without a model. Give --model.")
        return self.manifest.model

    @property
    def opening(self) -> str:
        """What a scaffold writes for the model before each response."""
        scaffold = self.manifest.behavior.scaffold
        return scaffold.opening if scaffold and self.settings.format == "scaffold" else ""

    @cached_property
    def all_prompts(self) -> dict[str, Prompt]:
        shard = self._folder.file("prompts", f"{self.manifest.prompts}.jsonl")
        try:
            found = {row["id"]: Prompt(**row) for row in self._folder.read_shard(shard)}
        except (DamagedFile, FileNotFoundError, TypeError, KeyError):
            raise LostPrompts(
                f"{shard} is damaged or missing. Name the run's behaviour again to restore it."
            ) from None
        if not all(found.keys() >= set(ids) for _, ids in self.manifest.splits):
            raise self._damaged()
        return found

    def prompts(self, split: str) -> list[Prompt]:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        ids = getattr(self.manifest.splits, split)[: getattr(self.settings, split)]
        return [self.all_prompts[id] for id in ids]

    @property
    def system(self) -> str | None:
        return common_system(self.prompts("train"))

    def twins(self, split: str) -> list[Prompt]:
        """The split's questions without their hints. They are sampled only as a control."""
        found = (self.all_prompts.get(twin_id(prompt)) for prompt in self.prompts(split))
        return list(filter(None, found))

    def stored(self, kind: str) -> list[Any]:
        """Every sample of a kind, in use or not: `traces`, `rollouts` or `steered`."""
        self.reads.note(("stored", kind))
        return self.samples.of(kind)

    @property
    def rounds(self) -> Rounds:
        settings = self.manifest.settings
        if not settings.positives or self.imported:
            return Rounds()
        found = {(trace.prompt, trace.response): trace for trace in self.samples.of("traces")}
        with self.reads.paused():  # the responses that they add are noted
            planned = {p.id: settings.responses_in(s) for s in SPLITS for p in self.prompts(s)}
        return rounds_for(settings.positives, settings.most_responses, planned, found)

    @property
    def last_round(self) -> set[tuple[str, int]]:
        """The responses that ended a search for positives, and so are in no rate."""
        if not (extra := self.rounds.extra):
            return set()
        last = {split: self.settings.responses_in(split) + extra - 1 for split in SPLITS}
        return {(prompt.id, last[split]) for split in SPLITS for prompt in self.prompts(split)}

    def responses_in(self, split: str) -> int:
        """How many responses each prompt of the split has."""
        return self.settings.responses_in(split) + self.rounds.extra

    def wanted_traces(self, split: str) -> list[Trace | None]:
        """The unsteered responses that the settings ask for, in order of prompt and response."""
        self.reads.note(("responses", split), ("parts", split))
        found = {(trace.prompt, trace.response): trace for trace in self.samples.of("traces")}
        with self.reads.paused():
            numbers = range(self.responses_in(split))
            return [found.get((prompt.id, n)) for prompt in self.prompts(split) for n in numbers]

    def stored_traces(self, *splits: str) -> list[Trace]:
        """The splits' responses, as far as they have been sampled."""
        return [trace for split in splits for trace in self.wanted_traces(split) if trace]

    def drawn(self) -> "Drawn":
        return Drawn(self)

    def cuts(self, split: str) -> dict[str, list[int]]:
        """The steps to resample: of every prompt's first response, then its second, and so on."""
        self.reads.note(("rollouts", split))
        settings = self.manifest.settings
        traces = sorted(self.stored_traces(split), key=lambda trace: trace.response)
        return choose_cuts(traces[: settings.resampled_in(split) * self.can_draw], settings)

    def rollouts(
        self, cuts: dict[str, list[int]] | None = None
    ) -> dict[Prefix, dict[int, Rollout]]:
        """By prefix and number: from these cuts, or else all. Those past the setting are unused."""
        if cuts is not None and not any(cuts.values()):
            return {}
        found: dict[Prefix, dict[int, Rollout]] = defaultdict(dict)
        count = self.settings.rollouts
        for one in self.stored("rollouts") if cuts is None else self.samples.of("rollouts"):
            if one.number < count and (cuts is None or one.step in cuts.get(one.trace, ())):
                found[one.trace, one.step][one.number] = one
        for key, steps in (cuts or {}).items():
            self.reads.note(*(("rollouts_from", key, step, count) for step in steps))
        return dict(found)

    def forced(self, split: str) -> dict[str, list[float | None] | None]:
        """By the trace's key, if the split's answers are forced."""
        self.reads.note(("forced", split))
        if not self.manifest.settings.forces(split):
            return {}
        found = self.samples.forced()
        return {trace.key: found.get(trace.key) for trace in self.stored_traces(split)}

    def stated(self, split: str) -> list[list[float | None] | None]:
        """For each trace, what a Python grader found stated."""
        self.reads.note(("stated", split))
        found = self.samples.stated()
        return [found.get(trace.key) for trace in self.stored_traces(split)]

    def rows(self, split: str) -> pd.DataFrame:
        """One row for each prefix, as `Activations.rows` describes, without labels."""
        cuts, nominal = self.cuts(split), self.settings.rollouts if self.imported else 0
        with self.reads.paused():  # the split's rollouts are noted as one input
            rollouts = self.rollouts(cuts)
        forced = {key: own for key, own in self.forced(split).items() if own}
        return prefix_rows(self.stored_traces(split), self.all_prompts, rollouts, forced, nominal)


class Drawn:
    """A snapshot of the steered responses. The unsteered arm reuses the study's own."""

    def __init__(self, run: Contents) -> None:
        own = (trace for trace in run.samples.of("traces") if not (trace.served or trace.published))
        self._run = run
        self._found = {(t.arm, t.prompt, t.response): t for t in run.samples.of("steered")}
        self._found |= {(UNSTEERED, trace.prompt, trace.response): trace for trace in own}

    def to(self, prompt: Prompt, arm: str, count: int) -> list[Trace | None]:
        return [self._found.get((arm, prompt.id, number)) for number in range(count)]

    def in_split(self, arm: str, split: str, count: int) -> list[Trace | None]:
        self._run.reads.note(("steered", arm, split, count))
        return [one for prompt in self._run.prompts(split) for one in self.to(prompt, arm, count)]
