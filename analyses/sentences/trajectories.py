"""A response's probability from sentence to sentence: its noise, its jumps and its commitment."""

import numpy as np
import pandas as pd
from scipy import special
from scipy.stats import hypergeom

from interp.stats.intervals import binomial_bounds
from interp.stats.rows import final_answer_rows, response_ids

FALSE_ALARM_RATE = 0.05  # for a whole response, however many steps it has
COMMITTED = 0.9


def trajectory(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of one response or many, with these columns added:

    probability, low, high   the rollouts' mean and its 95% interval; NaN without rollouts
    jump                     whether the probability changed here by more than noise
    resampled                whether the response has rollouts past its prompt
    whole                    whether it has them at every step
    commit_step              where it settled on its grade; NaN if it did not, or is not known

    Only a whole response has jumps and a commitment: between two cuts, nothing says at which
    sentence the probability moved.
    """
    steps = rows["step"].to_numpy()
    count, grade = rows["count"].to_numpy(float), rows["grade"].to_numpy(float)
    total = np.where(count > 0, rows["total"].to_numpy(float), 0)
    mean = np.divide(total, count, out=np.full(len(rows), np.nan), where=count > 0)
    final = final_answer_rows(rows)
    # A finished answer's grade is known exactly, and is no sample of rollouts.
    sampled = (count > 0) & ~final
    noisy = sampled & ~np.asarray(rows.get("exact", False))
    low, high = (np.where(noisy, bound, mean) for bound in binomial_bounds(total, count))

    # A step whose rollouts were all ungradable was resampled nonetheless.
    tried = (count > 0) | (np.asarray(rows.get("drawn", 0)) > 0)
    in_reasoning = (rows["part"] != "answer").to_numpy()
    jump, resampled, whole = np.zeros((3, len(rows)), dtype=bool)
    commit = np.full(len(rows), np.nan)
    for response in rows.groupby(response_ids(rows)).indices.values():
        response = response[np.argsort(steps[response])]
        seen, last = response[sampled[response]], response[-1]
        only_an_answer = len(response) == 2 and final[last]
        if not len(seen) or not (steps[seen[-1]] > 0 or only_an_answer):
            continue
        resampled[response] = True
        if not _is_whole(tried[response[1:-1]], in_reasoning[response[1:-1]].sum()):
            continue
        whole[response] = True
        jump[seen[_jumps(total[seen], count[seen])]] = True
        if not np.isnan(grade[last]):
            agreeing = total[seen] if grade[last] > 0.5 else count[seen] - total[seen]
            candidates = np.append(steps[seen], steps[last] if final[last] else np.nan)
            commit[response] = candidates[_commitment(agreeing.clip(0), count[seen])]
    return rows.assign(
        probability=mean,
        low=low,
        high=high,
        jump=jump,
        resampled=resampled,
        whole=whole,
        commit_step=commit,
    )


def _is_whole(tried: np.ndarray, reasoning: int) -> bool:
    """Imported rollouts may stop just short of the end of a long reasoning, with no gap before."""
    reach = int(tried.sum())
    return bool(tried[:reach].all()) and reach >= min(len(tried), max(10, 0.9 * reasoning))


def _jumps(total: np.ndarray, count: np.ndarray) -> list[int]:
    """Binary segmentation: split at the likeliest change while Fisher's exact test allows it.

    Each cut is tried on all the steps either side, which finds lasting shifts, and on its two
    neighbours, which finds spikes. Bonferroni's correction covers both.
    """
    found: list[int] = []
    pending, level = [(0, len(total))], FALSE_ALARM_RATE / max(1, 2 * (len(total) - 1))
    while pending:
        start, stop = pending.pop()
        if stop - start < 2:
            continue
        steps = np.stack([total[start:stop], count[start:stop]])
        before = steps.cumsum(axis=1)[:, :-1]
        left = np.hstack([before, steps[:, :-1]])
        right = np.hstack([steps.sum(axis=1, keepdims=True) - before, steps[:, 1:]])
        best = np.argmax(
            _log_likelihood(left) + _log_likelihood(right) - _log_likelihood(left + right)
        )
        if _fisher(left[:, best], right[:, best]) < level:
            cut = start + 1 + int(best) % (stop - start - 1)
            found.append(cut)
            pending += [(start, cut), (cut, stop)]
    return found


def _log_likelihood(tallies: np.ndarray) -> np.ndarray:
    rate = (tallies[0] / tallies[1]).clip(0, 1)
    return -tallies[1] * (special.entr(rate) + special.entr(1 - rate))


def _fisher(left: np.ndarray, right: np.ndarray) -> float:
    """Two-sided. Fractional totals are rounded toward each other, which errs on the safe side."""
    (few, few_of), (many, many_of) = sorted((left, right), key=lambda tally: tally[0] / tally[1])
    few, many = np.ceil(few - 1e-6), np.floor(many + 1e-6)
    if few / few_of >= many / many_of:
        return 1.0
    return 2 * float(hypergeom.pmf(np.arange(few + 1), few_of + many_of, few + many, few_of).sum())


def _commitment(agreeing: np.ndarray, count: np.ndarray) -> int:
    """The first position from which every running mean is at least `COMMITTED`.

    Running means forgive a stray rollout; a step that is lower beyond noise is not forgiven.
    The position is one past the end if there is none.
    """
    lower_tail = special.betainc(np.maximum(count - agreeing, 1e-9), agreeing + 1, 1 - COMMITTED)
    doubts = np.flatnonzero(lower_tail < FALSE_ALARM_RATE / len(count))
    start = int(doubts[-1]) + 1 if len(doubts) else 0
    surplus = np.append(0, np.cumsum(agreeing[start:] - COMMITTED * count[start:]))
    return start + int(np.argmin(surplus.round(9)))
