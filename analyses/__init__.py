"""A study's stages, its statistics, and their tables, figures and page."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` and reports load no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
