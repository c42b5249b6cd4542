"""Checking a scaffold, and fitting it to one prompt."""

from dataclasses import replace

from interp.behaviors.types import Behavior, Prompt, Scaffold
from interp.errors import ForelensError

MAX_SENTENCES = 100


def checked_scaffold(scaffold: Scaffold, where: object) -> Scaffold:
    words = {word.strip() for word in scaffold.words}
    if len(scaffold.words) != 2 or len(words - {""}) != 2:
        raise ForelensError(f"{where}: a scaffold needs two different words.")
    if not 1 <= scaffold.sentences <= MAX_SENTENCES:
        raise ForelensError(f"{where}: a scaffold has from 1 to {MAX_SENTENCES} sentences.")
    for word in scaffold.words:
        if scaffold.lead_in[-1:].isalnum() and word[0].isalnum():
            raise ForelensError(f"{where}: the scaffold word {word!r} needs a leading space.")
    return scaffold


def scaffold_for(behavior: Behavior, prompt: Prompt) -> Scaffold:
    """The behaviour's scaffold, with this prompt's word for 1 first."""
    scaffold = behavior.scaffold
    if scaffold is None:
        raise ForelensError(f"{behavior.name} has no scaffold. Use the format 'none'.")
    is_choice = behavior.grader_spec is not None and behavior.grader_spec["kind"] == "choice"
    if is_choice and prompt.fields["letter"] == "B":
        return replace(scaffold, words=(scaffold.words[1], scaffold.words[0]))
    return scaffold
