"""What the probes and features show, each in plain sentences."""

from analyses.probes.standings import as_lead
from analyses.report.findings import Data, Row, estimate, find, number, percent
from interp.stats.rows import THIRDS

_TITLES = {  # where a reader's own name would not do
    "half": "always 0.5",
    "train_mean": "training mean",
    "shuffled": "shuffled labels",
    "prompt_only": "prompt alone",
    "length": "length so far",
    "option_letter": "option's letter",
    "embeddings": "text embeddings",
    "forced_calibrated": "forced answer, calibrated",
    "matched_rows": "as few rows as detection",
    "noise_floor": "label-noise floor",
    "activations": "activations alone",
    "detection_same_layer": "detection, same layer",
    "sae_prediction": "SAE prediction",
    "sae_detection": "SAE detection",
}
PART_NAMES = {
    "unstated": "before the outcome is stated",
    "reasoning": "on the reasoning",
    "all": "on all parts",
}
_LAYER_METRICS = {
    "mae": "test MAE",  # needs rollouts
    "outcome_brier": "test Brier score against outcomes",
    "outcome_r": "test correlation with outcomes",  # all that format 1 has without rollouts
}
_WORTHWHILE_GAIN = 0.01  # what doubling the data must take off the Brier score, as a share


def title(baseline: str) -> str:
    return _TITLES.get(baseline, baseline.replace("_", " "))


def has_rivals(data: Data) -> bool:
    """Whether rivals were fitted. In results of formats 1 and 2 they were not."""
    return bool(data.get("evidence"))


def judged_part(data: Data) -> str:
    """`unstated`, or else the nearest part that the results have scores for."""
    own = (row for row in data["probes"] if row["kind"] == "prediction")
    scored = (row for row in own if row["mae"] is not None or row.get("outcome_brier") is not None)
    parts = {row["part"] for row in scored}
    return next((part for part in PART_NAMES if part in parts), "all")


def has_rollouts(data: Data) -> bool:
    """Without them, the only rows with an MAE are last ones, whose label is the grade itself."""
    own = (row for row in data["probes"] if row["kind"] == "prediction")
    return any(row["mae"] is not None for row in own if row["part"] in THIRDS)


def layer_metric(data: Data) -> tuple[str, str]:
    """The first score that the run has for its reasoning, and that score's name."""
    row = best_prediction(data) or {}
    usable = (name for name in _LAYER_METRICS if name != "mae" or has_rollouts(data))
    metric = next((name for name in usable if row.get(name) is not None), "mae")
    return metric, _LAYER_METRICS[metric]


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
    gaps, found = leads(data, part), []
    names = {kind: f"{kind}, layer {layer}" for kind, layer in best.items()}
    for kind in () if has_rivals(data) else sorted(best, reverse=True):
        # Format 1 chose detection's layer among near ties, so show it at prediction's layer too.
        for layer in dict.fromkeys([best[kind]] if gaps else [best["prediction"], best[kind]]):
            if row := probe_row(data, kind, layer):
                found.append((f"{kind}, layer {layer}", row | gaps.get(kind, {})))
    names["probe"] = names.get("prediction", "probe")
    return found + [
        (names.get(name, title(name)), row | gaps.get(name, {}))
        for row in data["baselines"]
        if row["part"] == part
        and ((name := row["baseline"]) != "activations" or data["fitted"]["forced_answers"])
    ]


def leads(data: Data, part: str) -> dict[str, Row]:
    """By rival, how much lower the probe's outcome Brier score is."""
    return {
        row["rival"]: as_lead(row)
        for row in data.get("comparisons", [])
        if row["part"] == part and row["outcome_brier"] is not None
    }


def leads_over_rivals(data: Data) -> dict[str, Row]:
    """Those that the verdict rests on, before the outcome is stated."""
    # Before anything is stated, the rival that reads the stated answer has only the length.
    rivals = set(data["evidence"]["rivals"]) - {"stated_answer"}
    return {name: gap for name, gap in leads(data, "unstated").items() if name in rivals}


def best_rival(gaps: dict[str, Row]) -> str:
    return min(gaps, key=lambda name: gaps[name]["lead"])


def lead_in_words(gap: Row) -> str:
    """Such as "0.020 lower than", with the interval of that distance."""
    sign, side = (1, "lower") if gap["lead"] >= 0 else (-1, "higher")
    if gap["lead_low"] is None:
        return f"{abs(gap['lead']):.3f} {side} than"
    low, high = sorted(sign * gap[end] for end in ("lead_low", "lead_high"))
    return f"{abs(gap['lead']):.3f} ({low:.3f} to {high:.3f}) {side} than"


def steering_warning(data: Data) -> str | None:
    """Judged on all the reasoning, since FPCG gains from sentences that state the outcome too."""
    row = find(data["baselines"], baseline="probe", part="reasoning")
    if not row or row["outcome_brier"] is None or (row["outcome_r_low"] or 0) > 0:
        return None
    return (
        "The probe is not shown to tell a prompt's responses apart by their reasoning, so "
        "steering by it may move nothing."
    )


def about_fitting(fitted: Row) -> str:
    """Which labels the chosen probe learnt from, and what it reads."""
    labels = {"outcome": "outcomes"}.get(fitted["labels"], f"{fitted['labels']} labels")
    if fitted["labels"] == "forced":
        labels = f"forced answers blended with outcomes, at a carry of {fitted['carry']:g}"
    start = " It starts from the forced answer." * fitted["forced_answers"]
    return f"The probe was fitted to {labels}.{start}"


def imported_scores(data: Data) -> list[tuple[str, Row]]:
    imported = (row for row in data["probes"] if row["kind"] == "imported")
    return [(row["part"], row) for row in imported if row["mae"] is not None]


def imported_on_reasoning(data: Data) -> Row | None:
    """The answer is left out: reading it is no prediction."""
    return dict(imported_scores(data)).get("reasoning")


def about_layers(data: Data) -> str:
    best, part = data["best_layer"], judged_part(data)
    opening = f"Validation chose layer {best['prediction']} for prediction."
    if not has_rivals(data):
        return opening
    opening += f" {about_fitting(data['fitted'])}"
    gaps, where = leads(data, part), PART_NAMES[part].capitalize()
    rivals = {
        "detection": f"detection at its best layer, {best.get('detection')}",
        "detection_same_layer": "detection at the same layer",
    }
    if not (scored := [name for name in rivals if name in gaps]):
        return opening
    strongest = min(scored, key=lambda name: gaps[name]["lead"])
    gap, rival = gaps[strongest], rivals[strongest]
    if gap["lead_low"] is None or gap["lead_low"] <= 0 <= gap["lead_high"]:
        return f"{opening} {where}, prediction cannot be told from {rival}."
    return f"{opening} {where}, its Brier score is {lead_in_words(gap)} that of {rival}."


def about_learning(data: Data) -> str:
    last = data["learning_curve"][-1]
    if not has_rivals(data):
        return "An earlier rule made these figures."
    if last["gain_low"] is None:
        return "There are too few prompts with each outcome to tell whether more data would help."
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
    if not (row := imported_on_reasoning(data)):
        return "The file has no prediction for any sentence before the answer."
    return (
        f"Before the answer, the file's own predictions are {estimate(row, 'mae')} from the "
        "measured chance, on average."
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


def nearest_sae(data: Data) -> Row:
    """The one whose layer is nearest to the probe's."""
    chosen = data["best_layer"].get("prediction", 0)
    return min(data["features"], key=lambda one: abs(one["layer"] - chosen))


def about_sparse_probe(data: Data) -> str:
    sae = nearest_sae(data)
    explained = percent(sae["quality"]["explained_variance"])
    said = f"The SAE at layer {sae['layer']} explains {explained}% of the variance."
    row = find(sae.get("same_place", []), reader="sae_prediction", part=judged_part(data))
    if not row or row.get("lead_low") is None:
        return said
    side = "worse than" if row["lead_low"] > 0 else "within noise of"
    side = "better than" if row["lead_high"] < 0 else side
    return f"A probe on them is {side} a dense one. {said}"


def about_features(layer: Row) -> str:
    quality, shared = layer["quality"], len(layer["overlap"])
    return (
        f"This SAE explains {percent(quality['explained_variance'])}% of the variance at test "
        f"sentence ends with L0 {number(quality['l0'], '.0f')}; prediction and detection share "
        f"{shared or 'none'} of their top features."
    )
