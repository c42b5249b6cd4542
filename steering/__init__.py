"""Ways to steer a response, and the controls to hold them against."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that the table of arms loads no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
