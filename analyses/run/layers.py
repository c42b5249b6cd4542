"""Which layers each stage uses, where the settings leave it open."""

import numpy as np

from analyses.settings import Settings
from interp.errors import ForelensError
from interp.site import Tap, check_layers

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


def sae_training_pool(settings: Settings) -> str:
    """An SAE learns from tokens, unless the pool holds only means, which lie elsewhere."""
    return settings.pool if settings.pool in ("mean", "running") else "last"


def cached_taps(settings: Settings, depth: int) -> list[Tap]:
    """All that the later stages will read, so that sampling takes them in its one pass."""
    probed = {*probe_layers(settings, depth), *sae_layers(settings, depth)}
    # Vectors come from the residual stream, and each probe's direction is compared with one.
    layers = {*probed, *vector_layers(settings, depth)}
    check_layers(sorted(layers), depth)
    mean, asked = settings.pool == "mean", settings.pool.startswith("asked")
    if settings.ask and not asked:
        raise ForelensError(
            f"The pool {settings.pool!r} asks nothing. With --ask, use --pool asked."
        )
    own = (Tap(layer, settings.hook, mean, asked, settings.ask or "") for layer in probed)
    return sorted({*own, *map(Tap, layers)})
