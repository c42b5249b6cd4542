"""Gathering a `Reading` from the passes over successive chunks of its trunk."""

from math import isnan

from jaxtyping import Float
from torch import Tensor

from interp.engine.forward.wiring import Means
from interp.engine.requests import Read, Reading, Residual
from interp.engine.transfer import upload
from interp.errors import ForelensError


class ReadProgress:
    """Nothing here waits for the device until the last chunk."""

    def __init__(self, read: Read, means: Means) -> None:
        self.read, self.reading, self._means = read, Reading(), means
        self._kept, self._summed, self._scored = map(
            set, (read.positions, read.summed, read.scored)
        )
        self._averaged = range(0)
        if means.columns and self._kept:
            start = min(self._kept) if read.start is None else read.start
            self._averaged = range(start, max(self._kept) + 1)
        self._found: dict[int, Residual] = {}
        self._logprobs: list[Float[Tensor, ""]] = []

    def residuals_in(self, chunk: range) -> list[int]:
        wanted = self._kept, self._summed, self._averaged
        return [place for place in chunk if any(place in own for own in wanted)]

    def logits_in(self, chunk: range) -> list[int]:
        return [place for place in chunk if place + 1 in self._scored]

    def take(
        self,
        chunk: range,
        residuals: Float[Tensor, "read layer d_model"],
        logits: Float[Tensor, "scored vocab"] | None,
    ) -> None:
        reading, places = self.reading, self.residuals_in(chunk)
        self._keep(places, residuals)
        if summed := [row for row, place in enumerate(places) if place in self._summed]:
            total = residuals[upload(summed, residuals.device)].float().sum(0)
            before = reading.residual_sum
            reading.residual_sum = total if before is None else before + total
        if logits is not None and len(logits):
            targets = [[self.read.trunk.tokens[place + 1]] for place in self.logits_in(chunk)]
            chosen = logits.gather(1, upload(targets, logits.device))[:, 0].float()
            self._logprobs.append((chosen - logits.float().logsumexp(-1)).sum())
        if chunk.stop == len(self.read.trunk.tokens):
            reading.residuals = [self._found[place] for place in self.read.positions]
            reading.logprob = sum(map(float, self._logprobs), 0.0)
            if any(one.isnan().any() for one in reading.residuals[-1:]) or isnan(reading.logprob):
                raise ForelensError(
                    "The model's activations are not finite. Try float32 or bfloat16."
                )

    def _keep(self, places: list[int], residuals: Float[Tensor, "read layer d_model"]) -> None:
        since = sum(place < self._averaged.start for place in places)
        for row, place in enumerate(places):
            if place in self._averaged and (place in self._kept or place == places[-1]):
                self._means, since = self._means.plus(residuals[since : row + 1]), row + 1
            if place in self._kept:
                self._found[place], self._means = self._means.close(residuals[row])
