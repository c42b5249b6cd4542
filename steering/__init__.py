"""Ways to steer a response, and the controls to hold them against."""

from steering.edits import AddVector, ProjectOut
from steering.fpcg import FPCG, Sentence
from steering.live import generate
from steering.policies import BestOfN, Instruction, Policy, Unsteered
from steering.vectors import Vector

__all__ = [
    "FPCG",
    "AddVector",
    "BestOfN",
    "Instruction",
    "Policy",
    "ProjectOut",
    "Sentence",
    "Unsteered",
    "Vector",
    "generate",
]
