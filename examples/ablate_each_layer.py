"""Which layers' attention does the model need to turn its reasoning into an answer?"""

import sys

from analyses import Study, show
from steering import ablate

study = Study(sys.argv[1])
trace, depth = study.traces("test")[0], study.model.cfg.n_layers
step, layers = trace.reasoning_sentences - 1, range(0, depth, max(1, depth // 4))
found = {layer: study.branch(trace, step, hooks=ablate(trace, layer)) for layer in layers}
show([{"layer": n, "rate": own.rate, "difference": own.difference} for n, own in found.items()])
