"""Results as a notebook shows them. Users' and models' text stays text."""

from html import escape

import pandas as pd

_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or a notebook typesets what lies between two $ signs


def paragraph(text: str) -> str:
    return f'<p class="{_NO_MATHS}">{escape(text)}</p>'


def html_table(frame: pd.DataFrame, most_rows: int | None = None) -> str:
    shape = {"max_rows": most_rows, "index": False, "border": 0, "classes": _NO_MATHS}
    return frame.to_html(na_rep="", float_format="{:.3g}".format, **shape)
