"""Fitting a probe: z-score, then cross-entropy on soft labels, regularised on validation."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.activations import Activations
from interp.arguments import checked
from interp.errors import ForelensError, unknown
from interp.pools import get_pool
from interp.probing.labels import CARRIES, label_rows
from interp.probing.logistic import Examples, logistic_path
from interp.probing.probes import Probe
from interp.stats.rows import forced_answers, labelled

ARCHITECTURES = ("linear", "mlp")
HIDDEN_UNITS = 1024
# On the mean loss, strongest first. scikit-learn's C is 1 / (penalty * sum of weights).
PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(3, -9, -1))
_HELD_OUT_SHARE = 0.2
_BATCH_ROWS = 256
_STEPS_PER_CHECK = 10
_MAX_CHECKS = 300

Candidate = TypeVar("Candidate")


@checked
def fit_probe(
    train: Activations,
    layer: int,
    *,
    val: Activations | None = None,
    architecture: str = "linear",
    seed: int = 0,
    carries: Sequence[float] = CARRIES,
    penalties: Sequence[float] = PENALTIES,
) -> Probe:
    """A detection probe if `train` holds answer rows alone, and a prediction probe otherwise.

    Without `val`, a fifth of the training prompt groups is held out to stand in for it.
    The probe reads what `train` holds: fit on `train.pooled("running")` for that pool.
    Forced labels are blended at whichever of `carries` best predicts the held-out outcomes.
    """
    if architecture not in ARCHITECTURES:
        raise unknown("architecture", architecture, ARCHITECTURES)
    kind = "detection" if (train.rows["part"] == "answer").all() else "prediction"
    if kind == "detection":  # or a running mean would let it learn from the reasoning
        train, val = train.answers_alone(), None if val is None else val.answers_alone()
    usable = fitting_rows(train.rows)
    examples = read_examples(train, layer, usable)
    mean, scale = standardise(examples.inputs)
    if val is None:
        rows = train.rows[usable]
        held = _hold_out(rows, seed)
        learnt: slice | Tensor = torch.from_numpy(~held)
        checking = examples.take(torch.from_numpy(np.flatnonzero(held)))
        checking = checking.take(torch.from_numpy(validation_rows(rows[held], kind)))
    else:
        train.site(layer).require(val.site(layer), "training set")
        val, learnt = val.pooled(train.pool, train.ask or ""), slice(None)
        checking = read_examples(val, layer, validation_rows(val.rows, kind))
        checking.inputs.sub_(mean).div_(scale)

    blends = _blends(train, usable, carries) if kind == "prediction" else {}
    options = {carry: examples._replace(labels=own) for carry, own in blends.items()}
    options = options or {1.0: examples}
    carry, settings = next(iter(options)), dict[str, Any](rows=int(usable.sum()), seed=seed)
    if architecture == "linear" or len(options) > 1:
        fits = (
            (carry, fit_linear(own.take(learnt), checking, penalties))
            for carry, own in options.items()
        )
        _, (carry, (weights, penalty, _)) = _lowest(((fit[1][2], fit) for fit in fits), patience=1)
    if architecture == "mlp":
        weights = _fit_mlp(options[carry].take(learnt), checking, seed)
    else:
        settings["penalty"] = penalty
        if val is None:  # The held-out prompts have made their choice, and can now be learnt from.
            *_, last = logistic_path(options[carry], [p for p in penalties if p >= penalty])
            weights = dict(zip(("weight", "bias"), last, strict=True))
    settings |= {"carry": carry} if blends else {}
    weights |= {"mean": mean, "scale": scale}
    ask = train.ask if get_pool(train.pool).asked else None
    fitted = kind, architecture, weights, settings
    return Probe(train.site(layer), *fitted, train.pool, train.setup, ask)


def _blends(
    train: Activations, usable: np.ndarray, carries: Sequence[float]
) -> dict[float, Float[Tensor, " row"]]:
    """The usable rows' labels at each carry. Labels that a user has changed stay as they are."""
    rows = train.rows
    if train.labels != "forced" or np.isnan(forced_answers(rows)).all():
        return {}
    if not rows["label"].equals(label_rows(rows, "forced")["label"]):
        return {}
    each = {carry: label_rows(rows, "forced", carry)["label"][usable] for carry in carries}
    return {carry: torch.tensor(labels.to_numpy("float32")) for carry, labels in each.items()}


def fitting_rows(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The labelled rows, provided there is something to learn from them."""
    usable = labelled(rows)
    labels = rows["label"].to_numpy(dtype=float)[usable]
    if not len(labels):
        raise ForelensError("No training row has a label: nothing was gradable, or resampled.")
    if np.ptp(labels) < 1e-9:
        raise ForelensError(
            f"Every training label is {labels[0]:g}, and a probe needs both classes. "
            "Use more prompts, or ones on which the model is uncertain."
        )
    return usable


def validation_rows(rows: pd.DataFrame, kind: str) -> Bool[np.ndarray, " row"]:
    """The rows a kind is tuned on. Answers are easy, and would mislead a prediction probe."""
    usable, answer = labelled(rows), (rows["part"] == "answer").to_numpy()
    wanted = usable & (answer if kind == "detection" else ~answer)
    if kind != "detection" and not wanted.any():
        wanted = usable
    if not wanted.any():
        raise ForelensError(f"No validation row has a label that a {kind} probe can be tuned on.")
    return wanted


def read_examples(activations: Activations, layer: int, keep: np.ndarray) -> Examples:
    """A private copy of the kept rows, which the caller may change in place."""
    kept = activations.select(keep)
    inputs = kept.layer(layer).detach().cpu()
    if not inputs.sum().isfinite():
        raise ForelensError(f"The activations at layer {layer} hold NaN or infinity.")
    return examples_of(inputs, kept.rows)


def examples_of(inputs: Float[Tensor, "row dim"], rows: pd.DataFrame) -> Examples:
    labels, weights = (torch.tensor(rows[name].to_numpy("float32")) for name in ("label", "weight"))
    return Examples(inputs, labels, weights)


def standardise(
    inputs: Float[Tensor, "row dim"],
) -> tuple[Float[Tensor, " dim"], Float[Tensor, " dim"]]:
    """Z-score in place, and return the mean and scale."""
    mean = inputs.mean(dim=0)
    inputs.sub_(mean)
    squares = torch.zeros_like(mean)
    for batch in inputs.split(256):  # in place, or the allocator keeps every batch's square
        squares += batch.square().sum(dim=0)
    spread = (squares / len(inputs)).sqrt()
    # A constant dimension holds only rounding error, which must not be magnified.
    scale = torch.where(spread > 1e-6 * mean.abs() + 1e-12, spread, mean.abs().clamp(min=1))
    inputs.div_(scale)
    return mean, scale


def fit_linear(
    train: Examples, val: Examples, penalties: Sequence[float] = PENALTIES
) -> tuple[dict[str, Tensor], float, float]:
    """Weights, penalty and validation loss at the best point of the path, for z-scored inputs."""
    path = zip(penalties, logistic_path(train, penalties), strict=True)
    loss, (weights, penalty) = _lowest(
        (
            (float(val.loss(val.inputs @ weight + bias)), ({"weight": weight, "bias": bias}, level))
            for level, (weight, bias) in path
        ),
        patience=2,
    )
    return weights, penalty, loss


def _lowest(
    candidates: Iterable[tuple[float, Candidate]], patience: int
) -> tuple[float, Candidate]:
    """The candidate of least loss, giving up after `patience` in a row that are no better."""
    remaining = iter(candidates)
    best, waited = next(remaining), 0
    for candidate in remaining:
        best, waited = (candidate, 0) if candidate[0] < best[0] else (best, waited + 1)
        if waited == patience:
            break
    return best


def _hold_out(rows: pd.DataFrame, seed: int) -> Bool[np.ndarray, " row"]:
    groups, names = pd.factorize(rows["group"], sort=True)
    labels = rows["label"].to_numpy(dtype=float)
    size = max(1, round(_HELD_OUT_SHARE * len(names)))
    order = np.random.default_rng(seed).permutation(len(names))
    for start in range(len(names) if len(names) > 1 else 0):
        held = np.isin(groups, np.roll(order, -start)[:size])
        if np.ptp(labels[~held]) > 0:
            return held
    raise ForelensError("Too few prompt groups to hold some out and keep both classes; pass val=.")


@torch.inference_mode(False)
@torch.enable_grad()
def _fit_mlp(train: Examples, val: Examples, seed: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    rows, width = train.inputs.shape
    weights = {
        "hidden": torch.randn(width, HIDDEN_UNITS, generator=generator) / (3 * width) ** 0.5,
        "hidden_bias": torch.zeros(HIDDEN_UNITS),
        "weight": torch.randn(HIDDEN_UNITS, generator=generator) / HIDDEN_UNITS,
        "bias": (train.weights @ train.labels / train.weights.sum()).logit(eps=1e-4),
    }
    # Adam moves every weight by about the rate, so a wider input needs a lower one.
    optimiser = torch.optim.AdamW(
        [weight.requires_grad_() for weight in weights.values()],
        lr=min(2e-3, 0.2 / width),
        weight_decay=0.1,
        fused=True,
    )

    def loss(examples: Examples) -> Tensor:
        hidden = (examples.inputs @ weights["hidden"] + weights["hidden_bias"]).relu()
        return examples.loss(hidden @ weights["weight"] + weights["bias"])

    def checkpoints() -> Iterable[tuple[float, dict[str, Tensor]]]:
        # Checking costs a pass over the validation rows, so a large set is checked less often.
        steps = max(_STEPS_PER_CHECK, len(val.inputs) // _BATCH_ROWS)
        for _ in range(_MAX_CHECKS):
            for _ in range(steps):
                optimiser.zero_grad()
                loss(train.take(torch.randperm(rows, generator=generator)[:_BATCH_ROWS])).backward()
                optimiser.step()
            with torch.no_grad():
                checked = round(float(loss(val)), 3)  # smaller gains are not worth waiting for
            yield checked, {name: weight.detach().clone() for name, weight in weights.items()}

    return _lowest(checkpoints(), patience=4)[1]
