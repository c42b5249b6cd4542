"""Which layers each stage uses, where the settings leave it open."""

import numpy as np

from analyses.settings import Settings
from interp.site import check_layers

_DEFAULT_COUNT = 8


def probe_layers(settings: Settings, depth: int) -> list[int]:
    if settings.layers == "all":
        return list(range(depth))
    evenly = np.linspace(0, depth - 1, _DEFAULT_COUNT + 1)[1:].round().astype(int).tolist()
    fixed = [] if settings.probe_layer is None else [settings.probe_layer]
    return sorted({*(settings.layers or evenly), *fixed})


def vector_layers(settings: Settings, depth: int) -> list[int]:
    return sorted(set(settings.vector_layers or [(depth - 1) // 2]))


def sae_layers(settings: Settings, depth: int) -> list[int]:
    layers = probe_layers(settings, depth)
    nearest = (
        min(layers, key=lambda layer: abs(layer - share * (depth - 1))) for share in (0.5, 0.75)
    )
    return sorted(set(settings.sae_layers or nearest))


def cached_layers(settings: Settings, depth: int) -> list[int]:
    """All that the later stages will read, so that sampling takes them in its one pass."""
    uses = (probe_layers, vector_layers, sae_layers)
    layers = sorted({layer for use in uses for layer in use(settings, depth)})
    check_layers(layers, depth)
    return layers
