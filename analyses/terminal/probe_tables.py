"""Probes and features as terminal tables that fit 80 columns."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analyses.report import probe_findings
from analyses.report.findings import Data, Row, find, interval, number
from analyses.terminal.style import (
    Section,
    heat,
    one_line,
    plain,
    table,
)

PARTS = {
    "early": "early",
    "middle": "mid",
    "late": "late",
    "unstated": "unst",
    "answer": "ans",
    "all": "all",
}
_FEATURES_SHOWN = 4
_NO_ROLLOUTS = " For want of rollouts, the table's scores are against each response's own grade."


def layers(data: Data) -> Iterator[RenderableType]:
    if not data["best_layer"]:
        return
    metric, metric_name = probe_findings.layer_metric(data)
    probes = (row for row in data["probes"] if row["kind"] != "imported")
    rows = [row for row in probes if row.get(metric) is not None]
    parts = [part for part in PARTS if find(rows, part=part)]
    scores = [row[metric] for row in rows] or [0]
    higher_is_better = metric == "outcome_r"
    best, worst = sorted([min(scores), max(scores)], reverse=higher_is_better)

    def cell(row: Row | None, chosen: bool, starred: bool) -> Text:
        figure = number(row[metric] if row else None).replace("0.", ".")
        style = heat((row[metric] - worst) / (best - worst or 1)) + " bold" * chosen if row else ""
        return Text(f"{figure:>4}{'*' if chosen and starred else ' '}", style)

    def headers(target: str) -> list[str]:
        return [f"{target * (part == parts[0])}\n{PARTS[part]}" for part in parts]

    made = table("layer", *headers("pred."), "", *headers("det."))
    made.padding = (0, 0)  # type: ignore[assignment]
    for shape, layer in sorted({(_shape(row), row["layer"]) for row in rows}):
        own = [row for row in rows if (_shape(row), row["layer"]) == (shape, layer)]
        cells = [plain(f"{layer:>2} {'' if shape == 'linear' else shape.upper()}")]
        for target in ("prediction", "detection"):
            of_target = [row for row in own if row.get("target", row["kind"]) == target]
            chooses = shape == data["settings"]["architectures"][0]
            chosen = chooses and data["best_layer"].get(target) == layer
            cells += [cell(find(of_target, part=part), chosen, part == parts[-1]) for part in parts]
            cells += [Text()] * (target == "prediction")
        made.add_row(*cells)
    yield Section(
        "probes",
        f"Probes by layer{probe_findings.site_in_words(data)}",
        f"prediction and detection; {metric_name}; greener is "
        f"{'higher' if higher_is_better else 'lower'}; * chosen on validation",
        made,
        probe_findings.about_layers(data) + _NO_ROLLOUTS * (metric != "mae"),
    )


def _shape(row: Row) -> str:
    return "sae" if row["kind"] == "sae" else row["architecture"]


def _bounds(row: Row, name: str, spec: str = ".2f") -> Text:
    bounds = interval(row, name, lambda value: number(value, spec))
    return Text(bounds.replace("0.", "."), "dim")


def score_table(rows: list[tuple[str, Row]], first: str = "") -> Table:
    """Against resampled labels; or against outcomes, if the reasoning was never resampled."""
    reasoning = [row for _, row in rows if row["part"] not in ("answer", "all")]
    if all(row["mae"] is None for row in reasoning) and any(
        row.get("outcome_brier") is not None for row in reasoning
    ):
        return _outcome_table(rows, first)
    made = table(first, "MAE", "95%", "acc", "Brier", "AUC", "ECE", "r")
    for name, row in rows:
        metrics = (
            number(row[metric])
            for metric in ("accuracy", "brier", "auroc", "calibration", "within_prompt_r")
        )
        bounds = interval(row, "mae", number).replace(" to ", "–").replace("0.", ".")
        made.add_row(plain(name), number(row["mae"], ".3f"), Text(bounds, "dim"), *metrics)
    return made


def _outcome_table(rows: list[tuple[str, Row]], first: str = "") -> Table:
    """Format 1 stored no Brier score against outcomes, so it has only the correlation."""
    has_brier = any(row.get("outcome_brier") is not None for _, row in rows)
    leads = ("probe's lead", "95%") if any("lead" in row for _, row in rows) else ()
    made = table(first, *["outcome\nBrier"] * has_brier, "outcome\nr", *leads)
    for name, row in rows:
        if has_brier or row["outcome_r"] is not None:
            brier = [number(row.get("outcome_brier"), ".3f")] * has_brier
            lead = (
                (number(row["lead"], "+.3f"), _bounds(row, "lead", ".3f")) if "lead" in row else ()
            )
            made.add_row(plain(name), *brier, number(row["outcome_r"]), *lead)
    return made


def baselines(data: Data) -> Iterator[RenderableType]:
    if rows := probe_findings.probes_and_baselines(data):
        part = probe_findings.PART_NAMES[rows[0][1]["part"]]
        tables: list[RenderableType] = [
            _outcome_table(
                [(name, row) for name, row in rows if row.get("baseline") != "noise_floor"]
            )
        ]
        if probe_findings.has_rollouts(data) and any(row["mae"] is not None for _, row in rows):
            tables += [Text(), score_table(rows)]
        about = f"Does it predict? {data['verdict']['text']}"
        detail = f"{part}; r is within prompts, and – where a reading does not vary there"
        if len(tables) > 1:
            detail += "; first against each response's outcome, then against rollouts"
        if (data.get("fitted") or {}).get("forced_answers"):
            detail += "; a lead over another probe is of the activations alone"
        yield Section("baselines", "Probes and baselines", detail, Group(*tables), about)
    if curve := data.get("learning_curve"):
        made = table("prompts", "responses", "outcome Brier", "outcome r", "gain", "95%")
        for row in curve:
            sizes = f"{row['train_prompts']:,}", f"{row['train_responses']:,}"
            scores = number(row["outcome_brier"], ".3f"), number(row["outcome_r"])
            made.add_row(*sizes, *scores, number(row["gain"], "+.3f"), _bounds(row, "gain", ".3f"))
        about = probe_findings.about_learning(data)
        part = probe_findings.PART_NAMES[curve[0]["part"]]
        yield Section("learning_curve", "Learning curve", f"{part}, by training size", made, about)
    if len(data.get("precision", [])) > 1:
        made = table("cuts", "tokens", "interval's width")
        for row in data["precision"]:
            made.add_row(str(row["cuts"]), f"{row['tokens']:,}", number(row["mae_width"], ".3f"))
        about = probe_findings.about_precision(data)
        yield Section(
            "precision", "What the rollouts bought", "most cuts in a test response", made, about
        )
    if imported := probe_findings.imported_scores(data):
        yield Section(
            "imported",
            "Imported predictions",
            "against the measured chance; r is within prompts",
            score_table(imported, "part"),
            probe_findings.about_imported(data),
        )


def geometry(data: Data) -> Iterator[RenderableType]:
    if data["geometry"]:
        pairs = ("prediction_detection", "prediction_vector", "detection_vector")
        made = table("layer", *(pair.replace("_", " · ") for pair in pairs))
        for row in data["geometry"]:
            made.add_row(str(row["layer"]), *(number(row[pair]) for pair in pairs))
        yield Section(
            "geometry", "Directions", "cosines", made, probe_findings.about_geometry(data)
        )


def features(data: Data) -> Iterator[RenderableType]:
    for layer in data["features"]:
        made = table("for", "feature", "r", "strongest sentence", text_columns=4)
        made.columns[3].no_wrap, made.columns[3].overflow, made.columns[3].max_width = (
            True,
            "ellipsis",
            48,
        )
        for row in layer["features"]:
            if row["rank"] <= _FEATURES_SHOWN:
                strongest = row["sentences"][0]["text"] if row["sentences"] else ""
                name = Text(
                    str(row["feature"]),
                    f"link {row['link']}"
                    if row["link"] and row["link"].isprintable() and " " not in row["link"]
                    else "",
                )
                made.add_row(
                    row["target"] if row["rank"] == 1 else "",
                    name,
                    number(row["correlation"], "+.2f"),
                    one_line(strongest),
                )
        yield Section(
            f"features-{layer['layer']}",
            f"SAE features, layer {layer['layer']}",
            f"of {layer['quality']['width']:,}{probe_findings.site_in_words(data, 'sae')}",
            made,
            probe_findings.about_features(layer),
        )
        part = probe_findings.judged_part(data)
        if rows := [row for row in layer.get("same_place", []) if row["part"] == part]:
            yield Section(
                f"same_place-{layer['layer']}",
                f"Dense and sparse probes, layer {layer['layer']}",
                f"{probe_findings.PART_NAMES[part]}; r is within prompts",
                _outcome_table([(probe_findings.title(row["reader"]), row) for row in rows]),
                "All read the same layer, hook and pool, and are calibrated on validation.",
            )
