"""Train, validation and test prompts. Near-duplicates stay together, and no prompt ever moves."""

from collections import defaultdict
from collections.abc import Iterable
from math import isnan

from interp.errors import ForelensError
from interp.stats.streams import stream
from interp.text.prompt import Prompt

SPLITS = ("train", "val", "test")
_DEAL = ("train", "test", "val", "train", "train")
FOLDS = len(_DEAL)


def assign_splits(
    prompts: Iterable[Prompt], sizes: dict[str, int], seed: int, assigned: dict[str, list[str]]
) -> dict[str, list[str]]:
    """Extend `assigned` until each split has its size; a split uses the first so many of its ids.

    Test prompts are drawn first, so they do not depend on the size of the other splits. A
    later prompt that resembles an assigned one is left out.
    """
    taken = {prompt_id for ids in assigned.values() for prompt_id in ids}
    groups: dict[str, list[str]] = defaultdict(list)
    for prompt in prompts:
        groups[prompt.group or prompt.id].append(prompt.id)
    groups = {group: ids for group, ids in groups.items() if taken.isdisjoint(ids)}
    total = len(taken) + sum(map(len, groups.values()))
    unassigned = iter(sorted(groups, key=lambda group: stream(seed, "split", group)))
    result = {split: list(assigned.get(split, [])) for split in SPLITS}
    for split in reversed(SPLITS):
        while len(result[split]) < sizes[split]:
            if (group := next(unassigned, None)) is None:
                alike = max(map(len, groups.values()), default=0)
                advice = (
                    f"{alike:,} of them are worded almost alike. If what differs between those is "
                    "what you study, pass --split-alike."
                    if total >= sum(sizes.values()) and alike > 2
                    else "Lower --train, --val or --test."
                )
                raise ForelensError(
                    f"Too few prompts: {total} cannot fill splits of {sizes['train']} train, "
                    f"{sizes['val']} validation and {sizes['test']} test prompts, with "
                    f"near-duplicates kept together. {advice}"
                )
            result[split] += sorted(groups[group])
    return result


def dealt_splits(
    groups: Iterable[str], labels: Iterable[float | None], seed: int = 0, turn: int = 0
) -> dict[str, set[str]]:
    """For responses that are labelled already, the groups of each split: 60, 20 and 20 in 100.

    Groups are dealt like cards, those with a 1 first, so each split has its share of both
    classes. Over `FOLDS` turns, each group is tested once.
    """
    classes: dict[str, set[bool]] = defaultdict(set)
    for group, label in zip(groups, labels, strict=True):
        classes[group] |= set() if label is None or isnan(label) else {bool(label > 0.5)}
    # Groups with both lie between the others, so that each class's are dealt in one run.
    kinds = [{True}, {True, False}, {False}, set()]
    order = sorted(classes, key=lambda own: (kinds.index(classes[own]), stream(seed, "split", own)))
    found: dict[str, set[str]] = {split: set() for split in SPLITS}
    for place, group in enumerate(order):
        found[_DEAL[(place - turn) % FOLDS]].add(group)
    return found
