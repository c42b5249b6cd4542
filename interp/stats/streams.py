"""Random numbers by name, so that none depends on the batch or on the order of the work."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def stream(*name: int | str) -> int:
    """The random stream with this name, such as (seed, prompt, response, "rollout", cut, 3)."""
    name = tuple(one.item() if isinstance(one, np.generic) else one for one in name)
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest())


def uniforms(streams: Sequence[int], numbers: Sequence[int]) -> Float[np.ndarray, " draw"]:
    """SplitMix64, which reaches any number of a stream directly."""
    step = np.uint64(0x9E3779B97F4A7C15)
    state = np.array(streams, np.uint64) + (np.array(numbers, np.uint64) + np.uint64(1)) * step
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) * 2.0**-53
