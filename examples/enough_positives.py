"""How rare is it? Sample until so many responses show the behaviour, without biasing its rate."""

import sys

from analyses import Study, show

study = Study(sys.argv[1], positives=80, rollouts=0)
study.sample()
found = study.report().data["distribution"]
show([{name: found[name] for name in ("ones", "graded", "rate", "rate_low", "rate_high")}])
