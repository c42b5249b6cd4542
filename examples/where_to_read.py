"""Is the future easier to read from the attention's output or the MLP's, and by which reader?"""

import sys

from sklearn.ensemble import RandomForestClassifier

from analyses import Study, show
from interp import fit_probe

study = Study(sys.argv[1])
layer = study.chosen_probe().layer
for hook in ("attn_out", "mlp_out"):
    train, test = (study.activations(s, [layer], hook=hook, pool="mean") for s in ("train", "test"))
    train = train.where(grade=[0, 1])
    forest = RandomForestClassifier(30, random_state=0).fit(train.layer(layer), train.rows["grade"])
    probes = {f"{hook} linear": fit_probe(train, layer), f"{hook} forest": forest}
    show(test.score(**probes).query("part == 'reasoning'"))
