"""The engine behind sampling, resampling, steering and reading."""

from interp.engine.decoding.jobs import Event
from interp.engine.decoding.sampler import SamplingParams
from interp.engine.engine import Engine, Params

__all__ = ["Engine", "Event", "Params", "SamplingParams"]
