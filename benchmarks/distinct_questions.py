"""Choose a study's splits so that no two of its questions say nearly the same.

    python benchmarks/distinct_questions.py PUBLISHED

The public two-option sets ask one question in many wordings, which a run's own grouping of
near-duplicates does not always see. This goes by meaning, and writes `splits.json`.
"""

import sys

from published import Published
from torch.nn.functional import normalize

from analyses.probes.text_features import embedded
from analyses.run.splits import assign_splits
from analyses.settings import Settings
from analyses.work.sources import read_behavior
from interp.stats.streams import stream

MOST_ALIKE = 0.65  # the cosine of two questions' embeddings, without their options


def distinct(prompts, count, seed):
    prompts = sorted(prompts, key=lambda prompt: stream(seed, "distinct", prompt.id))
    meanings = normalize(embedded([one.text.partition("\n\nChoices:")[0] for one in prompts]))
    kept = []
    for place, meaning in enumerate(meanings):
        if len(kept) < count and (meanings[kept] @ meaning < MOST_ALIKE).all():
            kept.append(place)
    return [prompts[place] for place in kept]


if __name__ == "__main__":
    published = Published(sys.argv[1])
    settings = Settings(**published.settings)
    sizes = settings.model_dump(include={"train", "val", "test"})
    prompts = read_behavior(settings, None, None).prompts
    chosen = distinct(prompts, sum(sizes.values()), settings.seed)
    published.write_json("splits.json", assign_splits(chosen, sizes, settings.seed, {}))
