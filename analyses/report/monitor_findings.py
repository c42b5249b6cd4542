"""What a monitor catches, in plain sentences."""

from math import ceil

from analyses.report.findings import Data, Row, find, interval, points, share
from analyses.report.probe_findings import title


def tokens(row: Row, name: str) -> str:
    if row[name] is None:
        return "–"
    bounds = interval(row, name, lambda value: f"{round(value):,}")
    return f"{round(row[name]):,}" + f" ({bounds})" * bool(bounds)


def about_monitor(data: Data) -> str:
    about, ours = data["alarm"], data["monitor"][0]
    if ours["threshold"] is None:
        return _what_is_needed(about)
    limit = f"{100 * about['false_alarms']:g}%"
    said = [f"Set for at most {limit} false alarms, the probe"]
    if ours["false_alarms"] is None:
        said.append(f"sounds on {share(ours, 'alarms')} of {about['tried']:,} responses.")
    else:
        said.append(
            f"raises {share(ours, 'false_alarms')} on {about['zeros']:,} responses graded 0."
        )
        if (ours["false_alarms_low"] or 0) > about["false_alarms"]:
            said.append("So its threshold does not hold on these.")
    if ours["caught"] is not None:
        said += _what_is_caught(about, ours) + _against_rivals(data)
    if shared := about.get("shared_prompts"):
        said.append(f"{shared:,} prompts that it was fitted on are left out.")
    return " ".join(said)


def _what_is_needed(about: Row) -> str:
    held = (
        f"{about['responses']:,} held-out responses are graded 0, on {about['prompts']:,} prompts"
    )
    said = (
        f"No threshold can be held to {100 * about['false_alarms']:g}% false alarms: only {held}. "
        f"That needs {about['more_responses']:,} more such responses, each to a new prompt"
    )
    if about["more_prompts"] is None:
        return f"{said}."
    said += f", or about {about['more_prompts']:,} more training or validation prompts like these."
    if (lowest := ceil(1000 * about["lowest_rate"]) / 1000) < 1:
        said += f" Those that there are allow --false-alarms {lowest:g}."
    return said


def _what_is_caught(about: Row, ours: Row) -> list[str]:
    caught = f"Of {about['ones']:,} graded 1 it catches {share(ours, 'caught')}"
    if not about["findable"]:
        return [f"{caught}. No grader finds where the text states it, so that may be detection."]
    return [f"{caught}, and {share(ours, 'early')} before the text states an outcome."]


def _against_rivals(data: Data) -> list[str]:
    rivals = [row for row in data["monitor"] if row["gain"] is not None]
    if not (rivals := [row for row in rivals if row["reader"] != "activations"]):
        return []
    best = min(rivals, key=lambda row: (row["gain"], -row["caught"]))
    side = "ahead of" if (best["gain_low"] or 0) > 0 else "not shown to be ahead of"
    side = "behind" if (best["gain_high"] or 0) < 0 else side
    rival = f"its best rival, '{title(best['reader'])}'"
    said = [f"It is {side} {rival}: {points(best, 'gain')}."]
    if not find(data["monitor"], reader="embeddings"):
        said.append(f"The rival '{title('embeddings')}' could not be fitted.")
    return said
