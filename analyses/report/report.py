"""All that a run has found, as one document. It needs the folder alone, and no model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from analyses.arms.comparison import rates_by_letter
from analyses.report.answer_shares import AnswerReader
from analyses.report.findings import find, percent
from analyses.report.hints import hint_rows
from analyses.report.verdict import verdict
from analyses.run.records import Rollout, Steered
from analyses.run.run import Run
from analyses.run.splits import SPLITS
from analyses.sentences.branching import branch_rows
from analyses.sentences.distribution import behavior_distribution
from analyses.sentences.early_exit import early_exit_rows
from analyses.sentences.importance import jumps_found, key_sentences, with_importance
from interp.probing.labels import label_rows
from interp.stats.scores import score_predictions
from interp.text.reasoning import reasoning_of
from interp.trace import Outcome, Trace, grade_counts

_LISTS = (
    "validation",
    "differences",
    "calibration",
    "baselines",
    "comparisons",
    "additions",
    "learning_curve",
    "precision",
    "geometry",
)
_STEERING_LISTS = ("steering", "steering_sweeps", "steering_spreads", "steering_leads", "audit")
_SENTENCE_LISTS = ("key_sentences", "jumps_found", "branches", "early_exit")
_VERBS = {"probes": "probe", "features": "features", "steering": "steer"}
_ON_REQUEST = {"monitor": "monitor", "costs": "steer --cost-on"}  # resuming does not renew these
_VERBS |= _ON_REQUEST
_TABLES = (
    *("answers", "hints", "probes", "monitor", "steering_costs"),
    *(*_LISTS, *_STEERING_LISTS, *_SENTENCE_LISTS),
)


def _reasoning(traces: list[Trace], format: str) -> dict[str, float | None] | None:
    """Its mean and median tokens, and the shares that are empty or closed by the budget."""
    if not (found := [own for trace in traces if (own := reasoning_of(trace, format))]):
        return None
    tokens = [own.tokens for own in found if own.tokens is not None]
    return {
        "length": fmean(tokens) if tokens else None,
        "median_length": median(tokens) if tokens else None,
        "empty": fmean(own.empty for own in found),
        "forced": fmean(own.forced for own in found),
    }


class ReportData:
    """Stages that have not run are empty lists."""

    def __init__(self, run: Run | str | Path) -> None:
        self.run = run if isinstance(run, Run) else Run(run)
        self.found = {stage: self.run.result(stage) for stage in _VERBS}
        self.found["monitor"] = self.run.current("monitor")  # an alarm holds only for its own probe
        self.results = {stage: one.values if one else {} for stage, one in self.found.items()}

    @cached_property
    def traces(self) -> dict[str, list[Trace]]:
        return {split: self.run.stored_traces(split) for split in SPLITS}

    @property
    def planned_responses(self) -> int:
        return sum(len(self.run.prompts(split)) * self.run.responses_in(split) for split in SPLITS)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Every prefix of every split, with the best probe's or the file's prediction."""
        ours, frames = self.results["probes"].get("predictions", {}), []
        for split, traces in self.traces.items():
            known = [ours.get(t.key) or (t.published or {}).get("predicted") for t in traces]
            predicted = [
                p
                for t, own in zip(traces, known, strict=True)
                for p in own or [np.nan] * len(t.parts)
            ]
            frames.append(
                self.run.rows(split).assign(split=split, predicted=np.array(predicted, float))
            )
        return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)

    @cached_property
    def sentences(self) -> pd.DataFrame:
        """`rows`, with each one's measured probability and how much its sentence changed it."""
        return with_importance(self.rows)

    @cached_property
    def data(self) -> dict[str, Any]:
        """What `report --json` prints."""
        run, probes, steering = self.run, self.results["probes"], self.results["steering"]
        features = self.results["features"].get("features", [])
        traces = [trace for own in self.traces.values() for trace in own]
        steered = run.stored("steered")
        branches = branch_rows(steered, {trace.key for trace in traces})
        rollouts = self._rollouts()
        format = run.settings.format or "none"
        marked = run.settings.format not in ("none", "scaffold")
        last_round = run.last_round
        sparse = [row for one in features for row in one["rows"]]
        data = {
            "model": run.settings.model,
            "behavior": run.manifest.behavior.name,
            "meaning": run.meaning,
            "format": run.settings.format,
            "counts": {
                "responses": grade_counts(traces),
                "rollouts": grade_counts(rollouts),
            },
            "tokens": self._tokens(rollouts, steered, {row["arm"] for row in branches}),
            "distribution": behavior_distribution(self.rows, last_round) if traces else None,
            "reasoning": _reasoning(traces, format),
            "by_letter": rates_by_letter(
                [t for t in traces if (t.prompt, t.response) not in last_round], run.all_prompts
            ),
            "answers": AnswerReader(run).by_prompt(traces),
            "hints": hint_rows(run),
            "probes": [*probes.get("probes", []), *sparse, *self._imported_rows(traces)],
            "best_layer": probes.get("best_layer", {}),
            **{name: probes.get(name, []) for name in _LISTS},
            **{name: probes.get(name) for name in ("evidence", "fitted")},
            "features": [
                {name: v for name, v in one.items() if name != "rows"} for one in features
            ],
            **{name: steering.get(name, []) for name in _STEERING_LISTS},
            "steering_costs": self._costs(),
            "key_sentences": key_sentences(self.sentences, format) if traces else [],
            "jumps_found": jumps_found(self.sentences) if traces else [],
            "branches": branches,
            "early_exit": early_exit_rows(self.rows, self.traces) if marked else [],
            "monitor": self.results["monitor"].get("monitor", []),
            "alarm": self.results["monitor"].get("alarm"),
            "notes": [
                *self._notes(),
                *probes.get("notes", []),
                *steering.get("notes", []),
                *(n for one in features for n in one["notes"]),
            ],
            "settings": run.settings.model_dump(mode="json"),
            "libraries": run.manifest.libraries,
        }
        return data | {"verdict": verdict(data)}

    def _costs(self) -> list[dict[str, Any]]:
        """The stored costs of the arms that are still in the comparison."""
        arms = self.results["steering"].get("steering", [])
        return [
            row | {"direction": arm["direction"], "setting": arm["setting"]}
            for row in self.results["costs"].get("costs", [])
            if (arm := find(arms, arm=row["arm"], method=row["method"]))
        ]

    def _imported_rows(self, traces: list[Trace]) -> list[dict[str, Any]]:
        stored = [(trace.published or {}).get("predicted") for trace in traces]
        if not any(stored):
            return []
        has_one = np.repeat([own is not None for own in stored], [len(t.parts) for t in traces])
        rows = label_rows(self.rows[has_one].reset_index(drop=True), "resampled")
        scores = score_predictions(rows, [p for own in stored if own for p in own])
        unknown = dict.fromkeys(("architecture", "layer", "hook", "pool"))
        return [{"kind": "imported", **unknown, **row} for row in scores]

    def _notes(self) -> list[str]:
        run, notes = self.run, []
        if run.manifest.imported and not run.manifest.imported.exact:
            notes.append(
                "The imported file has lost its line breaks, so activations read from its text "
                "are approximate."
            )
        if run.manifest.imported and run.manifest.imported.picked:
            bare = self.rows[(self.rows["step"] == 0) & (self.rows["count"] > 0)]
            rate = (bare["total"] / bare["count"]).groupby(bare["prompt"]).mean().mean()
            notes.append(
                "These responses were picked for their grades, so their rate is not the model's. "
                f"In rollouts from the bare prompts, that is {percent(rate)}%."
            )
        skipped = run.manifest.imported.skipped if run.manifest.imported else {}
        notes += [f"{count:,} responses were skipped: {cause}." for cause, count in skipped.items()]
        if redacted := run.manifest.imported and run.manifest.imported.redacted:
            notes.append(
                f"The reasoning of {redacted:,} responses is redacted, so they hold only answers, "
                "and activations read from them are not those of the model that wrote them."
            )
        if run.imported and not run.manifest.splits.train and len(run.all_prompts) > 2:
            notes.append(
                "The prompts are worded so alike that they cannot be split. If what differs "
                "between them is what you study, import them again with --split-alike."
            )
        agreed, compared = (run.manifest.imported and run.manifest.imported.agreement) or (0, 0)
        if agreed < compared:
            notes.append(
                f"The grader agreed with {agreed:,} of {compared:,} labels when it was given. The "
                "labels stand, and it grades every other response."
            )
        if rows := run.manifest.behavior.skipped_rows:
            notes.append(f"Rows of the prompt file that were skipped as unusable: {rows:,}.")
        held, wanted = sum(map(len, self.traces.values())), self.planned_responses
        if held < wanted and not run.imported:
            notes.append(f"Only {held:,} of {wanted:,} responses have been sampled so far.")
        elif (ones := int(self.rows.query("step == 0")["grade"].sum())) < (
            run.settings.positives or 0
        ):
            notes.append(
                f"Only {ones:,} of the {run.settings.positives:,} positives were found, with "
                f"--most-responses {run.settings.most_responses}."
            )
        for stage, result in self.found.items():
            again = (
                f"Run `forelens {_VERBS[stage]}` again"
                if stage in _ON_REQUEST
                else "Resume the run"
            )
            if result and (names := result.changed_settings):
                notes.append(
                    f"The {stage} results were found before {' and '.join(names)} changed, and "
                    f"their rows name the layers that they used. {again} to choose anew."
                )
            elif result and result.by_earlier_rule:
                notes.append(
                    f"An earlier rule made the {stage} results. They keep their figures until "
                    f"`forelens {_VERBS[stage]}` renews them."
                )
            elif not result and run.has_results(stage):
                notes.append(
                    f"The {stage} results are left out, as the samples, grades or settings have "
                    f"changed. {again}."
                )
        return notes

    def _rollouts(self) -> list[Rollout]:
        """Those in use; or all, if an earlier format did not say which its audit used."""
        run, steering = self.run, self.results["steering"]
        if steering and "audited" not in steering:
            return run.stored("rollouts")
        each = (*map(run.cuts, SPLITS), steering.get("audited", {}))
        found = {prefix: own for cuts in each for prefix, own in run.rollouts(cuts).items()}
        return [one for own in found.values() for one in own.values()]

    def _tokens(
        self, rollouts: list[Rollout], steered: list[Steered], branches: set[str]
    ) -> dict[str, int]:
        """Tokens sampled for the samples in use. While steering is unfinished, all of its count."""
        run, of_arms = self.run, self.results["steering"].get("steered_tokens")
        each = {split: run.responses_in(split) for split in SPLITS}
        counts = {p.id: each[s] for s in SPLITS for p in run.prompts(s) + run.twins(s)}
        in_use: dict[str, Sequence[Outcome]] = {
            "traces": [t for t in run.stored("traces") if t.response < counts.get(t.prompt, 0)],
            "rollouts": rollouts,
            "steered": [one for one in steered if not of_arms or one.arm in branches],
        }
        tokens = {kind: sum(one.tokens_spent for one in own) for kind, own in in_use.items()}
        return tokens | {"steered": tokens["steered"] + (of_arms or 0)}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Each result that the run has, and `sentences`: every prefix with its probabilities."""
        listed = {name: self.data[name] for name in _TABLES}
        listed["features"] = [
            row | {"sentences": " | ".join(one["text"].strip() for one in row["sentences"])}
            for layer in self.data["features"]
            for row in layer["features"]
        ]
        listed["same_place"] = [
            {"layer": layer["layer"], **row}
            for layer in self.data["features"]
            for row in layer.get("same_place", [])
        ]
        listed["prompts"] = [
            row | {"text": self.run.all_prompts[row["prompt"]].transcript}
            for row in (self.data["distribution"] or {}).get("per_prompt", [])
        ]
        traces = (trace for own in self.traces.values() for trace in own)
        listed["answer_shares"] = AnswerReader(self.run).by_step(traces, self.rows["count"])
        frames = {name: pd.json_normalize(rows) for name, rows in listed.items() if rows}
        return frames | ({"sentences": self.sentences} if len(self.rows) else {})
