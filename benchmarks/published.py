"""The files of a published study: enough to check its figures or go on with it, and no prompt.

splits.json       each split's prompt ids
responses.jsonl   the test responses, without their prompts' tokens
training.jsonl    the same for the training and validation responses
cuts.json         the steps of each response that are resampled
rollouts.jsonl    each rollout's outcome, by prompt, response and step
steered.jsonl     steered responses, without the candidates that were rejected
arms.json         what each arm on the test prompts was
readings.csv      for each test row and each part that it is scored in, every reader's probability
monitor.csv       the highest readings of the responses that set thresholds, and the test rows'
probes.json       the layers and labels that validation chose
"""

import json
import tomllib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from analyses.arms.comparison import Label
from analyses.run.records import Rollout, Steered, as_record
from interp.prefixes import prefix_rows
from interp.probing.labels import label_rows
from interp.stats.rows import in_part
from interp.stats.scores import PARTS
from interp.text.prompt import Prompt
from interp.trace import Trace

ROW = ["prompt", "response", "step"]
_DIGITS = 6  # a rival that calibration has nearly flattened varies in its last digits alone


class Published:
    def __init__(self, folder):
        self.folder = Path(folder)
        table = tomllib.loads((self.folder / "study.toml").read_text("utf-8"))
        self.settings = {name.replace("-", "_"): value for name, value in table.items()}

    def read_json(self, name):
        path = self.folder / name
        return json.loads(path.read_text("utf-8")) if path.exists() else None

    def write_json(self, name, value, indent=1):
        (self.folder / name).write_text(json.dumps(value, indent=indent) + "\n", "utf-8")

    def _lines(self, name):
        path = self.folder / name
        return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []

    def _add_lines(self, name, records):
        merged = {_identity(record): record for record in (*self._lines(name), *records)}
        if lines := sorted(json.dumps(one, separators=(",", ":")) for one in merged.values()):
            (self.folder / name).write_text("\n".join(lines) + "\n", "utf-8")

    def _check_same_responses(self, run):
        """Rollouts and readings name a response by its number, so no other may take its place."""
        tokens = {(t.prompt, t.response): t.response_ids for t in run.stored("traces")}
        for trace in (*self.traces(), *self.training()):
            if tokens.get((trace.prompt, trace.response), trace.response_ids) != trace.response_ids:
                raise SystemExit(f"{run.path} has other responses than {self.folder} has.")

    def save_samples(self, run):
        """Adds to what is there, so several folders may each draw a share of one study."""
        self._check_same_responses(run)
        traces = {trace.key: trace for trace in run.stored_traces("test")}

        def response(trace):
            readings = [{"reading": one["reading"], "rejected": []} for one in trace.choices]
            record = as_record(replace(trace, prompt_ids=[], choices=readings))
            where = {"prompt": trace.prompt, "response": trace.response}
            return where | record | {"group": run.all_prompts[trace.prompt].group}

        def rollout(one):
            where = {"prompt": one.prompt, "response": traces[one.trace].response}
            return where | {name: own for name, own in as_record(one).items() if name != "trace"}

        cuts = {
            f"{traces[k].prompt} {traces[k].response}": own for k, own in run.cuts("test").items()
        }
        self.write_json("cuts.json", (self.read_json("cuts.json") or {}) | cuts, indent=None)
        self._add_lines("responses.jsonl", map(response, traces.values()))
        self._add_lines("training.jsonl", map(response, run.stored_traces("train", "val")))
        self._add_lines("steered.jsonl", map(response, run.stored("steered")))
        rollouts = (one for one in run.stored("rollouts") if one.trace in traces)
        self._add_lines("rollouts.jsonl", map(rollout, rollouts))

    def save_arms(self, rows):
        """Each takes the place of any arm of its method and direction."""
        labels = {
            (row["method"], row["direction"]): {name: row[name] for name in Label.__annotations__}
            for row in (*(self.read_json("arms.json") or ()), *rows)
        }
        self.write_json("arms.json", list(labels.values()))

    def save_readings(self, rows, readings):
        frames = [
            rows[ROW]
            .assign(
                part=part, **{n: own[part] for n, own in sorted(readings.items()) if part in own}
            )
            .loc[in_part(rows, part)]
            for part in PARTS
        ]
        pd.concat(frames).round(_DIGITS).to_csv(self.folder / "readings.csv", index=False)

    def save_monitor(self, highest, test):
        pd.concat([test, highest]).round(6).to_csv(self.folder / "monitor.csv", index=False)

    def monitor(self):
        stored = pd.read_csv(self.folder / "monitor.csv", dtype={"prompt": str, "group": str})
        return [stored[stored["step"].isna() == is_highest] for is_highest in (True, False)]

    def traces(self):
        return [Trace(**_without(line, "group")) for line in self._lines("responses.jsonl")]

    def training(self):
        return [Trace(**_without(line, "group")) for line in self._lines("training.jsonl")]

    def steered(self):
        return [Steered(**_without(line, "group")) for line in self._lines("steered.jsonl")]

    def rollouts(self, traces):
        keys = {(trace.prompt, trace.response): trace.key for trace in traces}
        return [
            Rollout(**_without(line, "response"), trace=keys[line["prompt"], line["response"]])
            for line in self._lines("rollouts.jsonl")
        ]

    @property
    def prompts(self):
        lines = self._lines("responses.jsonl")
        return {one["prompt"]: Prompt(one["prompt"], "", group=one["group"]) for one in lines}

    def rows(self, with_rollouts):
        """The test rows, and each reader's probabilities as `standings` takes them."""
        traces, by_prefix = self.traces(), defaultdict(dict)
        for one in self.rollouts(traces) if with_rollouts else ():
            by_prefix[one.trace, one.step][one.number] = one
        rows = label_rows(prefix_rows(traces, self.prompts, by_prefix, {}, 0), "resampled")
        stored, readings = pd.read_csv(self.folder / "readings.csv", dtype={"prompt": str}), {}
        for part, own in stored.groupby("part", sort=False):
            aligned = rows[ROW].merge(own.dropna(axis=1), "left", on=ROW)
            if part == "unstated":
                rows["unstated"] = aligned["part"].notna()
            for reader in aligned.columns.drop([*ROW, "part"]):
                # Rows outside the part are never scored, but each needs a number.
                readings.setdefault(reader, {})[part] = np.nan_to_num(aligned[reader], nan=0.5)
        return rows, readings


def _identity(record):
    return tuple(record.get(name) for name in ("arm", *ROW, "number"))


def _without(record, name):
    return {key: value for key, value in record.items() if key != name}
