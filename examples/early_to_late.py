"""Does a probe that has seen only the start of the reasoning still read its end?"""

import sys

from analyses import Study, show
from interp import fit_probe

study = Study(sys.argv[1])
train, test = study.activations("train"), study.activations("test")
layer = study.chosen_probe().layer
probes = {f"fit on {part},": fit_probe(train.where(part=part), layer) for part in ("early", "late")}
show(test.score(**probes).query("part in ['early', 'late']"))
