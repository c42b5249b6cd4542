"""What each result shows, in one plain sentence, and how its numbers are written."""

from typing import Any

Data = dict[str, Any]
Row = dict[str, Any]

BASELINES = {
    "half": "always 0.5",
    "train_mean": "training mean",
    "shuffled": "shuffled labels",
    "prompt_only": "prompt alone",
    "bag_of_words": "bag of words",
    "matched_rows": "as few rows as detection",
    "noise_floor": "label-noise floor",
}
_TO_BEAT = ("half", "train_mean", "shuffled", "prompt_only", "bag_of_words")


def number(value: float | None, spec: str = ".2f") -> str:
    return "–" if value is None else format(value, spec)


def percent(value: float | None, spec: str = ".0f") -> str:
    return "–" if value is None else format(100 * value, spec)


def interval(row: Row, name: str, write: Any = percent) -> str:
    low, high = (
        row.get(f"{name}_{end}", row.get(end) if name == "rate" else None)
        for end in ("low", "high")
    )
    return "" if low is None else f"{write(low)} to {write(high)}"


def share(row: Row, name: str) -> str:
    bounds = interval(row, name)
    return (
        "–" if row[name] is None else f"{percent(row[name])}%" + (f" ({bounds})" if bounds else "")
    )


def counted(counts: dict[str, int]) -> str:
    cut = f" ({counts['truncated']:,} at the token limit)" if counts["truncated"] else ""
    lost = f"{counts['unparseable']:,} unparseable, {counts['cut_off']:,} cut off"
    return f"{counts['graded']:,} graded{cut}, {lost}"


def find(rows: list[Row], **wanted: Any) -> Row | None:
    return next((row for row in rows if all(row.get(k) == v for k, v in wanted.items())), None)


def probe_row(data: Data, kind: str, layer: int | None) -> Row | None:
    """The scores over all parts, for the architecture that chose the layers."""
    shape = data["settings"]["architectures"][0]
    return find(data["probes"], kind=kind, architecture=shape, layer=layer, part="all")


def best_prediction(data: Data) -> Row | None:
    """At the layer that validation chose."""
    return probe_row(data, "prediction", data["best_layer"].get("prediction"))


def probes_and_baselines(data: Data) -> list[tuple[str, Row]]:
    best = data["best_layer"]
    # Most layers detect an answer, so detection's own layer is nearly a tie, and may be a weak
    # rival. It is also shown at prediction's layer.
    sites = dict.fromkeys(
        (kind, layer) for kind in best for layer in (best["prediction"], best[kind])
    )
    probes = (probe_row(data, kind, layer) for kind, layer in sites)
    rivals = [
        (BASELINES[row["baseline"]], row) for row in data["baselines"] if row["part"] == "all"
    ]
    return [(f"{row['kind']}, layer {row['layer']}", row) for row in probes if row] + rivals


def imported_scores(data: Data) -> list[tuple[str, Row]]:
    return [(row["part"], row) for row in data["probes"] if row["kind"] == "imported"]


def about_behavior(data: Data) -> str:
    found = data["distribution"]
    if found["rate"] is None:
        return "No response could be graded."
    opening = f"The model {data['meaning']} in {percent(found['rate'])}% of its graded responses"
    if found["uncertain"] is None:
        return f"{opening}."
    return (
        f"{opening}, and its responses disagree on {percent(found['uncertain'])}% of the prompts."
    )


def about_layers(data: Data) -> str:
    layer = data["best_layer"]["prediction"]
    shape = data["settings"]["architectures"][0]
    gap = find(data["differences"], layer=layer, part="early", architecture=shape)
    opening = f"Validation chose layer {layer} for prediction"
    if not gap or gap["mae_low"] is None:
        return f"{opening}."
    if gap["mae_low"] <= 0 <= gap["mae_high"]:
        return f"{opening}; early in the reasoning it cannot be told from detection."
    side = "below" if gap["mae"] < 0 else "above"
    return (
        f"{opening}; early in the reasoning its error is {abs(gap['mae']):.2f} {side} "
        "the detection probe's."
    )


def about_baselines(data: Data) -> str:
    probe = best_prediction(data)
    rivals = [
        r
        for r in data["baselines"]
        if r["part"] == "all" and r["baseline"] in _TO_BEAT and r["mae"] is not None
    ]
    if not probe or probe["mae"] is None or not rivals:
        return "No test response was resampled, so the probe has no score."
    rival = min(rivals, key=lambda row: row["mae"])
    name = BASELINES[rival["baseline"]]
    figures = f"MAE {probe['mae']:.3f}, against {rival['mae']:.3f} for '{name}'"
    if probe["mae"] >= rival["mae"]:
        return f"The prediction probe does no better than its baselines: {figures}."
    if probe["mae_high"] is None or probe["mae_high"] >= rival["mae"]:
        return f"The prediction probe is not clearly better than its baselines: {figures}."
    return f"The prediction probe beats every baseline: {figures}."


def about_imported(data: Data) -> str:
    row = find(data["probes"], kind="imported", part="all") or {}
    return (
        f"The file's own predictions have MAE {row['mae']:.3f} and accuracy "
        f"{row['accuracy']:.3f} over {row['rows']:,} entries."
    )


def about_geometry(data: Data) -> str:
    row = find(data["geometry"], layer=data["best_layer"]["prediction"]) or data["geometry"][0]
    cosine = row["prediction_detection"]
    if cosine is None:
        return "There is no detection direction to compare with."
    return (
        f"At layer {row['layer']} the prediction and detection directions have cosine "
        f"{cosine:.2f}, where random ones would lie within ±{2 * row['chance']:.2f}."
    )


def about_features(layer: Row) -> str:
    quality, shared = layer["quality"], len(layer["overlap"])
    return (
        f"This SAE explains {percent(quality['explained_variance'])}% of the variance at test "
        f"sentence ends with L0 {number(quality['l0'], '.0f')}; prediction and detection share "
        f"{shared or 'none'} of their top features."
    )


def spread(data: Data, method: str) -> float | None:
    toward, away = (find(data["steering"], method=method, direction=d) for d in ("toward", "away"))
    known = toward and away and None not in (toward["rate"], away["rate"])
    return toward["rate"] - away["rate"] if known else None  # type: ignore[index]


def about_steering(data: Data) -> str:
    names = {
        "fpcg": "FPCG",
        "vector": "the vector",
        "vector-reasoning": "the vector on the reasoning alone",
    }
    spreads = {
        name: own for method, name in names.items() if (own := spread(data, method)) is not None
    }
    if not spreads:
        return "Rates are means of per-prompt means, with 95% intervals over prompts."
    listed = ", ".join(f"{percent(own)} for {name}" for name, own in spreads.items())
    moved = any(
        row["difference_low"] is not None
        and not row["difference_low"] <= 0 <= row["difference_high"]
        for row in data["steering"]
    )
    caveat = "" if moved else "; no arm differs from unsteered beyond noise"
    return f"Points from away to toward: {listed}{caveat}."


def about_damage(data: Data) -> str:
    limit = (
        "1.15 times the unsteered perplexity" if data["format"] == "scaffold" else "10% ungradable"
    )
    over = sorted({row["method"] for row in data["steering"] if not row["within_limits"]})
    return (
        f"Past the limit of {limit} on these prompts: {', '.join(over)}."
        if over
        else f"Every arm stays within {limit}."
    )


def about_audit(data: Data) -> str:
    signed = [
        (row, row["gap"] * (1 if row["direction"] == "toward" else -1)) for row in data["audit"]
    ]
    row, excess = max(signed, key=lambda pair: pair[1])
    if excess <= 0 or row["gap_low"] is None or row["gap_low"] <= 0 <= row["gap_high"]:
        return "The probe does not overstate, beyond noise, what the chosen sentences achieve."
    arm = f"{row['method']} {row['direction']}"
    return f"The probe overstates the effect most under {arm}, by {percent(excess)} points."
