"""Does the probe read the outcome before the text states it? Yes, no or cannot tell, and why.

Yes takes two things, on the test prompts' unstated rows, each beyond its 95% interval. The
activations tell a prompt's responses apart, better than their length does, and the probe has a
lower Brier score than every rival. So adding a rival can only make a yes harder.
"""

from typing import TypedDict

from analyses.report.findings import Data, Row, estimate, find
from analyses.report.probe_findings import (
    best_rival,
    has_rivals,
    lead_in_words,
    leads_over_rivals,
    title,
)

_NEEDED_RIVALS = ("train_mean", "prompt_only", "length", "embeddings")
_WORTHWHILE_LEAD = 0.02  # as a share of the rival's Brier score
_WORTHWHILE_R = 0.1
_ENOUGH_AGREEING = 20  # prompts, to say that the responses to one never differ
_OPENINGS = {True: "Yes.", False: "No.", None: "Cannot tell."}


class Verdict(TypedDict):
    predicts: bool | None
    text: str


def verdict(data: Data) -> Verdict:
    unfounded = _without_evidence(data)
    predicts, reason = unfounded or _on_the_evidence(data)
    figures = [] if unfounded else _figures(data)
    return Verdict(predicts=predicts, text=" ".join([_OPENINGS[predicts], reason, *figures]))


def in_brief(data: Data) -> str:
    """The answer and its reason, without the figures."""
    predicts, reason = _without_evidence(data) or _on_the_evidence(data)
    return f"{_OPENINGS[predicts]} {reason}"


def _without_evidence(data: Data) -> tuple[bool | None, str] | None:
    if not data["baselines"]:
        return None, "No probe has been scored. Run `forelens probe`."
    if not has_rivals(data):
        return None, "An earlier rule made these figures. Run `forelens probe` to renew them."
    found = data["evidence"]
    if not found["findable"]:
        return None, (
            "There is no grader that can find where a response first states its outcome, so "
            "prediction cannot be told from detection."
        )
    if not found["rows"]:
        return None, "No graded test response has a sentence before it states its outcome."
    if not found["both_outcomes"]:
        return None, (
            f"Of {found['responses']:,} test responses, {found['positive']:,} show the behaviour. "
            "Each outcome has to occur on at least four prompts."
        )
    if not found["repeated"]:
        return None, (
            "With one response to each test prompt, reading the reasoning cannot be told from "
            "reading the prompt. That takes several: in a study, raise --test-responses."
        )
    if not found["disagreeing"] and found["repeated"] >= _ENOUGH_AGREEING:
        return False, "The responses to each test prompt all agree, so the prompt alone decides."
    return None


def _unstated(data: Data) -> tuple[dict[str, Row], dict[str, Row]]:
    """Each reader's scores, and the probe's lead over each rival."""
    scores = {row["baseline"]: row for row in data["baselines"] if row["part"] == "unstated"}
    return scores, leads_over_rivals(data)


def _figures(data: Data) -> list[str]:
    scores, gaps = _unstated(data)
    best = best_rival(gaps)
    return [
        "Before the outcome is stated, the probe's Brier score is "
        f"{scores['probe']['outcome_brier']:.3f}, which is {lead_in_words(gaps[best])} that of "
        f"its best rival, '{title(best)}'.",
        *_about_adding(data, best),
        *_about_correlation(scores["activations"]),
    ]


def _on_the_evidence(data: Data) -> tuple[bool | None, str]:
    scores, gaps = _unstated(data)
    own = scores["activations"]
    for name in sorted(gaps, key=lambda name: gaps[name]["lead"]):
        if (most := gaps[name]["lead_high"]) < _WORTHWHILE_LEAD * scores[name]["outcome_brier"]:
            verb = "does better than" if most < 0 else "does as well as"
            return False, f"The rival '{title(name)}' {verb} the probe."
    if own["outcome_r_high"] is None:
        return None, "Too few test prompts have responses that disagree."
    if own["outcome_r_high"] < _WORTHWHILE_R:
        return False, "The probe does not tell a prompt's responses apart."
    if unbeaten := [name for name, gap in gaps.items() if gap["lead_low"] <= 0]:
        nearest = min(unbeaten, key=lambda name: gaps[name]["lead"])
        return None, f"The probe does not clearly beat '{title(nearest)}'."
    if missing := [name for name in _NEEDED_RIVALS if name not in gaps]:
        return None, f"The rival '{title(missing[0])}' could not be fitted."
    if not _correlates_more_than_length(data, own, scores["length"]):
        return None, "The probe may read only the prompt, and the length so far."
    return True, "The probe reads the outcome in advance, and beats every rival."


def _correlates_more_than_length(data: Data, activations: Row, length: Row) -> bool:
    """The length's correlation is an estimate too, so the probe's paired gain has to be clear."""
    gain = (find(data["comparisons"], rival="length", part="unstated") or {}).get("outcome_r_low")
    is_above = activations["outcome_r_low"] > max(0, length["outcome_r"] or 0)
    return is_above and (gain is None or gain > 0)


def _about_adding(data: Data, rival: str) -> list[str]:
    row = find(data["additions"], rival=rival, part="unstated")
    if not row or row["outcome_brier_low"] is None:
        return []
    gain, low, high = (-row[f"outcome_brier{end}"] for end in ("", "_high", "_low"))
    verb = "adds to" if low > 0 else "is not shown to add to"
    return [f"It {verb} that rival: together they gain {gain:.3f} ({low:.3f} to {high:.3f})."]


def _about_correlation(row: Row) -> list[str]:
    if row["outcome_r_low"] is None:
        return []
    correlation = estimate(row, "outcome_r")
    return [f"Within prompts, the activations' reading correlates {correlation} with the outcome."]
