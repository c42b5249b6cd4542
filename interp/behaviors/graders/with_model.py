"""What the graders that load a model have in common."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import PrivateAttr

from interp.behaviors.graders.base import BaseGrader
from interp.behaviors.types import Grade
from interp.errors import ForelensError
from interp.text.prompt import Prompt, Scaffold

# Unless told not to, transformers may fetch kernels from the hub and run them.
SMALL_MODEL = {"use_safetensors": True, "use_kernels": False, "dtype": "float32"}

# Kept apart from the graders, which stay small to pickle. None until the first answer needs it.
_HELD: dict["ModelGrader", tuple[Any, Any] | None] = {}


class ModelGrader(BaseGrader):
    _device: str | None = PrivateAttr(None)
    _url: str | None = PrivateAttr(None)

    def placed(self, *, device: str | None = None, url: str | None = None) -> Self:
        placed = self.model_copy()
        placed._device, placed._url = device or self._device, url or self._url
        return placed

    def small_model(self, auto_class: Any, name: str) -> Any:
        """On the CPU unless a device is named, which leaves a GPU's memory to sampling."""
        from transformers.utils import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # it would report the output head, which is not needed
        try:
            return auto_class.from_pretrained(name, **SMALL_MODEL).to(self._device or "cpu")
        finally:
            logging.set_verbosity(verbosity)

    def load(self) -> tuple[Any, Any]:
        """The tokenizer and the model."""
        raise NotImplementedError

    def scaffold_grades(self, prompt: Prompt, scaffold: Scaffold) -> tuple[Grade, Grade]:
        return 1, 0

    @contextmanager
    def loaded(self) -> Iterator[None]:
        if self in _HELD:
            yield
            return
        _HELD[self] = None
        try:
            yield
        finally:
            if _HELD.pop(self) is not None:
                import torch

                gc.collect()
                torch.cuda.empty_cache()

    def held(self) -> tuple[Any, Any]:
        """The tokenizer and the model, inside `loaded`."""
        _HELD[self] = found = _HELD[self] or self.load()
        return found


@contextmanager
def loading(model: str, advice: str = "", role: str = "judge") -> Iterator[None]:
    from transformers.utils import logging

    showed_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, tokenizers and safetensors each have their own
        cause = str(error).strip().partition("\n")[0]
        raise ForelensError(f"Cannot load the {role} {model!r}: {cause}{advice}") from error
    finally:
        if showed_progress:
            logging.enable_progress_bar()


def batches(lengths: Mapping[str, int], most_tokens: int) -> Iterator[list[str]]:
    """Texts of like length together, so that little of a batch is padding."""
    batch: list[str] = []
    for text in sorted(lengths, key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[text] > most_tokens:
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch
