"""A fitted probe: a raw residual goes in, the probability of the behaviour comes out."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import expit
from torch import Tensor

from interp.activations import Activations
from interp.arguments import checked
from interp.errors import ForelensError
from interp.pools import get_pool, pool_rows
from interp.setup import Setup
from interp.site import Site, Tap
from interp.stats.platt import log_odds
from interp.stats.rows import forced_answers
from interp.store.tensor_files import load_tensors, save_tensors

_ROWS_PER_BATCH = 1024
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Alarm:
    threshold: float  # it sounds at a response's first reading above this
    false_alarms: float  # the most that it was set for, as a share of the responses graded 0
    unforced: float | None = None  # the threshold for responses that have no forced answers

    def step_in(self, readings: Iterable[float | None]) -> int | None:
        above = (own is not None and own > self.threshold for own in readings)
        return next((step for step, sounds in enumerate(above) if sounds), None)


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """`kind` is prediction, detection or sae; `architecture` is linear or mlp.

    The weights, in the order they apply:

    encoder, encoder_bias, threshold, features   SAE probes only; see `sparse_features`
    slots                                        which of a wide pool's vectors each feature reads
    mean, scale                                  the standardiser
    hidden, hidden_bias                          MLP probes only
    weight, bias                                 the read-out
    joined                                       if it starts from the forced answer; see `join`

    `settings` records how the probe was fitted and, for an SAE probe, how its SAE encodes.
    `pool` and `ask` are what it reads of a prefix, and `setup` how the responses that it learnt
    from were written. `monitor` sets its `alarm`.
    """

    site: Site
    kind: str
    architecture: str
    weights: Mapping[str, Tensor]
    settings: Mapping[str, Any] = field(default_factory=dict)
    pool: str = "last"
    setup: Setup | None = None
    ask: str | None = None
    alarm: Alarm | None = None
    _on_device: dict[torch.device, dict[str, Tensor]] = field(default_factory=dict, init=False)

    @staticmethod
    @checked
    def from_tensor(
        model: Any,
        weight: Any,
        layer: int,
        bias: float = 0.0,
        *,
        hook: str = "resid_post",
        pool: str = "last",
        ask: str | None = None,
    ) -> "Probe":
        """The linear probe whose log-odds are `activations @ weight + bias`."""
        from interp.model import load_model, site_of

        model, width = load_model(model), get_pool(pool).width
        values = one_direction(weight, width * model.cfg.d_model)
        if not np.isfinite(float(bias)):
            raise ForelensError(f"A bias must be a finite number, not {bias}.")
        weights = {"mean": torch.zeros_like(values), "scale": torch.ones_like(values)}
        weights |= {"weight": values, "bias": torch.tensor(float(bias))}
        site = site_of(model, layer, hook)
        return Probe(site, "prediction", "linear", weights, {}, pool, Setup.of(model), ask)

    def __repr__(self) -> str:
        return f"<{self.architecture} {self.kind} probe {self.digest} on {self.site}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the device copies, which another process may have no device for.
        return Probe, tuple(getattr(self, own.name) for own in fields(self) if own.init)

    @property
    def layer(self) -> int:
        return self.site.layer

    @property
    def tap(self) -> Tap:
        return get_pool(self.pool).tap(self.layer, self.site.point, self.ask)

    @property
    def d_model(self) -> int:
        if "encoder" in self.weights:
            return len(self.weights["encoder"]) * get_pool(self.pool).width
        return len(self.weights["mean"])

    @property
    def uses_forced_answers(self) -> bool:
        return "joined" in self.weights

    @checked
    def __call__(self, residuals: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch"]:
        return self.logits(residuals).sigmoid()

    def logits(self, residuals: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch"]:
        """Log-odds, in float32 on the residuals' device. Rank by these: probabilities saturate.

        The residuals are pooled already, as `activations.pooled(probe.pool)` gives them.
        """
        if residuals.shape[-1] != self.d_model:
            raise ForelensError(
                f"This probe reads {self.d_model} dimensions, of the pool {self.pool!r}, but was "
                f"given {residuals.shape[-1]}."
            )
        weights = self._weights_on(residuals.device)
        inputs = residuals.float()
        if "encoder" in weights:
            inputs = sparse_features(inputs, weights, self.settings)
        inputs = (inputs - weights["mean"]) / weights["scale"]
        if "hidden" in weights:
            inputs = (inputs @ weights["hidden"] + weights["hidden_bias"]).relu()
        return inputs @ weights["weight"] + weights["bias"]

    def along(self, ends: Float[Tensor, "prefix d_model"]) -> Float[np.ndarray, " prefix"]:
        """The log-odds at each step of one response, from what its tap took."""
        pooled = pool_rows(self.pool, ends.float(), np.arange(len(ends)))
        return self.logits(pooled).double().cpu().numpy()

    def join(
        self, logits: Float[np.ndarray, " row"], forced: Float[np.ndarray, " row"]
    ) -> Float[np.ndarray, " row"]:
        """Its log-odds given the forced answers too. Where one is NaN, the activations' stand."""
        if not self.uses_forced_answers:
            return logits
        of_forced, of_activations, shift = self.weights["joined"].tolist()
        joined = of_forced * log_odds(forced) + of_activations * logits + shift
        return np.where(np.isnan(forced), logits, joined)

    def without_forced_answers(self) -> "Probe":
        if not self.uses_forced_answers:
            return self
        alone = self.with_weights({n: w for n, w in self.weights.items() if n != "joined"})
        if self.alarm and self.alarm.unforced is not None:
            return replace(alone, alarm=Alarm(self.alarm.unforced, self.alarm.false_alarms))
        return alone

    def with_weights(self, weights: Mapping[str, Tensor]) -> "Probe":
        """An alarm was set for the readings as they were, so it goes."""
        return replace(self, weights=weights, alarm=None)

    @checked
    def predict(self, activations: Activations) -> Float[np.ndarray, " row"]:
        """One probability for each row, which must come from this probe's model and hook."""
        self.site.require(activations.site(self.layer), "probe")
        pooled = activations.pooled(self.pool, self.ask or "")
        batches = pooled.layer(self.layer).detach().split(_ROWS_PER_BATCH)
        logits = torch.cat([self.logits(batch) for batch in batches]).cpu()
        if not logits.isfinite().all():
            raise ForelensError(f"The activations at layer {self.layer} hold NaN or infinity.")
        return expit(self.join(logits.double().numpy(), forced_answers(activations.rows)))

    @property
    def direction(self) -> Float[Tensor, " d_model"]:
        """The unit vector in residual space along which the probability rises fastest."""
        if "hidden" in self.weights or "encoder" in self.weights:
            raise ForelensError("Only a dense linear probe has one direction.")
        slopes = self.weights["weight"] / self.weights["scale"]
        # Adding a vector to every residual moves each of a pool's means by that vector.
        total = slopes.view(get_pool(self.pool).width, -1).sum(dim=0)
        return torch.nn.functional.normalize(total, dim=0)

    @cached_property
    def digest(self) -> str:
        """A short hash of all that decides the probe's output."""
        encoding = {name: self.settings.get(name) for name in ("centre", "normalise", "top_k")}
        if self.pool != "last":  # stored steering arms are named by digests that have no pool
            encoding["pool"] = self.pool
        if self.ask:
            encoding["ask"] = self.ask
        hasher = hashlib.sha256(json.dumps([self.site.hook, encoding]).encode())
        for name in sorted(self.weights):
            hasher.update(name.encode() + self.weights[name].cpu().numpy().tobytes())
        return hasher.hexdigest()[:12]

    def is_like(self, other: "Probe") -> bool:
        """Whether the two differ by rounding at most."""
        ours, theirs = (
            (one.site.hook, one.pool, one.ask, {n: w.shape for n, w in one.weights.items()})
            for one in (self, other)
        )
        return ours == theirs and all(
            (weight - other.weights[name]).float().norm() <= _ROUNDING * weight.float().norm()
            for name, weight in self.weights.items()
        )

    @checked
    def save(self, path: str | Path) -> None:
        metadata = {
            "site": asdict(self.site),
            "kind": self.kind,
            "architecture": self.architecture,
            "settings": dict(self.settings),
            "pool": self.pool,
            "ask": self.ask,
            "setup": self.setup.as_json() if self.setup else None,
            "alarm": asdict(self.alarm) if self.alarm else None,
        }
        save_tensors(path, "probe", self.weights, metadata)

    @classmethod
    @checked
    def load(cls, path: str | Path) -> "Probe":
        weights, saved = load_tensors(path, "probe")
        site = Site(**saved["site"])
        setup = Setup.from_json(saved["setup"], path) if saved.get("setup") else None
        fitted = saved["kind"], saved["architecture"], weights, saved["settings"]
        alarm = Alarm(**saved["alarm"]) if saved.get("alarm") else None
        return cls(site, *fitted, saved.get("pool", "last"), setup, saved.get("ask"), alarm)

    def _weights_on(self, device: torch.device) -> dict[str, Tensor]:
        if device not in self._on_device:
            self._on_device[device] = {name: w.to(device) for name, w in self.weights.items()}
        return self._on_device[device]


def one_direction(given: Any, width: int) -> Float[Tensor, " width"]:
    """A user's tensor, array or list, such as scikit-learn's `coef_`, as a copy in float32."""
    try:
        values = torch.as_tensor(given).detach().to("cpu", torch.float32, copy=True)
    except (RuntimeError, TypeError, ValueError):
        raise ForelensError(f"Give a tensor or an array, not {type(given).__name__}.") from None
    if values.squeeze().shape != (width,):
        raise ForelensError(f"Here a direction has shape [{width}], and not {list(values.shape)}.")
    if not values.isfinite().all():
        raise ForelensError("The direction holds NaN or infinity.")
    return values.squeeze()


def sparse_features(
    residuals: Float[Tensor, "*batch d_model"],
    weights: Mapping[str, Tensor],
    settings: Mapping[str, Any],
) -> Float[Tensor, "*batch feature"]:
    """Chosen features of a ReLU, gated, JumpReLU or TopK SAE, without loading sae-lens.

    Under TopK the encoder holds every feature, since the unchosen ones compete for the k places.
    """
    residuals = residuals.unflatten(-1, (-1, len(weights["encoder"])))
    if settings["centre"]:
        residuals = residuals - residuals.mean(dim=-1, keepdim=True)
    if settings["normalise"] == "constant_norm_rescale":
        residuals = residuals * residuals.shape[-1] ** 0.5 / residuals.norm(dim=-1, keepdim=True)
    elif settings["normalise"] == "layer_norm":
        residuals = residuals - residuals.mean(dim=-1, keepdim=True)
        residuals = residuals / (residuals.std(dim=-1, keepdim=True) + 1e-5)
    drive = residuals @ weights["encoder"] + weights["encoder_bias"]
    if settings["top_k"]:
        winners = drive.topk(settings["top_k"], dim=-1, sorted=False)
        drive = torch.zeros_like(drive).scatter(-1, winners.indices, winners.values)
    chosen = drive[..., weights.get("slots", 0), weights["features"]]
    return chosen.relu() * (chosen > weights["threshold"])
