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

PARTS = ("early", "middle", "late", "unstated", "answer", "all")
_FEATURES_SHOWN = 4


def layers(data: Data) -> Iterator[RenderableType]:
    rows = [row for row in data["probes"] if row["kind"] != "imported"]
    if not data["best_layer"]:
        return
    metric, metric_name = probe_findings.layer_metric(data)
    errors = [row[metric] for row in rows if row.get(metric) is not None] or [0]
    worst, span = max(errors), max(errors) - min(errors) or 1
    short = ("early", "mid", "late", "unst", "ans", "all")
    made = table(
        "layer",
        *(f"{'pred.' if n == 0 else ''}\n{p}" for n, p in enumerate(short)),
        "",
        *(f"{'det.' if n == 0 else ''}\n{p}" for n, p in enumerate(short)),
    )
    made.padding = (0, 0)  # type: ignore[assignment]
    lines = dict.fromkeys(
        ("sae" if r["kind"] == "sae" else r["architecture"], r["layer"]) for r in rows
    )
    for shape, layer in sorted(lines):
        cells = [plain(f"{layer:>2} {'' if shape == 'linear' else shape.upper()}")]
        for target in ("prediction", "detection"):
            which = (
                {"kind": "sae", "target": target}
                if shape == "sae"
                else {"kind": target, "architecture": shape}
            )
            chosen = (
                shape == data["settings"]["architectures"][0]
                and data["best_layer"].get(target) == layer
            )
            for part in PARTS:
                error = (find(rows, layer=layer, part=part, **which) or {}).get(metric)
                star = "*" if chosen and part == "all" else " "
                style = "" if error is None else heat((worst - error) / span) + " bold" * chosen
                cells.append(
                    Text(
                        f" {number(error).removeprefix('0'):>3}{star}",
                        style,
                    )
                )
            cells += [Text()] * (target == "prediction")
        made.add_row(*cells)
    yield Section(
        "probes",
        f"Probes by layer{probe_findings.site_in_words(data)}",
        f"prediction and detection; {metric_name}; green is lower; * chosen on validation",
        made,
        probe_findings.about_layers(data),
    )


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
    leads = ("probe's lead", "95%") if any("lead" in row for _, row in rows) else ()
    made = table(first, "outcome\nBrier", "outcome\nr", *leads)
    for name, row in rows:
        scores = number(row.get("outcome_brier"), ".3f"), number(row["outcome_r"])
        lead = (number(row["lead"], "+.3f"), _bounds(row, "lead", ".3f")) if "lead" in row else ()
        made.add_row(plain(name), *scores, *lead)
    return made


def baselines(data: Data) -> Iterator[RenderableType]:
    if rows := probe_findings.probes_and_baselines(data):
        part = probe_findings.PART_NAMES[rows[0][1]["part"]]
        tables: list[RenderableType] = [
            _outcome_table(
                [(name, row) for name, row in rows if row.get("baseline") != "noise_floor"]
            )
        ]
        if any(row["mae"] is not None for _, row in rows):
            tables += [Text(), score_table(rows)]
        about = f"Does it predict? {data['verdict']['text']}"
        detail = f"{part}; r is within prompts"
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
            "r is within prompts",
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
