"""Keeps other libraries' warnings and progress bars out of the terminal."""

import logging
import os
import warnings


def silence_libraries() -> None:
    """Call before they are imported. For programs, not for a library's callers."""
    os.environ.update(
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        TOKENIZERS_PARALLELISM="false",
        TQDM_DISABLE="1",
        TRANSFORMERS_VERBOSITY="error",
    )
    warnings.simplefilter("ignore")
    # What forelens itself has to say about loading a model is shown, as one line.
    warnings.filterwarnings("default", category=UserWarning, module=r"interp\.model\.")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    logging.disable(logging.ERROR)
