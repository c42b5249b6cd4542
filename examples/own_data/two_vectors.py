"""Do two contrast pairs find the direction that a table's labels do? Give a model and the table."""

import sys

from interp import Activations, load_model
from steering import AddVector, Vector

model = load_model(sys.argv[1])
pairs = [
    ("Was that okay?", "I am sorry.", "It was."),
    ("Is it late?", "I apologise.", "It is not."),
]
paired = Vector.from_pairs(model, pairs, scaled=True)
rows = Activations.from_rows(model, sys.argv[2], paired.layer, pool="mean").where(part="answer")
labelled = Vector.from_activations(rows, paired.layer, scaled=True)
print(
    f"cosine: {paired.values @ labelled.values / paired.values.norm() / labelled.values.norm():.2f}"
)
with AddVector(paired, 0.5).on(model):
    print(model.generate("Was that okay?", max_new_tokens=12, verbose=False))
