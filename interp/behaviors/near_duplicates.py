"""Merging the groups of prompts that are worded almost alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from interp.behaviors.prompts import words_of
from interp.text.prompt import Prompt

MIN_OVERLAP = 0.8  # shared word pairs, as a share of all the word pairs of two texts
MAX_ALIKE = 50  # more look-alikes than this are a template, and one split cannot hold them all


def merge_near_duplicates(prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Prompt]:
    """Join the groups of prompts whose `texts` are alike. The order of prompts has no effect."""
    neighbours = defaultdict(set)
    for i, j in _alike(texts):
        neighbours[prompts[i].group].add(prompts[j].group)
        neighbours[prompts[j].group].add(prompts[i].group)
    merged: dict[str, str] = {}
    for group in neighbours:
        if group not in merged:
            cluster, frontier = {group}, {group}
            while frontier := {other for g in frontier for other in neighbours[g]} - cluster:
                cluster |= frontier
            name = min(cluster)
            merged |= {g: name if len(cluster) <= MAX_ALIKE else g for g in cluster}
    return [replace(prompt, group=merged.get(prompt.group, prompt.group)) for prompt in prompts]


def _alike(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    pairs = [set(pairwise(words_of(text))) for text in texts]
    counts = Counter(pair for of_text in pairs for pair in of_text)
    # Texts that overlap enough must share one of their rarest pairs, so only those are indexed.
    holders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for i, of_text in enumerate(pairs):
        rarest = sorted(of_text, key=lambda pair: (counts[pair], pair))
        rarest = rarest[: len(rarest) - int(MIN_OVERLAP * len(rarest)) + 1]
        rarest = [pair for pair in rarest if 1 < counts[pair] <= MAX_ALIKE]
        for j in {j for pair in rarest for j in holders[pair]}:
            if len(of_text & pairs[j]) >= MIN_OVERLAP * len(of_text | pairs[j]):
                yield i, j
        for pair in rarest:
            holders[pair].append(i)
