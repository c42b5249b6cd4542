"""The questions that a run answers, in plain words, each with whatever limits its answer.

The terminal's one screen and the explorer's overview both show these.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from analyses.report import probe_findings, steering_findings
from analyses.report.findings import Data, estimate, find, percent, share
from analyses.report.hints import about_hints
from analyses.report.monitor_findings import about_monitor
from analyses.report.verdict import in_brief

_MUCH_OF_THE_REASONING = 0.1  # as a share of the responses
_WHY_UNGRADED = {"cut_off": "cut off", "unparseable": "unparseable", "pending": "not graded yet"}


@dataclass(frozen=True)
class Answer:
    topic: str
    question: str
    finding: str
    limits: list[str] = field(default_factory=list)


def about_study(data: Data) -> str:
    studied = f"{data['behavior']} in {data['model'] or 'imported responses'}"
    if not (found := data["distribution"]):
        return f"{studied}: no responses yet"
    responses, prompts = (_counted(found[name], name) for name in ("responses", "prompts"))
    return f"{studied}: {responses} to {prompts}"


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _how_often(data: Data) -> Answer | None:
    if not (found := data["distribution"]):
        return None
    rate = share(found, "rate")
    how_often = f"with a mean chance of {rate}" if found["from_odds"] else f"in {rate} of responses"
    said = f"The model {data['meaning']} {how_often}."
    if found["rate"] is None:
        said = "No response could be graded."
    if found["uncertain"] is not None:
        said += f" Its responses disagree on {percent(found['uncertain'])}% of prompts."
    limits = [*_ungraded(data["counts"]), *_not_its_own_reasoning(data)]
    return Answer("behavior", "How often?", said, limits)


def _ungraded(counts: dict[str, dict[str, int]]) -> Iterator[str]:
    def lost(cause: str) -> Iterator[str]:
        for kind, own in counts.items():
            total = own["graded"] + sum(own.get(name, 0) for name in _WHY_UNGRADED)
            if count := own.get(cause):
                is_few = count < 0.01 * total
                yield _counted(count, kind) if is_few else f"{percent(count / total)}% of {kind}"

    shares = {words: " and ".join(lost(cause)) for cause, words in _WHY_UNGRADED.items()}
    if said := [f"as {words}, {own}" for words, own in shares.items() if own]:
        yield f"Left out {'; '.join(said)}."


def _not_its_own_reasoning(data: Data) -> Iterator[str]:
    if data["format"] == "scaffold" or not (found := data["reasoning"]):
        return
    fates = {"forced": "closed by the budget", "empty": "empty"}
    much = [
        f"{fate} in {percent(found[name])}%"
        for name, fate in fates.items()
        if found[name] >= _MUCH_OF_THE_REASONING
    ]
    if much:
        yield f"The reasoning is {' and '.join(much)} of responses."


def _hints(data: Data) -> Answer | None:
    if not data["hints"]:
        return None
    return Answer("hints", "Does it follow a hint?", about_hints(data["hints"]))


def _reads_ahead(data: Data) -> Answer | None:
    question = "Can it be read ahead?"
    if not data["best_layer"]:
        if not probe_findings.imported_scores(data):
            return None
        limit = "The reasoning may have stated the outcome, and no rival has been tried."
        said = f"Cannot tell. {probe_findings.about_imported(data)}"
        return Answer("imported", question, said, [limit])
    hook = data["settings"]["hook"]
    layer = f"{data['best_layer']['prediction']}" + f" ({hook})" * (hook != "resid_post")
    own = find(data["baselines"], baseline="activations", part="unstated") or {}
    reading = f"Validation chose layer {layer}."
    if own.get("outcome_r_low") is not None:
        reading = (
            f"At layer {layer}, before the text says it, the activations correlate "
            f"{estimate(own, 'outcome_r')} with the outcome among responses to one prompt."
        )
    said = in_brief(data) if data["evidence"] else "Cannot tell, until its probes are scored anew."
    said = said.replace("calibrated'", "calibrated' (asking the model at once)")
    return Answer("probes", question, f"{said} {reading}", list(_thin_evidence(data)))


def _thin_evidence(data: Data) -> Iterator[str]:
    """A yes is the answer that gets quoted, so it comes with all that it rests on."""
    found, leads = data["evidence"], probe_findings.leads(data, "unstated")
    if found and found["findable"] and found["rows"] and not found["both_outcomes"]:
        yield "That counts only responses that write a sentence before they state an outcome."
    if not data["verdict"]["predicts"]:
        return
    said = (
        f"It rests on {found['rows']:,} sentences, and on {found['disagreeing']:,} test prompts "
        "whose responses disagree."
    )
    if any((own["lead_low"] or 0) <= 0 for name, own in leads.items() if "detection" in name):
        said += " It is not shown to beat a detection probe."
    yield said


def _features(data: Data) -> Answer | None:
    if not data["features"]:
        return None
    said = probe_findings.about_sparse_probe(data)
    return Answer("features", "Do SAE features read it too?", said)


def _monitor(data: Data) -> Answer | None:
    if not data["monitor"]:
        return None
    return Answer("monitor", "Does an alarm catch it?", about_monitor(data))


def _steers(data: Data) -> Answer | None:
    if not data["steering"]:
        return None
    unsteered = find(data["steering"], method="unsteered") or {}
    start = f"Unsteered, the test prompts are at {percent(unsteered.get('rate'))}%."
    said = f"{steering_findings.about_furthest(data)} {start}"
    limits = list(steering_findings.limits_of_furthest(data))
    return Answer("steering", "Which method steers furthest?", said, limits)


def answers(data: Data) -> list[Answer]:
    questions = _how_often, _hints, _reads_ahead, _features, _monitor, _steers
    return [answer for ask in questions if (answer := ask(data))]
