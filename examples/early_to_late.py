"""Does a probe that has seen only the first sentences still read the later ones?"""

import sys

from analyses import Study, show
from interp import fit_probe

study = Study(sys.argv[1])
train, test = (study.activations(split).where(part="reasoning") for split in ("train", "test"))
layer, half = study.chosen_probe().layer, train.rows["step"].median()
# By step, and not by third: a live probe cannot know how long a response will be.
early, late = (train.select((train.rows["step"] >= half) == side) for side in (False, True))
probes = {"fit on early,": fit_probe(early, layer), "fit on late,": fit_probe(late, layer)}
show(test.select(test.rows["step"] >= half).score(**probes).query("part == 'reasoning'"))
