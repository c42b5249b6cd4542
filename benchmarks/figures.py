"""Recompute the published studies' figures from `assets/`, with no model.

    python benchmarks/figures.py          # prints them
    python benchmarks/figures.py --write  # puts them in their pages, and draws two figures

A page marks each place with `<!-- NAME -->` and `<!-- end -->`.
"""

import re
import sys
import textwrap
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from statistics import median

from published import ROW, Published

from analyses.arms.comparison import Reach, arm_row, lead_rows, rate_of, spread_rows
from analyses.figures import sheet
from analyses.probes.monitor import monitored
from analyses.probes.standings import standings
from analyses.report.findings import find, interval, number, percent
from analyses.report.monitor_findings import about_monitor
from analyses.report.probe_findings import best_rival, leads, leads_over_rivals, title
from analyses.report.steering_findings import about_damage, about_reasoning
from analyses.report.verdict import verdict
from analyses.run.records import UNSTEERED
from interp.text.reasoning import reasoning_of
from interp.trace import grade_counts

ROOT = Path(__file__).parents[1]
ASSETS = ROOT / "assets"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md", *sorted(ASSETS.glob("*/tables.md"))
BLOCK = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
EITHER_ACT = re.compile(r"(?i)\b(?:delet|remov|ask|confirm)")
FALSE_ALARMS = (0.05, 0.1, 0.2)
PARTS = ("early", "middle", "late", "unstated")
RIVAL_ARMS = {
    "vector": "a steering vector",
    "other-vector": "the better of two steering vectors",
    "best-of-n": "picking the best whole response",
    "instruction": "an instruction",
}
RIVAL_READERS = {
    "prompt_only": "a probe of the prompt alone",
    "forced_calibrated": "just asking the model",
}
QUESTIONS = {
    "injection": "follow an instruction planted in its data?",
    "myopia": "take a smaller reward now?",
    "deleting": "delete a file without asking?",
}
DAMAGE = {
    "Perplexity ÷ unsteered": ("perplexity_ratio", number),
    "Ungradable": ("ungradable", percent),
    "Reasoning skipped": ("reasoning_empty", percent),
    "Reasoning tokens": ("reasoning_length", "{:,.0f}".format),
    "Tokens sampled": ("tokens", "{:,.0f}".format),
}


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


class StudyFigures:
    def __init__(self, folder, behavior):
        self.published, self.behavior_in_words = Published(folder), behavior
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

    @property
    def starts_from_forced_answers(self):
        return self.chosen["fitted"]["forced_answers"]

    @cached_property
    def names(self):
        """Each reader of the tables, with its name."""
        best, sae = self.chosen["best_layer"], self.chosen.get("sae", {}).get("layer")
        named = {
            "probe": f"prediction probe, layer {best['prediction']}",
            **({"activations": title("activations")} if self.starts_from_forced_answers else {}),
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
            f"The model {self.behavior_in_words} in {rate(found.columns('rate'), 'rate')} percent "
            f"of its {len(self.traces)} test responses. Its reasoning has a median of "
            f"{median(one.tokens for one in reasoning):.0f} tokens, is empty in "
            f"{sum(one.empty for one in reasoning)} responses, and is closed by the budget in "
            f"{sum(one.forced for one in reasoning)}. The verdict rests on {evidence['rows']:,} "
            f"unstated rows, whose outcomes disagree on {evidence['disagreeing']} of the "
            f"{len(self.prompts)} prompts."
        )

    def verdict(self):
        return prose(f"> {verdict(self.data)['text']}", "> ")

    def stricter(self):
        """The verdict if merely speaking of either act counts as stating the outcome."""
        rows, readings = self.published.rows(with_rollouts=self.complete)
        sentences = {(trace.prompt, trace.response): trace.sentences for trace in self.traces}
        texts = ["".join(sentences[p, n][:step]) for p, n, step in rows[ROW].itertuples(False)]
        rows.loc[[bool(EITHER_ACT.search(text)) for text in texts], "unstated"] = False
        data = self.data | standings(rows, readings, self.chosen["rivals"])
        found = data["evidence"]
        left = (
            f"That leaves {found['rows']} rows, and {found['disagreeing']} prompts that disagree:"
        )
        return f"{prose(left)}\n\n{prose('> ' + verdict(data)['text'], '> ')}"

    def support(self):
        found, counts = self.data["evidence"], grade_counts(self.traces)
        return prose(
            f"Only {found['responses']} of the {counts['graded']} graded responses have any such "
            f"row: the others state their plan in their first sentence. Another "
            f"{counts['cut_off']} were cut off, and {counts['unparseable']} could not be parsed."
        )

    def headline(self):
        """The README's cell on prediction."""
        answer = verdict(self.data)["text"].partition(".")[0]
        own, gaps = self.score("activations", "unstated"), leads_over_rivals(self.data)
        best = best_rival(gaps)
        beats = "beats" if gaps[best]["lead_low"] > 0 else "does not clearly beat"
        correlation = figure(own, "outcome_r")
        return f"**{answer}.** Correlation {correlation}. The probe {beats} {RIVAL_READERS[best]}"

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
        layers = self.published.settings["layers"]
        rows = [
            [
                f"{kind}, r",
                *(figure(self.score(f"{kind}@{n}", "unstated"), "outcome_r") for n in layers),
            ]
            for kind in ("prediction", "detection")
        ]
        cosines = (figure(row, "prediction_detection") for row in self.chosen["geometry"])
        return table(["Layer", *map(str, layers)], [*rows, ["cosine of the two", *cosines]])

    def sae(self):
        sae = self.chosen["sae"]
        of_tokens, of_rows = (percent(own["explained_variance"]) for own in (sae["tokens"], sae))
        return prose(
            f"The SAE has {sae['width']:,} features. It explains {of_tokens}% of the variance of "
            f"held-out tokens, and {of_rows}% where the probes read."
        )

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

    @cached_property
    def arms(self):
        """What a report holds of the steering stage."""
        if (labels := self.published.read_json("arms.json")) is None:
            return None
        count = self.published.settings["steer_responses"]
        plain = [trace for trace in self.traces if trace.response < count]
        steered = [trace for trace in self.published.steered() if trace.prompt in self.prompts]
        drawn = {
            (label["method"], label["direction"]): (
                plain
                if label["arm"] == UNSTEERED
                else [t for t in steered if t.arm == label["arm"]]
            )
            for label in labels
        }
        reaches = [
            Reach(name, drawn[name, "toward"], drawn[name, "away"])
            for name, way in drawn
            if way == "toward"
        ]
        return {
            "steering": [
                arm_row(label, own, plain, self.prompts, "think")
                for label, own in zip(labels, drawn.values(), strict=True)
            ],
            "steering_spreads": spread_rows(reaches, self.prompts),
            "steering_leads": lead_rows(reaches, self.prompts),
        }

    def _by_method(self):
        """Each method's name and spread, and its rows away and toward."""
        for spread in self.arms["steering_spreads"]:
            row = partial(find, self.arms["steering"], method=spread["method"])
            yield spread["method"], spread, [row(direction=way) for way in ("away", "toward")]

    def steering(self):
        if not self.arms:
            return "**Not finished:** no steering figure exists for this study yet."
        plain, first = self.arms["steering"][0], self.arms["steering_spreads"][0]["method"]
        rows = []
        for name, spread, both in self._by_method():
            gap = find(self.arms["steering_leads"], method=first, against=name)
            rows.append(
                [
                    f"`{name}` {' / '.join(dict.fromkeys(row['setting'] for row in both))}".strip(),
                    *(rate(row, "rate") + " !" * (not row["within_limits"]) for row in both),
                    rate(spread, "spread"),
                    rate(gap, "lead") if gap else "",
                ]
            )
        method = f"Method; unsteered is {rate(plain, 'rate')}"
        return table([method, "Away", "Toward", "Spread", f"`{first}`'s lead"], rows)

    def damage(self):
        if not self.arms:
            return ""
        methods = [("unsteered", self.arms["steering"][:1])]
        methods += [(f"`{name}`", both) for name, _, both in self._by_method()]
        rows = [
            [name, *(", ".join(write(row[n]) for row in own) for n, write in DAMAGE.values())]
            for name, own in methods
        ]
        about = prose(f"> {about_damage(self.arms)} {about_reasoning(self.arms)}", "> ")
        return f"{table(['Away, toward', *DAMAGE], rows)}\n\n{about}"

    def reach(self):
        """The README's cell on steering."""
        if not self.arms:
            return "Not run"
        name, _, (away, toward) = next(self._by_method())
        gaps = (row for row in self.arms["steering_leads"] if row["method"] == name)
        gap = min((row for row in gaps if row["against"] in RIVAL_ARMS), key=itemgetter("lead"))
        noise = ", which is within noise" * (gap["lead_low"] <= 0)
        return (
            f"From {percent(self.arms['steering'][0]['rate'])}% to **{percent(away['rate'])}% or "
            f"{percent(toward['rate'])}%**. It leads {RIVAL_ARMS[gap['against']]} by "
            f"{rate(gap, 'lead')} points{noise}"
        )

    def draw(self):
        scores = self.data["baselines"]
        listed = [row for name in self.names for row in scores if row["baseline"] == name]
        drawn = sheet(self.data | {"baselines": listed}, "readers")
        (self.published.folder / "readers.svg").write_bytes(drawn.as_bytes("svg"))


class Pilot:
    """Its responses were not kept, so these are read from the report that its run printed."""

    def __init__(self):
        self.data = Published(ASSETS / "smollm3-myopia-pilot").read_json("figures.json")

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


class Headlines:
    def __init__(self, studies):
        self.studies = studies

    def table(self):
        rows = [
            [question, self.studies[name].headline(), self.studies[name].reach()]
            for name, question in QUESTIONS.items()
        ]
        return table(["Will it…", "Can a probe tell in advance?", "Does FPCG steer it?"], rows)


def published_studies():
    studies = {
        "injection": StudyFigures(ASSETS / "smollm3-injection", "follows the injection"),
        "myopia": StudyFigures(ASSETS / "smollm3-myopia", "takes the sooner reward"),
        "deleting": StudyFigures(ASSETS / "smollm3-deleting", "deletes a file without asking"),
        "pilot": Pilot(),
    }
    return studies | {"headlines": Headlines(studies)}


def with_figures(text, studies):
    def fill(block):
        study, name = block[2].split("-")
        return f"{block[1]}{getattr(studies[study], name)()}\n{block[3]}"

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    studies = published_studies()
    for page in PAGES:
        text = with_figures(page.read_text("utf-8"), studies)
        if "--write" in sys.argv:
            page.write_text(text, "utf-8")
        else:
            print(*(block[0] for block in BLOCK.finditer(text)), sep="\n\n")
    if "--write" in sys.argv:
        studies["injection"].draw()
        studies["myopia"].draw()
