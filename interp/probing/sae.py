"""A sae-lens autoencoder, checked against the site that it is used on."""

import re
import tempfile
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import ForelensError, unknown
from interp.site import HOOKS, ModelId, Site, hook_name
from interp.store.atomic import write_atomically

BATCH_ROWS = 512
# Those that `probes.sparse_features` reproduces. BatchTopK SAEs are saved as JumpReLU.
_ARCHITECTURES = ("standard", "gated", "jumprelu", "topk")
_NORMALISATIONS = ("none", "constant_norm_rescale", "layer_norm")
_TUNING = re.compile(r"-(base|pt|it|instruct)$")
# A block as transformers names it. Hooking one gives its output.
_BLOCK = re.compile(
    r"(?:(?:model|language_model|transformer|gpt_neox)\.)*(?:layers|h)\.(\d+)(?:\.output)?"
)


@dataclass(frozen=True, eq=False)
class SparseAutoencoder:
    """`module` is the sae-lens SAE. The methods here take raw residuals."""

    module: Any
    site: Site
    notes: tuple[str, ...] = ()

    @property
    def layer(self) -> int:
        return self.site.layer

    @property
    def width(self) -> int:
        return int(self.module.cfg.d_sae)

    @property
    def held_out_quality(self) -> dict[str, Any] | None:
        """`quality` on the tokens that `train_sae` kept back; None for other SAEs."""
        return self.module.cfg.metadata.get("forelens_quality")

    @property
    def _centres(self) -> bool:
        # Centring a model's writing weights takes the mean off every residual; ours are raw.
        loading = self.module.cfg.metadata.get("model_from_pretrained_kwargs") or {}
        return bool(loading.get("center_writing_weights"))

    def _inputs(self, residuals: Tensor) -> Tensor:
        _require_width(self.module, residuals.shape[-1])
        residuals = residuals.to(self.module.W_dec)
        return residuals - residuals.mean(dim=-1, keepdim=True) if self._centres else residuals

    @torch.no_grad()
    def encode(self, residuals: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch feature"]:
        return self.module.encode(self._inputs(residuals))

    @torch.no_grad()
    def quality(self, residuals: Float[Tensor, "row d_model"]) -> dict[str, Any]:
        """Explained variance about each dimension's mean, and the mean count of active features."""
        if not len(residuals):
            raise ForelensError("An SAE's quality cannot be measured on no rows.")
        mean = self._inputs(residuals.float().mean(dim=0))
        error = variance = active = 0.0
        for batch in residuals.split(BATCH_ROWS):
            inputs = self._inputs(batch)
            features = self.module.encode(inputs)
            error += float((self.module.decode(features) - inputs).square().sum())
            variance += float((inputs - mean).square().sum())
            active += float(features.count_nonzero())
        return {
            "explained_variance": 1 - error / variance if variance > 0 else None,
            "l0": active / len(residuals),
            "rows": len(residuals),
        }

    def direction(self, feature: int) -> Float[Tensor, " d_model"]:
        """What a feature writes to the residual stream, as a unit vector."""
        if not 0 <= feature < self.width:
            raise ForelensError(f"This SAE has features 0 to {self.width - 1}, not {feature}.")
        return torch.nn.functional.normalize(self.module.W_dec[feature].detach().cpu(), dim=0)

    def link(self, feature: int) -> str | None:
        source = self.module.cfg.metadata.get("neuronpedia_id")
        return f"https://www.neuronpedia.org/{source}/{feature}" if source else None

    @torch.no_grad()
    def encoder(
        self, features: Int[Tensor, " feature"]
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The weights and settings with which `probes.sparse_features` computes these features."""
        sae, config = self.module, self.module.cfg
        architecture = config.architecture()
        top_k = config.k if architecture == "topk" else None
        kept = torch.arange(self.width) if top_k else features
        matrix, threshold = sae.W_enc[:, kept], torch.zeros(len(features))
        if architecture == "gated":  # The gate opens where the magnitude passes a threshold.
            gain = sae.r_mag[kept].exp()
            matrix, bias = matrix * gain, sae.b_mag[kept]
            threshold = bias - sae.b_gate[kept] * gain
        else:
            bias = sae.b_enc[kept]
        if architecture == "jumprelu":
            threshold = sae.threshold[kept]
        if top_k and config.rescale_acts_by_decoder_norm:
            norms = sae.W_dec.norm(dim=-1)
            matrix, bias = matrix * norms, bias * norms
        if config.apply_b_dec_to_input:
            bias = bias - sae.b_dec @ matrix
        weights = {
            "encoder": matrix,
            "encoder_bias": bias,
            "threshold": threshold,
            "features": features if top_k else torch.arange(len(features)),
        }
        settings = {
            "centre": self._centres,
            "normalise": config.normalize_activations,
            "top_k": top_k,
            "features": features.tolist(),
        }
        return {name: weight.cpu() for name, weight in weights.items()}, settings

    def save(self, folder: str | Path) -> None:
        """A folder that sae-lens reads too. Its cfg.json holds the site, and is written last."""
        self.module.cfg.metadata["forelens_site"] = asdict(self.site)
        with tempfile.TemporaryDirectory() as scratch:
            weights, config = self.module.save_model(scratch)
            (Path(folder) / config.name).unlink(missing_ok=True)
            for file in (weights, config):
                write_atomically(Path(folder) / file.name, file.read_bytes())


def load_sae(
    source: str | Path,
    site: Site | ModelId,
    d_model: int,
    *,
    hook: str = "resid_post",
    depth: int | None = None,
    check_model: bool = True,
) -> SparseAutoencoder:
    """Load a folder or "release:id". Given only a `ModelId`, the layer is the SAE's own, and it
    must read `hook` there.

    It needs no model, so it can check an SAE before anything is sampled. `depth` is the model's
    number of layers. Other people's SAEs know their model only by name;
    `check_model=False` accepts any.
    """
    model = site if isinstance(site, ModelId) else ModelId(site.model, site.revision)
    notes: tuple[str, ...] = ()
    release, _, sae_id = str(source).partition(":")
    from_folder = Path(source).is_dir()
    if not from_folder and not sae_id:
        raise ForelensError(f"The SAE {str(source)!r} is neither a folder nor release:id.")
    # The catalogue is asked first: it saves a download, and some releases misname their model.
    listed = None if from_folder else _listed_model(release, sae_id)
    if listed and check_model:
        notes = _compare_models(listed, model.name)

    module = _read(source, from_folder)
    metadata = module.cfg.metadata
    own_site = model.site(*_place_read(metadata.get("hook_name")))
    wanted = site.hook if isinstance(site, Site) else hook_name(own_site.layer, hook)
    if own_site.hook != wanted:
        raise ForelensError(f"This SAE reads {own_site.hook}, so it cannot be used on {wanted}.")
    if depth is not None and own_site.layer >= depth:
        raise ForelensError(
            f"This SAE reads layer {own_site.layer}, but the model has layers 0 to {depth - 1}."
        )
    _require_width(module, d_model)
    _require_supported(module.cfg)
    if check_model and metadata.get("forelens_site"):
        Site(**metadata["forelens_site"]).require(own_site, "SAE")
    elif check_model and not listed:
        notes = _compare_models(_recorded_model(metadata), model.name)
    return SparseAutoencoder(module.eval().requires_grad_(False), own_site, notes)


def _read(source: str | Path, from_folder: bool) -> Any:
    from sae_lens import SAE

    try:
        with warnings.catch_warnings():
            # Its warnings, on centring and on unfolded norms, are acted on in this file.
            warnings.simplefilter("ignore")
            if from_folder:
                return SAE.load_from_disk(source, dtype="float32")
            return SAE.from_pretrained(*str(source).split(":", 1))
    except Exception as error:  # Loaders, the hub and safetensors share no exception class.
        cause = " ".join(str(error).split())
        raise ForelensError(f"Could not load the SAE {source}: {cause}") from error


def _listed_model(release: str, sae_id: str) -> str | None:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    releases = get_pretrained_saes_directory()
    if release not in releases:
        if "/" in release:  # a Hugging Face repository
            return None
        raise unknown("SAE release", release, releases)
    if sae_id not in releases[release].saes_map:
        raise unknown(f"id in {release}:", sae_id, releases[release].saes_map)
    return releases[release].model


def _recorded_model(metadata: Any) -> str | None:
    # A saved copy of llama_scope_r1_distill names the base Llama, and is known by its dashboard.
    dashboard = (metadata.get("neuronpedia_id") or "").split("/")[0]
    return dashboard if dashboard.startswith("deepseek-r1-distill") else metadata.get("model_name")


def _compare_models(trained_on: str | None, used_on: str) -> tuple[str, ...]:
    """Notes for the reader, or an error if the models are unrelated."""
    if not trained_on:
        return ("This SAE does not name its model, so only its hook and width were checked.",)
    theirs, ours = (
        Path(name).name.casefold().replace("gpt2-small", "gpt2") for name in (trained_on, used_on)
    )
    if theirs == ours:
        return ()
    if _TUNING.sub("", theirs) == _TUNING.sub("", ours):
        kind = "tuned" if theirs.endswith(("-it", "-instruct")) else "base"
        return (f"This SAE was trained on the {kind} model {trained_on}, not on {used_on}.",)
    if "/" not in used_on:  # a folder, whose name says nothing of what it holds
        return (
            f"This SAE was trained on {trained_on}. Only its hook and width were checked against "
            f"{used_on}: see how much variance it explains.",
        )
    raise ForelensError(f"This SAE was trained on {trained_on}, so it cannot be used on {used_on}.")


def _place_read(hook: str | None) -> tuple[int, str]:
    if block := _BLOCK.fullmatch(hook or ""):
        return int(block[1]), "resid_post"
    if own := re.fullmatch(r"blocks\.(\d+)\.hook_(\w+)", hook or ""):
        layer, point = int(own[1]), own[2]
        if point in (*HOOKS, "out"):
            return layer, "resid_post" if point == "out" else point
        if point in ("resid_pre", "in") and layer:
            return layer - 1, "resid_post"  # One block's input is the previous block's output.
    raise ForelensError(
        f"This SAE reads {hook or 'an unnamed hook'}, and not one of {', '.join(HOOKS)}, named "
        f"like {hook_name(0)}."
    )


def _require_width(module: Any, d_model: int) -> None:
    if module.cfg.d_in != d_model:
        raise ForelensError(
            f"This SAE reads {module.cfg.d_in} dimensions, but the model's width is {d_model}."
        )


def _require_supported(config: Any) -> None:
    if config.architecture() not in _ARCHITECTURES:
        raise ForelensError(
            f"A {config.architecture()} SAE is not supported; use {', '.join(_ARCHITECTURES)}."
        )
    if config.normalize_activations not in _NORMALISATIONS:
        raise ForelensError(
            f"This SAE expects inputs scaled by {config.normalize_activations}, "
            "but the scale was not saved with it."
        )
