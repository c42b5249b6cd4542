"""What `grade` prints for a file of responses."""

from rich.console import Group

from analyses.report.findings import Data
from analyses.terminal.style import one_line, plain, table

_CHARACTERS_SHOWN = 80  # of each end of a response


def grades_table(found: Data) -> Group:
    """Every grade; or, if the file has labels, those that differ from them."""
    said = "{ones} graded 1, {zeros} graded 0, {ungradable} ungradable".format(**found)
    said += f", of which {found['cut_off']} were cut off." if found["cut_off"] else "."
    if not (agreement := found["agreement"]):
        made = table("row", "grade")
        for place, grade in enumerate(found["labels"], 1):
            made.add_row(str(place), _named(grade))
        return Group(made, plain(said, "italic"))
    made = table("row", "label", "grade", "response", text_columns=4)
    for row in agreement["differences"]:
        figures = str(row["row"]), str(row["label"]), _named(row["grade"])
        made.add_row(*figures, one_line(_both_ends(row["response"])))
    shown = [made] if agreement["differences"] else []
    return Group(*shown, plain(said, "italic"), plain(_about(agreement), "bold"))


def _about(found: Data) -> str:
    if not found["graded"]:
        return f"None of the {found['labelled']:,} labelled rows could be graded."
    return (
        "Agreement with `label`: {agreed:,} of {graded:,} graded rows, {rate:.1%} (95% interval "
        "{rate_low:.1%} to {rate_high:.1%}). Labelled rows with no grade: {ungraded:,}."
    ).format(**found, ungraded=found["labelled"] - found["graded"])


def _named(grade: int | None) -> str:
    return "ungradable" if grade is None else str(grade)


def _both_ends(text: str) -> str:
    is_short = len(text) <= 2 * _CHARACTERS_SHOWN
    return text if is_short else f"{text[:_CHARACTERS_SHOWN]} … {text[-_CHARACTERS_SHOWN:]}"
