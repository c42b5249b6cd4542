"""The grades of a file of responses, and how they agree with its own labels."""

from collections.abc import Sequence

from analyses.report.findings import Data
from interp.behaviors.response_file import GradedRow
from interp.stats.intervals import binomial_interval


def summary(rows: Sequence[GradedRow]) -> Data:
    grades = [row.grade for row in rows]
    return {
        "labels": grades,
        "ones": grades.count(1),
        "zeros": grades.count(0),
        "ungradable": grades.count(None),
        "cut_off": sum(row.is_cut_off for row in rows),
        "agreement": agreement(rows),
    }


def agreement(rows: Sequence[GradedRow]) -> Data | None:
    """`rate` is over the labelled rows that got a grade. Rows count from 1."""
    labelled = {place: row for place, row in enumerate(rows, 1) if row.label is not None}
    if not labelled:
        return None
    graded = sum(row.grade is not None for row in labelled.values())
    agreed = sum(row.grade == row.label for row in labelled.values())
    return {
        "labelled": len(labelled),
        "graded": graded,
        "agreed": agreed,
        **binomial_interval(agreed, graded).columns("rate"),
        "differences": [
            {"row": place, "label": row.label, "grade": row.grade, "response": row.response}
            for place, row in labelled.items()
            if row.grade != row.label
        ],
    }
