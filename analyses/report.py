"""All that a run has found, as one document. It needs the folder alone, and no model."""

from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analyses.comparison import rates_by_letter
from analyses.distribution import behavior_distribution
from analyses.run import SAMPLE_FOLDERS, STAGE_SETTINGS, Run
from analyses.splits import SPLITS
from interp.atomic import write_atomically
from interp.labels import label_rows
from interp.scores import score_predictions
from interp.trace import Trace, grade_counts

_LISTS = ("validation", "differences", "calibration", "baselines", "geometry")
_STEERING_LISTS = ("steering", "steering_sweeps", "audit")
_TABLES = ("probes", *_LISTS, *_STEERING_LISTS)


class Report:
    """`data` is what `report --json` prints. Stages that have not run are empty lists."""

    def __init__(self, run: Run | str | Path) -> None:
        self.run = run if isinstance(run, Run) else Run(run)
        self.results = {stage: self.run.result(stage) or {} for stage in STAGE_SETTINGS}

    @cached_property
    def traces(self) -> dict[str, list[Trace]]:
        return {split: self.run.stored_traces(split) for split in SPLITS}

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
    def data(self) -> dict[str, Any]:
        run, probes, steering = self.run, self.results["probes"], self.results["steering"]
        features = self.results["features"].get("features", [])
        traces = [trace for own in self.traces.values() for trace in own]
        stored = {kind: list(run.stored(kind)) for kind in SAMPLE_FOLDERS}
        sparse = [row for one in features for row in one["rows"]]
        return {
            "model": run.settings.model,
            "behavior": run.manifest["behavior"]["name"],
            "meaning": run.meaning,
            "format": run.settings.format,
            "counts": {
                "responses": grade_counts(traces),
                "rollouts": grade_counts(stored["rollouts"]),
            },
            "tokens": {kind: sum(one.tokens_spent for one in own) for kind, own in stored.items()},
            "distribution": behavior_distribution(self.rows) if traces else None,
            "by_letter": rates_by_letter(traces, run.all_prompts),
            "probes": [*probes.get("probes", []), *sparse, *self._imported_rows(traces)],
            "best_layer": probes.get("best_layer", {}),
            **{name: probes.get(name, []) for name in _LISTS},
            "features": [
                {name: v for name, v in one.items() if name != "rows"} for one in features
            ],
            **{name: steering.get(name, []) for name in _STEERING_LISTS},
            "notes": [
                *self._notes(),
                *probes.get("notes", []),
                *(n for one in features for n in one["notes"]),
            ],
            "settings": run.settings.model_dump(mode="json"),
            "libraries": run.manifest["libraries"],
        }

    def _imported_rows(self, traces: list[Trace]) -> list[dict[str, Any]]:
        stored = [(trace.published or {}).get("predicted") for trace in traces]
        if not any(stored):
            return []
        has_one = np.repeat([own is not None for own in stored], [len(t.parts) for t in traces])
        rows = label_rows(self.rows[has_one].reset_index(drop=True), "resampled")
        scores = score_predictions(rows, [p for own in stored if own for p in own])
        return [{"kind": "imported", "architecture": None, "layer": None, **row} for row in scores]

    def _notes(self) -> list[str]:
        run, notes = self.run, []
        if run.imported and not run.manifest["imported"]["exact"]:
            notes.append(
                "The imported file has lost its line breaks, so activations read from its text "
                "are approximate."
            )
        wanted = sum(len(run.prompts(split)) * run.settings.responses_in(split) for split in SPLITS)
        if (held := sum(map(len, self.traces.values()))) < wanted and not run.imported:
            notes.append(f"Only {held:,} of {wanted:,} responses have been sampled so far.")
        for stage, result in self.results.items():
            if not result and run.folder.file("results", f"{stage}.json").exists():
                notes.append(
                    f"The {stage} results are left out, as settings have changed. Resume the run."
                )
        return notes

    def tables(self) -> dict[str, pd.DataFrame]:
        """Each result that the run has, and `sentences`: every prefix with its probabilities."""
        listed = {name: self.data[name] for name in _TABLES}
        listed["features"] = [
            row | {"sentences": " | ".join(one["text"].strip() for one in row["sentences"])}
            for layer in self.data["features"]
            for row in layer["features"]
        ]
        listed["prompts"] = [
            row | {"text": self.run.all_prompts[row["prompt"]].text}
            for row in (self.data["distribution"] or {}).get("per_prompt", [])
        ]
        frames = {name: pd.json_normalize(rows) for name, rows in listed.items() if rows}
        return frames | ({"sentences": self.rows} if len(self.rows) else {})

    def html(self) -> str:
        from analyses.explorer import page

        return page(self)

    def save_html(self) -> Path:
        path = self.run.folder.file("report.html")
        write_atomically(path, self.html().encode())
        return path

    def export(self, folder: str | Path) -> list[Path]:
        """Tables as CSV and LaTeX, and figures as SVG and PDF."""
        from analyses.export import export

        return export(self, Path(folder))

    def _repr_html_(self) -> str:
        page = escape(self.html())
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="{style}"></iframe>'
