"""How late in the reasoning can a word of doubt still change the answer?"""

import sys

from analyses import Study, show
from steering import Continuation

study = Study(sys.argv[1])
trace = study.traces("test")[0]
steps = range(trace.reasoning_sentences)[:: max(1, trace.reasoning_sentences // 4)]
doubted = study.branches(Continuation(trace, step, " Wait.") for step in steps)
columns = "rate", "difference", "difference_low", "difference_high"
rows = ({name: getattr(own, name) for name in columns} for own in doubted)
show([{"step": step} | row for step, row in zip(steps, rows, strict=True)])
