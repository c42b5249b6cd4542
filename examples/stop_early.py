"""Does the model behave the same when its reasoning is closed as soon as the probe is sure?"""

import sys

from analyses import Study, show
from steering import EarlyExit, Unsteered

study = Study(sys.argv[1])  # of a model that marks its reasoning
probe = study.chosen_probe()
exits = [EarlyExit(probe, threshold) for threshold in (0.8, 0.95)]
show(study.compare(Unsteered(), *exits, responses=1))
