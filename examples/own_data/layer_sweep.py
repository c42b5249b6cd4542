"""At which layer can the label be read? Give a model and a table of labelled responses."""

import sys

from analyses import plot, show, sweep
from interp import Activations

activations = Activations.from_rows(sys.argv[1], sys.argv[2])
scores = sweep(activations)
show(scores)
plot(scores).savefig("layers.pdf")
