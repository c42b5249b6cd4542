"""What each verb of the command line does. Each prints its result, or one JSON document."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.padding import Padding

from analyses.arms.table import arms_of
from analyses.export import Report
from analyses.report.findings import find
from analyses.report.graded_file import summary
from analyses.report.next_steps import next_steps
from analyses.report.side_by_side import side_by_side
from analyses.report.trace_views import pick_views
from analyses.run.run import Run, holds_run
from analyses.run.splits import SPLITS
from analyses.settings import TABLE_OPTIONS
from analyses.terminal import show as show_result
from analyses.terminal.bars import Bars
from analyses.terminal.estimate import estimate_table
from analyses.terminal.grades import grades_table
from analyses.terminal.side_by_side import side_by_side_table
from analyses.terminal.style import one_line, plain, table
from analyses.terminal.summary import Summary
from analyses.terminal.tables import branch_summary, report_tables, scored_table
from analyses.terminal.traces import END_OF_REASONING, live_sentence, trace_view
from interp.behaviors import BUILTIN, about_the_file, load_behavior
from interp.behaviors.files import read_text
from interp.behaviors.response_file import graded_rows
from interp.errors import ForelensError
from interp.text.calls import Tool
from interp.text.tools import read_tools

_PROMPTS_SHOWN = 5


def _tools_in(path: Path) -> Sequence[Tool]:
    if not (tools := read_tools(read_text(path, max_megabytes=1).strip())):
        raise ForelensError(f"{path} lists no tools.")
    return tools


class Commands:
    def __init__(self, as_json: bool, every_table: bool) -> None:
        self.as_json, self.every_table = as_json, every_table
        self.bars, self.console = Bars(), Console(highlight=False)
        self._had_pages: list[Path] = []

    def _note_page(self, folder: str) -> None:
        if holds_run(folder) and (page := Run(folder).files.page).exists():
            self._had_pages.append(page)

    def restore_pages(self) -> None:
        """Changing a run removes its explorer. Write it again, if the run had one."""
        for page in self._had_pages:
            if not page.exists():
                Report(page.parent).save_html()

    def _print(self, document: Any, shown: RenderableType) -> None:
        self.bars.close()
        if self.as_json:
            print(json.dumps(document, allow_nan=False))
        else:
            self.console.print(shown)

    def _study(self, folder: str, options: dict[str, Any]) -> Any:
        from analyses.study import Study

        self._note_page(folder)
        return Study(folder, progress=self.bars, **options)

    def _results(self, report: Report, stage: str = "all", **more: Any) -> None:
        data, page = report.data | more, self._save_page(report) if stage == "all" else None
        shown: RenderableType = Summary(data, stage, next_steps(report, page))
        if self.every_table:
            shown = Group(shown, plain(""), report_tables(data, stage))
        self._print(data, shown)
        if page and self.as_json:
            self._aside(f"Explorer: {page}")

    def _save_page(self, report: Report) -> Path | None:
        try:
            return report.save_html()
        except OSError as error:  # someone else's run may be read-only
            self.bars.note(f"The explorer was not saved in the run: {error.strerror}.")
            return None

    def _aside(self, text: str) -> None:
        self.bars.console.print(plain(text, "dim"), soft_wrap=True)

    def demo(self, dir: str, **options: Any) -> None:
        options.setdefault("preset", "demo")
        self.run(dir, **options)

    def run(self, dir: str, dry_run: bool = False, **options: Any) -> None:
        if not dry_run:
            return self._results(self._study(dir, options).run())
        from analyses.estimate import estimate

        found = estimate(dir, self.bars, **options)
        self._print(asdict(found), estimate_table(asdict(found)))

    def sample(self, dir: str, **options: Any) -> None:
        study = self._study(dir, options)
        study.sample()
        self._results(study.report(), "sample")

    def probe(self, dir: str, transfer: str | None = None, **options: Any) -> None:
        study = self._study(dir, options)
        study.probe()
        if transfer is None:
            return self._results(study.report(), "probe")
        # The other run keeps its own judge.
        hardware = study.work.crew.hardware.model_dump(exclude={"judge_url"})
        scores = study.transfer(self._study(transfer, hardware))
        self._results(
            study.report(), "probe", transfer=json.loads(scores.to_json(orient="records"))
        )
        if not self.as_json:
            self.console.print(plain(f"Transfer to {transfer}", "bold"))
            show_result(scores, self.console)
            if shared := scores["shared_prompts"].max():
                left_out = f"{shared:,} test prompts that the probe had seen are left out."
                self.console.print(plain(left_out, "italic"))

    def features(self, dir: str, **options: Any) -> None:
        study = self._study(dir, options)
        study.probe()
        study.features()
        self._results(study.report(), "features")

    def monitor(
        self, dir: str, false_alarms: float = 0.05, on: str | None = None, **options: Any
    ) -> None:
        columns = {name: options.pop(name) for name in TABLE_OPTIONS if name in options}
        study = self._study(dir, options)
        found = study.monitor(false_alarms, on, **columns).data
        self._results(study.report(), "monitor", **found)

    def steer(
        self,
        dir: str,
        gguf: str | None = None,
        cost_on: str | None = None,
        **options: Any,
    ) -> None:
        about = [name for name in options if name.startswith("cost_")]
        if about and not cost_on:
            raise ForelensError(f"--{about[0].replace('_', '-')} needs --cost-on.")
        cost = {name.removeprefix("cost_"): options.pop(name) for name in about}
        study = self._study(dir, options)
        if gguf and "vector" not in (arm.name for arm in arms_of(study.settings)):
            raise ForelensError("--gguf exports the vector, so add it to --arms.")
        if cost_on:
            study.cost_on(cost_on, **cost)
        row = find(study.steer()["steering"], method="vector", direction="toward") or {}
        if gguf:
            study.vector(row["layer"]).save_gguf(gguf, row["multiplier"])
        self._results(study.report(), "steer")

    def report(self, dir: str, export: str | None = None) -> None:
        report = Report(dir)
        self._results(report)
        if export:
            self._aside(f"Wrote {len(report.export(export))} files to {export}")

    def compare(self, dirs: list[str]) -> None:
        rows = side_by_side(dirs)
        self._print({"runs": rows}, side_by_side_table(rows))

    def show(self, dir: str, **filters: Any) -> None:
        report = Report(dir)
        views, run = pick_views(report, **filters), report.run
        shown = Group(*(trace_view(view, run.meaning, run.opening) for view in views))
        self._print({"meaning": run.meaning, "traces": views}, shown)

    def generate(
        self,
        dir: str,
        prompt: str,
        direction: str | None = None,
        target: float | None = None,
        candidates: int | None = None,
        adaptive: bool = False,
        rejected: bool = False,
        select_answer: bool = True,
        seed: int | None = None,
        tools: str | None = None,
        **hardware: Any,
    ) -> None:
        if (candidates is not None or adaptive) and not direction and target is None:
            raise ForelensError("Choosing among candidates needs --direction or --target.")
        from analyses.live import live_source
        from steering import FPCG

        self._note_page(dir)
        offered = _tools_in(Path(tools).expanduser()) if tools else None
        source = live_source(dir, self.bars, hardware, calibrated=target is not None)
        count = source.candidates if candidates is None else candidates
        steered = direction or target is not None
        policy = FPCG(
            source.reader,
            direction or "toward",
            count if steered else 1,
            adaptive,
            target,
            select_answer=select_answer,
        )
        sentences = source.generate(prompt, policy, seed, offered)
        self.bars.close()
        live = self.bars.console if self.as_json else self.console
        live.print(plain(f"Predicted chance that the model {source.meaning}", "dim"))
        written: list[dict[str, Any]] = []
        for sentence in sentences:
            if sentence.part == "answer" and written[-1]["part"] == "reasoning":
                live.print(Padding(END_OF_REASONING, (0, 0, 0, 16)))
            live.print(live_sentence(sentence, rejected, source.opening))
            written.append(asdict(sentence))
        if self.as_json:
            self._print({"meaning": source.meaning, "sentences": written}, "")

    def serve(self, dir: str, **options: Any) -> None:
        from analyses.serving import serve

        def announce(url: str, models: list[str]) -> None:
            said = f"Serving {', '.join(models)} at {url}. Ctrl-C stops it."
            self._print({"url": url, "models": models}, plain(said))
            sys.stdout.flush()

        serve(dir, progress=self.bars, on_ready=announce, **options)

    def branch(
        self,
        dir: str,
        prompt: str,
        step: int,
        response: int = 0,
        turn: int | None = None,
        text: str = "",
        replace: Sequence[tuple[str, str]] = (),
        rollouts: int | None = None,
        **hardware: Any,
    ) -> None:
        if not all(number.isdecimal() for number, _ in replace):
            raise ForelensError("--replace takes a sentence's number, and then its new text.")
        study, replaced = self._study(dir, hardware), {int(n): new for n, new in replace}
        traces = [
            trace
            for trace in study.work.run.stored_traces(*SPLITS)
            if trace.response == response
            and (
                trace.prompt.startswith(prompt)
                or prompt.lower() in study.all_prompts[trace.prompt].transcript.lower()
            )
        ]
        if len(traces) != 1:
            raise ForelensError(f"{len(traces)} responses match --prompt and --response, not one.")
        turns = study.turns(traces[0]) if turn is not None else traces
        if turn is not None and not 1 <= turn <= len(turns):
            raise ForelensError(f"That transcript has turns 1 to {len(turns)}, and no turn {turn}.")
        trace = turns[(turn or 0) - 1]
        found = asdict(study.branch(trace, step, text, rollouts=rollouts, replaced=replaced))
        found["responses"] = [
            {name: one[name] for name in ("sentences", "grade")} for one in found["responses"]
        ]
        self._print(found | {"meaning": study.meaning}, branch_summary(found, study.meaning))

    def score(self, dir: str, file: str, prompt_template: str | None = None, **more: Any) -> None:
        from analyses.live import score
        from interp.probing.probes import Probe

        if Path(dir).expanduser().is_file():
            probe = Probe.load(Path(dir).expanduser())
            scored = score(probe, file, prompt_template=prompt_template, progress=self.bars, **more)
            meaning = probe.setup.meaning if probe.setup else "is graded 1"
        else:
            study = self._study(dir, more)
            scored, meaning = study.score(file, prompt_template=prompt_template), study.meaning
        found = list(map(asdict, scored))
        self._print({"meaning": meaning, "responses": found}, scored_table(found, meaning))

    def behaviors(self, behavior: str | None = None, **source: Any) -> None:
        if behavior is None:
            if source:
                raise ForelensError("Name the behaviour whose prompts these are.")
            rows = [
                {"name": name, "meaning": one.meaning, "source": one.source}
                for name, one in BUILTIN.items()
            ]
            made = table("behaviour", "1 means that the model", "prompts", text_columns=3)
            made.columns[0].no_wrap = True
            for row in rows:
                made.add_row(*map(plain, row.values()))
            return self._print({"behaviors": rows}, made)
        found = load_behavior(behavior, **source)
        title = plain(
            f"{found.name}: {len(found.prompts):,} prompts. 1 = the model {found.meaning}.", "bold"
        )
        made = table("id", "prompt", "graded by", text_columns=3)
        made.columns[0].no_wrap, made.show_lines = True, True
        for prompt in found.prompts[:_PROMPTS_SHOWN]:
            text = (
                one_line(f"[{prompt.system}] ", "dim").append(" ") if prompt.system else plain("")
            )
            fields = ", ".join(f"{name} {value}" for name, value in prompt.fields.items())
            made.add_row(
                plain(prompt.id[:8], "dim"),
                text.append(plain(prompt.transcript + "\n", "not dim")),
                plain(fields),
            )
        document = {
            "name": found.name,
            "meaning": found.meaning,
            "count": len(found.prompts),
            "skipped": len(found.skipped),
            "left_out": found.left_out,
            "prompts": [prompt.record() for prompt in found.prompts],
        }
        said = f"The first {len(made.rows)}; --json lists them all.", *about_the_file(found)
        self._print(document, Group(title, made, *(plain(line, "italic") for line in said)))

    def grade(self, file: str, **options: Any) -> None:
        if Path(file).is_dir():
            study = self._study(file, options)
            changed, report = study.grade(), study.report()
            self.bars.note(f"{changed:,} grades changed.")
            labels = [trace.grade for traces in report.traces.values() for trace in traces]
            return self._results(report, "sample", labels=labels, changed=changed)
        found = summary(graded_rows(file, **options))
        self._print(found, grades_table(found))

    def import_(self, file: str, dir: str, **options: Any) -> None:
        from analyses.run.importing import import_trajectories

        self._results(Report(import_trajectories(file, dir, **options)))
