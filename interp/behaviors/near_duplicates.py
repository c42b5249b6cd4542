"""Merging the groups of prompts that are worded almost alike."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from interp.behaviors.prompts import words_of
from interp.text.prompt import Prompt

MIN_OVERLAP = 0.8  # shared word pairs, as a share of all the word pairs of two texts
_FRAME_SHARE = (
    0.9  # pairs that so many of a file's texts hold are its frame, such as an instruction
)
_FEWEST_FOR_A_FRAME = 20  # texts
_FEWEST_OWN_PAIRS = 8  # with fewer beside the frame, a text only fills in a name or a number
_NEIGHBOURS = 50  # texts that each is compared with, for each of its rarest pairs

Pairs = set[tuple[str, str]]


def merge_near_duplicates(prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Prompt]:
    """Join the groups of prompts whose `texts` are alike. The order of prompts has no effect."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    in_order = sorted(zip(texts, (prompt.group for prompt in prompts), strict=True))
    pairs, groups = _word_pairs([text for text, _ in in_order]), [group for _, group in in_order]
    counts = Counter(pair for of_text in pairs for pair in of_text)
    clusters = DisjointSet(groups)
    # Texts that overlap enough must share one of their rarest pairs, so only those are indexed.
    holders: dict[object, deque[int]] = defaultdict(lambda: deque(maxlen=_NEIGHBOURS))
    for i, own in enumerate(pairs):
        rarest = sorted(own, key=lambda pair: (counts[pair], pair))
        rarest = rarest[: len(rarest) - int(MIN_OVERLAP * len(rarest)) + 1]
        rarest = [pair for pair in rarest if counts[pair] > 1]
        for j in {j for pair in rarest for j in holders[pair]}:
            shared = len(own & pairs[j])
            if shared >= MIN_OVERLAP * (len(own) + len(pairs[j]) - shared):
                clusters.merge(groups[i], groups[j])
        for pair in rarest:
            holders[pair].append(i)
    return _regrouped(prompts, clusters)


def merge_named(prompts: Sequence[Prompt], names: Iterable[tuple[str, str]]) -> list[Prompt]:
    """Join the groups of prompts whose ids come with the same name, unless that is empty."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, first = {prompt.id: prompt.group for prompt in prompts}, dict[str, str]()
    clusters = DisjointSet(groups.values())
    for id, name in names:
        clusters.merge(groups[id], first.setdefault(name, groups[id]) if name else groups[id])
    return _regrouped(prompts, clusters)


def _regrouped(prompts: Sequence[Prompt], clusters: Any) -> list[Prompt]:
    names = {clusters[name]: name for name in map(min, clusters.subsets())}
    return [replace(prompt, group=names[clusters[prompt.group]]) for prompt in prompts]


def _word_pairs(texts: Sequence[str]) -> list[Pairs]:
    pairs = [set(pairwise(words_of(text))) for text in texts]
    counts = Counter(pair for of_text in pairs for pair in of_text)
    least = max(_FEWEST_FOR_A_FRAME, _FRAME_SHARE * len(texts))
    frame = {pair for pair, count in counts.items() if count >= least}
    # A frame is left out where it would outweigh the rest.
    return [
        own - frame if _FEWEST_OWN_PAIRS <= len(own - frame) <= len(own) / 2 else own
        for own in pairs
    ]
