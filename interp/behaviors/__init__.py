"""Behaviours: prompts, a grader, and what a grade of 1 means."""

from interp.behaviors.builtin import load_behavior, scaffold_for
from interp.behaviors.types import Behavior, Grade, Grader, Prompt, Scaffold

__all__ = ["Behavior", "Grade", "Grader", "Prompt", "Scaffold", "load_behavior", "scaffold_for"]
