"""Do the sentences that move the outcome begin with particular words?"""

import sys

from analyses import Report, show

rows = Report(sys.argv[1]).tables()["sentences"].query("part != 'answer'").dropna(subset="change")
rows = rows.assign(opening=rows["text"].str.split().str[:2].str.join(" "))
by_opening = rows.groupby("opening").agg(
    sentences=("change", "size"), change=("change", "mean"), importance=("importance", "mean")
)
show(by_opening.nlargest(10, "sentences").reset_index())
