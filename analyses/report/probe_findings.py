"""What the probes and features show, each in plain sentences."""

from analyses.report.findings import Data, Row, find, number, percent

_TITLES = {  # where a baseline's own name would not do
    "half": "always 0.5",
    "train_mean": "training mean",
    "shuffled": "shuffled labels",
    "prompt_only": "prompt alone",
    "forced_calibrated": "forced answer, calibrated",
    "matched_rows": "as few rows as detection",
    "noise_floor": "label-noise floor",
}
_BLIND = {"half", "train_mean", "shuffled", "prompt_only"}  # these never see the reasoning
_WORTHWHILE_GAIN = 0.01  # from doubling the data, as a share of the Brier score


def title(baseline: str) -> str:
    return _TITLES.get(baseline, baseline.replace("_", " "))


def judged_part(data: Data) -> str:
    """`reasoning`, unless the run has none, or its results were stored without that part."""
    own = (row for row in data["probes"] if row["kind"] == "prediction")
    scored = (row for row in own if row["mae"] is not None or row.get("outcome_brier") is not None)
    return "reasoning" if any(row["part"] == "reasoning" for row in scored) else "all"


def layer_metric(data: Data) -> tuple[str, str]:
    """The error to show by layer, and its name. Without rollouts, outcomes have to do."""
    row = best_prediction(data) or {}
    if row.get("mae") is None and row.get("outcome_brier") is not None:
        return "outcome_brier", "test Brier score against outcomes"
    return "mae", "test MAE"


def site_in_words(data: Data, kind: str = "prediction") -> str:
    """Such as " (mlp_out, pool mean)", and nothing for the residual stream's last token."""
    row = find(data["probes"], kind=kind) or {}
    hook, pool = row.get("hook", "resid_post"), row.get("pool", "last")
    words = [hook] * (hook != "resid_post") + [f"pool {pool}"] * (pool != "last")
    return f" ({', '.join(words)})" if words else ""


def probe_row(data: Data, kind: str, layer: int | None, part: str | None = None) -> Row | None:
    """The scores of the architecture that chose the layers; by default on the judged part."""
    shape, part = data["settings"]["architectures"][0], part or judged_part(data)
    return find(data["probes"], kind=kind, architecture=shape, layer=layer, part=part)


def best_prediction(data: Data) -> Row | None:
    """At the layer that validation chose."""
    return probe_row(data, "prediction", data["best_layer"].get("prediction"))


def probes_and_baselines(data: Data) -> list[tuple[str, Row]]:
    """Scores on the judged part. A rival's row also has the probe's paired `lead` over it."""
    best, part = data["best_layer"], judged_part(data)
    gaps = _gaps(data)
    found = []
    for kind in sorted(best, reverse=True):
        # Without a comparison, detection's layer was chosen among ties, and may be a weak rival.
        for layer in dict.fromkeys([best[kind]] if gaps else [best["prediction"], best[kind]]):
            if row := probe_row(data, kind, layer):
                found.append((f"{kind}, layer {layer}", row | gaps.get(kind, {})))
    return found + [
        (title(row["baseline"]), row | gaps.get(row["baseline"], {}))
        for row in data["baselines"]
        if row["part"] == part
    ]


def _gaps(data: Data) -> dict[str, Row]:
    """By rival, how much lower the probe's outcome Brier score is on the reasoning."""
    ends = {"lead": "", "lead_low": "_high", "lead_high": "_low"}
    return {
        row["rival"]: {
            name: None if (gap := row[f"outcome_brier{end}"]) is None else -gap
            for name, end in ends.items()
        }
        for row in data.get("comparisons", [])
        if row["part"] == "reasoning" and row["outcome_brier"] is not None
    }


def _is_clear(gap: Row) -> bool:
    return gap["lead_low"] is not None and gap["lead_low"] > 0


def _lead(gap: Row) -> str:
    """Such as "0.020 lower than", with the interval of that distance."""
    sign, side = (1, "lower") if gap["lead"] >= 0 else (-1, "higher")
    if gap["lead_low"] is None:
        return f"{abs(gap['lead']):.3f} {side} than"
    low, high = sorted(sign * gap[end] for end in ("lead_low", "lead_high"))
    return f"{abs(gap['lead']):.3f} ({low:.3f} to {high:.3f}) {side} than"


def reads_reasoning(data: Data) -> bool | None:
    """Whether the probe clearly beats all that never sees the reasoning; None if not known."""
    gaps = [gap for name, gap in _gaps(data).items() if name in _BLIND]
    return all(map(_is_clear, gaps)) if gaps else None


def imported_scores(data: Data) -> list[tuple[str, Row]]:
    return [(row["part"], row) for row in data["probes"] if row["kind"] == "imported"]


def about_layers(data: Data) -> str:
    best = data["best_layer"]
    opening = f"Validation chose layer {best['prediction']} for prediction"
    if not (gap := _gaps(data).get("detection")):
        return f"{opening}."
    rival = f"detection at its best layer, {best['detection']}"
    if gap["lead_low"] is None or gap["lead_low"] <= 0 <= gap["lead_high"]:
        return f"{opening}. On the reasoning it cannot be told from {rival}."
    return (
        f"{opening}. On the reasoning its Brier score against outcomes is {_lead(gap)} "
        f"that of {rival}."
    )


def about_baselines(data: Data) -> str:
    gaps = {name: gap for name, gap in _gaps(data).items() if name != "detection"}
    probe = best_prediction(data)
    if not data.get("comparisons"):
        return "These results hold no paired comparison on the reasoning, so they have no verdict."
    if not gaps or not probe:
        return "No graded test response has any reasoning, so the probe has no verdict."
    unbeaten = [name for name, gap in gaps.items() if not _is_clear(gap)]
    nearest = min(unbeaten or gaps, key=lambda name: gaps[name]["lead"])
    figures = (
        f"Its Brier score against outcomes is {probe['outcome_brier']:.3f}, which is "
        f"{_lead(gaps[nearest])} that of '{title(nearest)}'."
    )
    if not unbeaten:
        return f"On the reasoning, the probe beats every baseline. {figures}"
    names = ", ".join(f"'{title(name)}'" for name in unbeaten)
    if reads_reasoning(data):
        return f"On the reasoning, the probe beats its baselines except {names}. {figures}"
    return (
        f"The probe is not shown to read the reasoning: it does not clearly beat {names}. "
        f"{figures} Steering by it may move nothing."
    )


def about_learning(data: Data) -> str:
    last = data["learning_curve"][-1]
    if last["gain_low"] is None:
        return "There are too few prompts to tell whether more data would help."
    figures = (
        f"the last doubling, to {last['train_prompts']:,} training prompts, lowered the Brier "
        f"score by {last['gain']:.3f} ({last['gain_low']:.3f} to {last['gain_high']:.3f})."
    )
    if last["gain_low"] > 0:
        return f"More training prompts should help: {figures}"
    if last["gain_high"] < _WORTHWHILE_GAIN * last["outcome_brier"]:
        return f"The curve is flat, so a few more training prompts will not help: {figures}"
    return f"The test prompts cannot tell whether more training would help: {figures}"


def about_precision(data: Data) -> str:
    fewest, every = data["precision"][0], data["precision"][-1]
    opening = f"The MAE on the reasoning has an interval {every['mae_width']:.3f} wide"
    if fewest is every or not every["tokens"]:
        return f"{opening}."
    return (
        f"{opening}. With --cuts {fewest['cuts']} it would be {fewest['mae_width']:.3f}, for "
        f"{percent(fewest['tokens'] / every['tokens'])}% of the tokens."
    )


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
