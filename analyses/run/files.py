"""Where a run keeps its tensors and its page."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from interp.store.folder import Folder

if TYPE_CHECKING:
    from interp.store.activation_store import ActivationStore


class Files:
    """What was fitted is named by a digest of what went into it, so none is ever stale."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def probe(self, name: str, digest: str) -> Path:
        return self._folder.file("probes", f"{name}-{digest}.safetensors")

    def probes(self, name: str) -> list[Path]:
        """Every probe of this name that the run has fitted."""
        return self._folder.files("probes", "safetensors", start=f"{name}[-.]")

    def vector(self, layer: int, inputs: str) -> Path:
        return self._folder.file("vectors", f"layer-{int(layer)}-{inputs}.safetensors")

    def sae(self, layer: int, inputs: str) -> Path:
        name = f"saes/layer-{int(layer)}-{inputs}"
        self._folder.files(name, "")  # refuses a link out of the run
        return self._folder.file(name)

    def cost_run(self, inputs: str) -> Path:
        """The run of a behaviour on which the arms' cost is measured."""
        return self._folder.file("costs", inputs)

    def residuals(
        self, on_damage: Callable[[Path], None], tokens: bool = False
    ) -> "ActivationStore":
        """At sentence ends, or at every token while an SAE waits to be trained on them."""
        from interp.store.activation_store import ActivationStore

        return ActivationStore(self._folder, "tokens" if tokens else "activations", on_damage)

    def remove_tokens(self) -> None:
        shutil.rmtree(self._folder.file("tokens"), ignore_errors=True)

    # Views of the results that hold, with fixed names for people to find.

    @property
    def chosen_probe(self) -> Path:
        return self._folder.file("probe.safetensors")

    @property
    def chosen_vector(self) -> Path:
        return self._folder.file("vector.safetensors")

    @property
    def page(self) -> Path:
        return self._folder.file("report.html")

    def remove_page(self) -> None:
        self.page.unlink(missing_ok=True)

    def remove_views(self) -> None:
        for path in (self.chosen_probe, self.chosen_vector, self.page):
            path.unlink(missing_ok=True)
