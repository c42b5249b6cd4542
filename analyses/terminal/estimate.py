"""What `--dry-run` prints."""

from rich.console import Group

from analyses.report.findings import Data, number
from analyses.terminal.style import plain, table


def estimate_table(found: Data) -> Group:
    made = table("estimate for the whole study", "")
    for name, count in found["tokens"].items():
        made.add_row(f"tokens: {name}", f"{count:,}")
    speed = f"{found['tokens_per_second']:,.0f} tokens a second"
    made.add_row(f"hours, at {speed}", number(found["seconds"] / 3600))
    made.add_row("GB for weights, keys and values", number(found["memory_gb"]))
    made.add_row("GB on disk", number(found["disk_gb"]))
    trial = found["trial"]
    source = "of the run's" if trial["stored"] else "trial"
    about = f"From {trial['responses']:,} {source} responses of about {trial['tokens']:.0f} tokens"
    about += f"; {trial['cut_off']} cut off."
    if trial["unfinished"]:
        about += (
            f" {trial['unfinished']} had not ended in time, so that length is a guess between "
            f"{trial['fewest_tokens']:.0f} and {trial['most_tokens']:.0f}, and every figure scales "
            "with it. Once the run holds a dozen responses, their lengths are used."
        )
    return Group(made, plain(about, "italic"))
