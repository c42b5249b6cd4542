"""Does writing along the probe's direction steer as well as choosing by it?"""

import sys

from analyses import Study, show
from steering import FPCG, AddVector, Unsteered

study = Study(sys.argv[1])
probe = study.chosen_probe("linear")
vector = study.vector(probe.layer).along(probe.direction, "probe")
writes = [AddVector(vector, multiplier, scope="reasoning") for multiplier in (0.1, 0.2)]
show(study.compare(Unsteered(), FPCG(probe, candidates=4), *writes, responses=1))
