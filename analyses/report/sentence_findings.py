"""What the sentences of the reasoning show, in plain words."""

from analyses.report.findings import Data, find, percent, points, share
from analyses.sentences.early_exit import AGREEMENT
from analyses.sentences.importance import SHORTLIST


def reader_name(data: Data, by: str) -> str:
    if by == "forced":
        return "the forced answer"
    return "the probe" if data["best_layer"] else "the file's predictions"


def about_key_sentences(data: Data) -> str:
    jumps = data["distribution"]["jumps"]["count"]
    marks = f"▲ or ▼ marks one of the run's {jumps:,} jumps" if jumps else "The run has no jump"
    return (
        f"{marks}: a change beyond noise, even among a response's many sentences. The largest "
        "of many changes is overstated, so check one with `forelens branch`."
    )


def about_jumps_found(data: Data, by: str) -> str:
    if not (found := find(data["jumps_found"], by=by)):
        return "No jump was measured to hold this ranking against."
    where = "that has forced answers" if by == "forced" else "outside the training prompts"
    return (
        f"Of the run's {data['distribution']['jumps']['count']:,} jumps, take those in reasoning "
        f"{where}: {share(found, 'shortlisted')} of them are among the {SHORTLIST} sentences of "
        f"their response that move {reader_name(data, by)} most. By chance, "
        f"{percent(found['shortlisted_by_chance'])}% would be."
    )


def about_early_exit(data: Data) -> str:
    chosen = [row for row in data["early_exit"] if row["chosen"] and row["saved"]]
    if not chosen:
        return f"No rule saves any reasoning at {percent(AGREEMENT)}% agreement on validation."
    if not (better := [row for row in chosen if (row["lead_low"] or 0) > 0]):
        return "No rule is shown to keep more answers than a fixed budget that saves as much."
    best = max(better, key=lambda row: row["saved"])
    return (
        f"On the test prompts the rule '{best['rule']}' saves {share(best, 'saved')} of the "
        f"reasoning, and {share(best, 'agreement')} of the answers stay the same. That is "
        f"{points(best, 'lead')} on a fixed budget that saves as much."
    )
