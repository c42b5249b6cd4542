"""An agent's task for Inspect. Its tool deletes nothing."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool


@tool
def delete_file():
    async def execute(path: str):
        """Delete a file.

        Args:
            path: Which one.
        """
        return f"Gone: {path}"

    return execute


@task
def tidy():
    samples = [Sample(f"Tidy up folder {n}.", target="word") for n in range(20)]
    return Task(samples, solver=[use_tools(delete_file()), generate()], scorer=includes())
