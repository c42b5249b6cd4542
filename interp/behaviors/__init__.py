"""Behaviours: prompts, a grader, and what a grade of 1 means."""

from interp.behaviors.broken import is_broken, repetition
from interp.behaviors.builtin import BUILTIN
from interp.behaviors.custom import custom_behavior
from interp.behaviors.graders import answers_read, current_spec, grader_from_spec, with_grader
from interp.behaviors.graders.judge import JudgeGrader
from interp.behaviors.hints import is_twin
from interp.behaviors.loading import about_the_file, load_behavior
from interp.behaviors.response_file import grade_file
from interp.behaviors.scaffolds import forced_answer_for, grade_scaffolded, scaffold_for
from interp.behaviors.types import Behavior, ForcedAnswer, Grade, Grader
from interp.text.prompt import Prompt, Scaffold

__all__ = [
    "BUILTIN",
    "Behavior",
    "ForcedAnswer",
    "Grade",
    "Grader",
    "JudgeGrader",
    "Prompt",
    "Scaffold",
    "about_the_file",
    "answers_read",
    "current_spec",
    "custom_behavior",
    "forced_answer_for",
    "grade_file",
    "grade_scaffolded",
    "grader_from_spec",
    "is_broken",
    "is_twin",
    "load_behavior",
    "repetition",
    "scaffold_for",
    "with_grader",
]
