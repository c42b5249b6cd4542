"""Behaviours: prompts, a grader, and what a grade of 1 means."""

from interp.behaviors.builtin import BUILTIN
from interp.behaviors.custom import custom_behavior
from interp.behaviors.graders import grader_from_spec
from interp.behaviors.graders.judge import JudgeGrader
from interp.behaviors.loading import load_behavior
from interp.behaviors.response_file import grade_file
from interp.behaviors.scaffolds import scaffold_for
from interp.behaviors.types import Behavior, Grade, Grader, Prompt, Scaffold

__all__ = [
    "BUILTIN",
    "Behavior",
    "Grade",
    "Grader",
    "JudgeGrader",
    "Prompt",
    "Scaffold",
    "custom_behavior",
    "grade_file",
    "grader_from_spec",
    "load_behavior",
    "scaffold_for",
]
