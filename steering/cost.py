"""What a response is expected to take, for the time left and for a dry run."""

from typing import NamedTuple


class Lengths(NamedTuple):
    """Of the mean unsteered response, in tokens."""

    prompt: float
    response: float
    reasoning: float
    sentence: float
    until_settled: float  # how far a rollout has to go
    format: str

    @property
    def sentences(self) -> float:
        return self.response / self.sentence

    @property
    def asked(self) -> float:
        """At how many places its answer can be asked for."""
        return 1 + (self.response if self.format == "none" else self.reasoning) / self.sentence


class Tokens(NamedTuple):
    sampled: float = 0
    read: float = 0  # known beforehand, and so computed in one pass


FORCING_TOKENS = 8  # about, to close the reasoning and lead up to the answer
_CLOSING_TOKENS = 4


def asking_tokens(question: str, lengths: Lengths) -> float:
    """About what a pool that asks adds to a response."""
    if question:
        return (1 + lengths.sentences) * len(question) / 4
    return 0 if lengths.format == "none" else lengths.asked * _CLOSING_TOKENS
