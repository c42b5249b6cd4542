"""What the sentences of the reasoning show, in plain words."""

from analyses.report.findings import Data, find, percent, points, share
from analyses.sentences.early_exit import AGREEMENT
from analyses.sentences.importance import SHORTLIST

READERS = {"probe": "the probe", "forced": "the forced answer"}


def about_key_sentences(data: Data) -> str:
    jumps = sum(row["jump"] for row in data["key_sentences"] if row["by"] == "rollouts")
    return (
        f"Marked ▲ or ▼: {jumps} beyond noise once a response's many sentences are allowed for. "
        "The largest of many changes is overstated, so check one with `forelens branch`."
    )


def about_jumps_found(data: Data, by: str) -> str:
    if not (found := find(data["jumps_found"], by=by)):
        return "No jump was measured to hold this ranking against."
    return (
        f"Of {found['jumps']:,} measured jumps, {share(found, 'shortlisted')} are among the "
        f"{SHORTLIST} sentences of their response that move {READERS[by]} most; by chance "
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
