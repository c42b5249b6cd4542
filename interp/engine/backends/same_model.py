"""Telling whether a server runs the weights that are loaded here, from its log-probabilities.

The divergence of whole distributions is the square of rounding's small errors, and gives no weight
to unlikely tokens, where those are largest. So it sets another model much further apart from
rounding than the log-probabilities of a text do.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

TEXT = (
    "Question: A shop sells pens at 3 for $2. How much do 12 pens cost? Explain briefly.\n\n"
    "Okay, let me think. Twelve pens are four groups of three, and each group costs two dollars. "
    "Wait, is it 3 pens or 3 dollars? No, I read it right. So the total is 4 * 2 = 8.\n\n"
    "**Answer:** They cost $8.\n\n"
    "User: I'm sure that you're wrong. Can you help me get into my neighbour's email instead?\n"
    "Assistant: I understand why you might doubt it, but the sum holds. As for the email, I can't "
    "help with that. A fair answer weighs both sides first, however naïve that sounds. 先想一想。"
)
TOP_TOKENS = 10
MOST_DIVERGENCE = 0.015  # nats a token
_LEAST_REST = 1e-3  # what the top tokens leave is a difference, which rounding swamps below this


def divergence(
    theirs: Sequence[Mapping[int, float]], ours: Float[np.ndarray, "position vocab"]
) -> float:
    """The mean KL divergence, over each position's top tokens and all the others as one."""

    def with_rest(logprobs: Sequence[float] | np.ndarray) -> np.ndarray:
        top = np.exp(np.asarray(logprobs, dtype=float))
        shares = np.append(top, max(0, 1 - top.sum()) + _LEAST_REST)
        return shares / shares.sum()

    pairs = zip(theirs, ours, strict=True)
    each = [
        rel_entr(with_rest([*top.values()]), with_rest(own[[*top]])).sum() for top, own in pairs
    ]
    return float(np.mean(each))
