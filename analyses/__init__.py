"""A study's stages, its statistics, and their tables, figures and page."""

from interp.lazy import lazy_names

_HOMES = {
    "Report": "report",
    "Run": "run",
    "Study": "study",
    "import_trajectories": "importing",
    "show": "terminal",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)
