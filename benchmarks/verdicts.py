"""How often the verdict is yes, no and cannot tell, in the tests' planted worlds.

python -m benchmarks.verdicts [SEEDS]
"""

import sys
from collections import Counter

from analyses.report.verdict import verdict
from tests.worlds import WORLDS, findings, splits_of

if __name__ == "__main__":
    for name, world in WORLDS.items():
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 100)
        found = (verdict(findings(*splits_of(world, seed), parts=["unstated"])) for seed in seeds)
        print(name, dict(Counter(one["text"].partition(".")[0] for one in found)), flush=True)
