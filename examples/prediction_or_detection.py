"""Is what the model will do read from the same direction as what it has done?"""

import sys

from analyses import Study, show
from interp import fit_probe

study = Study(sys.argv[1])  # any run folder, such as forelens-demo
train, test = study.activations("train"), study.activations("test")
layer = study.chosen_probe().layer
predict, detect = fit_probe(train, layer), fit_probe(train.where(part="answer"), layer)
show(test.score(predict=predict, detect=detect))
print(f"cosine at layer {layer}: {predict.direction @ detect.direction:.2f}")
