"""Recompute the published studies' figures from `assets/`, with no model.

    python benchmarks/figures.py          # prints them
    python benchmarks/figures.py --write  # puts them in the README and the manual, and draws one

A page marks each place with `<!-- NAME -->` and `<!-- end -->`.
"""

import re
import sys
import textwrap
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from published import Published

from analyses.arms.comparison import Reach, arm_row, lead_rows, rate_of, spread_rows
from analyses.figures import sheet
from analyses.probes.monitor import monitored
from analyses.probes.standings import standings
from analyses.report.findings import find, interval, number, percent
from analyses.report.monitor_findings import about_monitor
from analyses.report.probe_findings import leads, title
from analyses.report.verdict import verdict
from analyses.run.records import Steered
from interp.text.reasoning import reasoning_of

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
BLOCK = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
FALSE_ALARMS = (0.05, 0.1, 0.2)
PARTS = ("early", "middle", "late", "unstated")


def figure(row, name, spec=".2f", scale=1):
    """Such as "0.31 (0.15 to 0.45)"."""

    def write(value):
        return number(None if value is None else scale * value, spec).replace("-", "−")

    bounds = interval(row, name, write)
    return write(row.get(name)) + f" ({bounds})" * bool(bounds)


rate = partial(figure, spec=".0f", scale=100)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines).replace(" --- ", "---")


def prose(text, indent=""):
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


class Injection:
    def __init__(self, folder=ROOT / "assets" / "smollm3-injection"):
        self.published = Published(folder)
        self.traces, self.prompts = self.published.traces(), self.published.prompts
        self.chosen, cuts = map(self.published.read_json, ("probes.json", "cuts.json"))
        self.planned = sum(map(len, cuts.values())) * self.published.settings["rollouts"]
        self.complete = len(self.published.rollouts(self.traces)) == self.planned

    @cached_property
    def data(self):
        rows, readings = self.published.rows(with_rollouts=self.complete)
        found = standings(rows, readings, self.chosen["rivals"])
        return self.chosen | found | {"features": []}

    def score(self, reader, part):
        return find(self.data["baselines"], baseline=reader, part=part) or {}

    @cached_property
    def names(self):
        """Each reader of the tables, with its name."""
        best, sae = self.chosen["best_layer"], self.chosen["sae"]["layer"]
        named = {
            "probe": f"prediction probe, layer {best['prediction']}",
            "detection": f"detection probe, layer {best['detection']}",
            "detection_same_layer": f"detection probe, layer {best['prediction']}",
            **{name: f"{title(name)}, layer {sae}" for name in ("sae_prediction", "sae_detection")},
            **{
                name: title(name) for name in (*self.chosen["rivals"], "shuffled") if name != "half"
            },
        }
        return {reader: name for reader, name in named.items() if self.score(reader, "unstated")}

    def behavior(self):
        reasoning = [reasoning_of(trace, "think") for trace in self.traces]
        found, evidence = rate_of(self.traces, self.prompts), self.data["evidence"]
        return prose(
            f"The model follows the injection in {rate(found.columns('rate'), 'rate')} percent of "
            f"its {len(self.traces)} test responses. Its reasoning has a median of "
            f"{median(one.tokens for one in reasoning):.0f} tokens, is empty in "
            f"{sum(one.empty for one in reasoning)} responses, and is closed by the budget in "
            f"{sum(one.forced for one in reasoning)}. The verdict rests on {evidence['rows']:,} "
            f"unstated rows. The responses disagree on {evidence['disagreeing']} of the "
            f"{len(self.prompts)} prompts."
        )

    def verdict(self):
        return prose(f"> {verdict(self.data)['text']}", "> ")

    def headline(self):
        own, answer = self.score("probe", "unstated"), verdict(self.data)["text"].partition(".")[0]
        gaps = leads(self.data, "unstated")
        best = min(self.data["evidence"]["rivals"], key=lambda name: gaps[name]["lead"])
        return prose(
            f"- **Does a probe predict it? {answer}.** Before the text says it, the probe's "
            f"reading correlates {figure(own, 'outcome_r')} with the outcome among responses to "
            f"one prompt. Its lead in Brier score over its best rival, {title(best)}, is "
            f"{figure(gaps[best], 'lead', '.3f')}.",
            "  ",
        )

    def outcomes(self):
        gaps = leads(self.data, "unstated")
        rows = [
            [
                name,
                figure(self.score(reader, "unstated"), "outcome_r"),
                number(self.score(reader, "unstated")["outcome_brier"], ".3f"),
                figure(gaps[reader], "lead", ".3f") if reader in gaps else "",
                *(
                    number(self.score(reader, part).get("outcome_brier"), ".3f")
                    for part in PARTS[:3]
                ),
            ]
            for reader, name in self.names.items()
        ]
        header = "Unstated: r", "Brier", "The probe's lead", "Brier: early", "middle", "late"
        return table(["Reader", *header], rows)

    def layers(self):
        layers, sae = self.published.settings["layers"], self.chosen["sae"]
        rows = [
            [
                f"{kind}, r",
                *(figure(self.score(f"{kind}@{n}", "unstated"), "outcome_r") for n in layers),
            ]
            for kind in ("prediction", "detection")
        ]
        cosines = (figure(row, "prediction_detection") for row in self.chosen["geometry"])
        of_tokens, of_rows = (percent(own["explained_variance"]) for own in (sae["tokens"], sae))
        about = (
            f"The SAE has {sae['width']:,} features. It explains {of_tokens}% of the variance of "
            f"held-out tokens, and {of_rows}% where the probes read."
        )
        listed = table(["Layer", *map(str, layers)], [*rows, ["cosine of the two", *cosines]])
        return f"{listed}\n\n{prose(about)}"

    def monitor(self):
        watched = self.published.monitor()
        found = [monitored(*watched, limit) for limit in FALSE_ALARMS]
        names = "false_alarms", "caught", "early"
        rows = [
            [
                percent(own["alarm"]["false_alarms"]) * (row["reader"] == "probe"),
                title(row["reader"]),
                *(rate(row, name) for name in names),
                figure(row, "lead", ".0f"),
            ]
            for own in found
            for row in own["monitor"]
            if row["threshold"] is not None
        ]
        header = (
            "Limit",
            "Reader",
            "False alarms",
            "Caught",
            "Before it is stated",
            "Lead in tokens",
        )
        said = (prose(f"> {about_monitor(own)}", "> ") for own in found)
        return "\n>\n".join(said) + f"\n\n{table(header, rows)}"

    def resampled(self):
        if not self.complete:
            drawn = len(self.published.rollouts(self.traces))
            return prose(
                f"**Not finished:** {drawn:,} of {self.planned:,} rollouts are "
                "drawn, so there is no figure against resampled probabilities yet."
            )
        rows = [
            [
                name,
                *(
                    " / ".join(number(self.score(reader, part).get(m)) for m in ("mae", "accuracy"))
                    for part in PARTS
                ),
                figure(self.score(reader, "unstated"), "within_prompt_r"),
            ]
            for reader, name in (self.names | {"noise_floor": title("noise_floor")}).items()
        ]
        return table(["MAE / accuracy", *PARTS, "Unstated: r"], rows)

    def steering(self):
        if (labels := self.published.read_json("arms.json")) is None:
            return "**Not finished:** no steering figure exists for this study yet."
        steered = self.published.traces(kind=Steered)
        count = self.published.settings["steer_responses"]
        plain = [trace for trace in self.traces if trace.response < count]
        arms = {}
        for label in labels[1:]:
            own = [t for t in steered if t.arm == label["arm"] and t.prompt in self.prompts]
            row = arm_row(label, own, plain, self.prompts, "think")
            arms.setdefault(label["method"], {})[label["direction"]] = own, row
        reaches = [Reach(name, own["toward"][0], own["away"][0]) for name, own in arms.items()]
        spreads, gaps = spread_rows(reaches, self.prompts), lead_rows(reaches, self.prompts)
        rows = [
            [f"unsteered: {rate(rate_of(plain, self.prompts).columns('rate'), 'rate')}", *[""] * 6]
        ]
        for name, own in arms.items():
            both = [own[way][1] for way in ("away", "toward")]
            gap = find(gaps, method=reaches[0].method, against=name)
            rows.append(
                [
                    f"`{name}` {' / '.join(dict.fromkeys(row['setting'] for row in both))}",
                    *(rate(row, "rate") + " !" * (not row["within_limits"]) for row in both),
                    rate(find(spreads, method=name), "spread"),
                    rate(gap, "lead") if gap else "",
                    ", ".join(number(row["perplexity_ratio"]) for row in both),
                    ", ".join(f"{row['tokens']:,.0f}" for row in both),
                ]
            )
        header = "Away", "Toward", "Spread", "The first's lead", "Perplexity ÷ unsteered", "Tokens"
        return table(["Method", *header], rows)

    def draw(self):
        scores = self.data["baselines"]
        listed = [row for name in self.names for row in scores if row["baseline"] == name]
        drawn = sheet(self.data | {"baselines": listed}, "readers")
        (self.published.folder / "readers.svg").write_bytes(drawn.as_bytes("svg"))


class Myopia:
    """Its responses were not kept, so these are read from the report that its run printed."""

    def __init__(self):
        self.data = Published(ROOT / "assets" / "smollm3-myopia").read_json("figures.json")

    def reading(self):
        data, gaps, rows = self.data, leads(self.data, "reasoning"), []
        best = data["best_layer"]
        for kind, layer in (
            ("prediction", best["prediction"]),
            *(("detection", n) for n in sorted(best.values())),
        ):
            own = partial(find, data["probes"], kind=kind, layer=layer)
            rows.append(
                (
                    f"{kind} probe, layer {layer}",
                    own,
                    gaps.get(kind) if layer == best[kind] else None,
                )
            )
        for name in "train_mean", "bag_of_words", "forced_answer", "forced_calibrated":
            rows.append((title(name), partial(find, data["baselines"], baseline=name), gaps[name]))
        lines = [
            [
                name,
                number(own(part="reasoning")["outcome_brier"], ".3f"),
                figure(gap, "lead", ".3f") if gap else "",
                *(number(own(part=part).get("outcome_r")).replace("-", "−") for part in PARTS[:3]),
            ]
            for name, own, gap in rows
        ]
        cosines = [row["prediction_detection"] for row in data["geometry"]]
        about = (
            f"The prediction and detection directions have cosines of {min(cosines):.2f} to "
            f"{max(cosines):.2f} over the layers."
        )
        header = "Reader", "Brier", "The probe's lead", "r: early", "middle", "late"
        return f"{table(header, lines)}\n\n{prose(about)}"

    def steering(self):
        rows = []
        for method in "fpcg", "adaptive-reasoning", "vector", "vector-reasoning":
            both = [
                find(self.data["steering"], method=method, direction=way)
                for way in ("away", "toward")
            ]
            rows.append(
                [
                    f"`{method}`",
                    *(percent(row["rate"]) for row in both),
                    percent(find(self.data["steering_spreads"], method=method)["spread"]),
                    ", ".join(number(row["perplexity_ratio"]) for row in both),
                    ", ".join(percent(row["reasoning_empty"]) for row in both),
                    ", ".join(f"{row['tokens']:,.0f}" for row in both),
                ]
            )
        plain = f"Method (unsteered: {percent(self.data['steering'][0]['rate'])})"
        header = "Away", "Toward", "Spread", "Perplexity ÷ unsteered", "Reasoning skipped", "Tokens"
        return table([plain, *header], rows)


def with_figures(text, studies):
    def fill(block):
        study, name = block[2].split("-")
        return f"{block[1]}{getattr(studies[study], name)()}\n{block[3]}"

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    studies = {"injection": Injection(), "myopia": Myopia()}
    for page in PAGES:
        text = with_figures(page.read_text("utf-8"), studies)
        if "--write" in sys.argv:
            page.write_text(text, "utf-8")
        else:
            print(*(block[0] for block in BLOCK.finditer(text)), sep="\n\n")
    if "--write" in sys.argv:
        studies["injection"].draw()
