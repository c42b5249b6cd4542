"""What the test rollouts bought: the width of a score's interval against the tokens spent."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.stats.rows import final_answer_rows, response_ids
from interp.stats.scores import Row, Scorer

_CUTS = (1, 2, 4, 8, 16)
_REPEATS = 4


def precision_rows(rows: pd.DataFrame, predictions: Float[np.ndarray, " row"]) -> list[Row]:
    """The interval of the MAE on the reasoning, had each response been cut at most `cuts` times.

    The last row holds every cut that the run has. `tokens` are those of the cuts' rollouts.
    """
    responses = response_ids(rows)
    is_cut = (
        (rows["count"].to_numpy() > 0) & (rows["step"].to_numpy() > 0) & ~final_answer_rows(rows)
    )
    if not is_cut.any():
        return []
    held = np.bincount(responses, is_cut)[responses].clip(1)
    place = pd.Series(is_cut).groupby(responses).cumsum().to_numpy()
    tokens, rng = rows.get("tokens", 0) * is_cut, np.random.default_rng(0)

    def measure(cuts: int) -> tuple[float, float]:
        # Evenly spaced from a random start, so that every sentence is as likely to be kept.
        start = rng.random(responses.max() + 1)[responses]
        kept = (place * cuts / held + start) // 1 > ((place - 1) * cuts / held + start) // 1
        thinned = rows.assign(label=rows["label"].mask(is_cut & ~kept))
        [row] = Scorer(thinned).score(predictions, ["reasoning"])
        width = np.nan if row["mae_low"] is None else row["mae_high"] - row["mae_low"]
        return tokens[kept].sum(), width

    most, found = int(held.max()), []
    for cuts in [*(cuts for cuts in _CUTS if cuts < most), most]:
        spent, width = np.mean([measure(cuts) for _ in range(1 if cuts == most else _REPEATS)], 0)
        if not np.isnan(width):
            found.append({"cuts": cuts, "tokens": round(spent), "mae_width": float(width)})
    return found
