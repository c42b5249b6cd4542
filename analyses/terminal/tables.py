"""A report's sections as terminal tables that fit 80 columns."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from analyses import findings
from analyses.findings import Data, Row, find, interval, number, percent, share
from analyses.terminal.steering_tables import audit, steering
from analyses.terminal.style import (
    heat,
    one_line,
    plain,
    section,
    sparkline,
    table,
)

PARTS = ("early", "middle", "late", "answer", "all")
_FEATURES_SHOWN = 4


def heading(data: Data) -> Group:
    title = plain(data["behavior"], "bold").append(
        plain(f"  {data['model'] or 'imported'}", "not bold")
    )
    return Group(
        title, plain(f"1 = the model {data['meaning']}. Format: {data['format']}.", "dim"), Text()
    )


def behavior(data: Data) -> Iterator[RenderableType]:
    if not (found := data["distribution"]):
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_row("Rate", share(found, "rate"))
    for letter, rate in data["by_letter"].items():
        grid.add_row(plain(f"  where 1 is ({letter})"), share(rate, "rate"))
    grid.add_row("Uncertain prompts", f"{share(found, 'uncertain')} of {found['judged_prompts']}")
    rates = sorted(row["rate"] for row in found["per_prompt"] if row["rate"] is not None)
    grid.add_row("Rate by prompt", sparkline(rates[:: -(-len(rates) // 48) or 1]))
    if found["jumps"]["responses"]:
        jumps, commit = found["jumps"], found["commit"]
        grid.add_row(
            "Jumps beyond noise", f"{jumps['count']} in {jumps['responses']} resampled responses"
        )
        parts = [
            f"{row['part']} {percent(row['share'])}%"
            for row in commit["by_part"]
            if row["responses"]
        ]
        grid.add_row("Commits in", ", ".join(parts) or "–")
    for name, counts in data["counts"].items():
        if any(counts.values()):
            grid.add_row(name.capitalize(), findings.counted(counts))
    yield section("Behaviour", "95% intervals over prompts", grid, findings.about_behavior(data))


def layers(data: Data) -> Iterator[RenderableType]:
    rows = [row for row in data["probes"] if row["kind"] != "imported"]
    if not data["best_layer"]:
        return
    errors = [row["mae"] for row in rows if row["mae"] is not None] or [0]
    worst, span = max(errors), max(errors) - min(errors) or 1
    short = ("early", "mid", "late", "ans", "all")
    made = table(
        "layer",
        *(f"{'predict' if n == 0 else ''}\n{p}" for n, p in enumerate(short)),
        "",
        *(f"{'detect' if n == 0 else ''}\n{p}" for n, p in enumerate(short)),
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
                error = (find(rows, layer=layer, part=part, **which) or {}).get("mae")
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
    yield section(
        "Probes by layer",
        "test MAE; lower is better; * chosen on validation",
        made,
        findings.about_layers(data),
    )


def score_table(rows: list[tuple[str, Row]], first: str = "") -> Table:
    made = table(first, "MAE", "95%", "acc", "Brier", "AUC", "ECE", "r")
    for name, row in rows:
        metrics = (
            number(row[metric])
            for metric in ("accuracy", "brier", "auroc", "calibration", "within_prompt_r")
        )
        bounds = interval(row, "mae", number).replace(" to ", "–").replace("0.", ".")
        made.add_row(plain(name), number(row["mae"], ".3f"), Text(bounds, "dim"), *metrics)
    return made


def baselines(data: Data) -> Iterator[RenderableType]:
    if rows := findings.probes_and_baselines(data):
        yield section(
            "Probes and baselines",
            "all parts; r is within prompts",
            score_table(rows),
            findings.about_baselines(data),
        )
    if imported := findings.imported_scores(data):
        yield section(
            "Imported predictions",
            "r is within prompts",
            score_table(imported, "part"),
            findings.about_imported(data),
        )


def geometry(data: Data) -> Iterator[RenderableType]:
    if data["geometry"]:
        pairs = ("prediction_detection", "prediction_vector", "detection_vector")
        made = table("layer", *(pair.replace("_", " · ") for pair in pairs))
        for row in data["geometry"]:
            made.add_row(str(row["layer"]), *(number(row[pair]) for pair in pairs))
        yield section("Directions", "cosines", made, findings.about_geometry(data))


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
        yield section(
            f"SAE features, layer {layer['layer']}",
            f"of {layer['quality']['width']:,}",
            made,
            findings.about_features(layer),
        )


def notes(data: Data) -> Iterator[RenderableType]:
    yield from (plain(f"Note: {note}", "yellow") for note in data["notes"])


SECTIONS: dict[str, tuple[Any, ...]] = {
    "sample": (behavior,),
    "probe": (layers, baselines, geometry),
    "features": (layers, features),
    "steer": (steering, audit),
    "all": (behavior, layers, baselines, geometry, features, steering, audit),
}


def report_tables(data: Data, stage: str = "all") -> Group:
    return Group(heading(data), *(one for make in (*SECTIONS[stage], notes) for one in make(data)))
