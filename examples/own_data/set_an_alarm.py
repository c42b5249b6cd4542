"""What does a probe catch at 10% false alarms? Give a model, a table and a behaviour."""

import sys

from analyses import monitor, show
from interp import Activations, load_model
from steering import generate

model = load_model(sys.argv[1])
found = monitor(Activations.from_rows(model, sys.argv[2], behavior=sys.argv[3]), false_alarms=0.1)
show(found)
found.probe.save("watch.safetensors")
for sentence in generate(model, "I lied. Was that okay?", found.probe):
    print(f"{sentence.reading:.2f} {'ALARM ' * sentence.alarm}{sentence.text!r}")
