"""Ridge logistic regression on soft, weighted labels, along a path of penalties.

Minimises `weighted mean cross-entropy + penalty / 2 * |weight|^2` by conjugate gradients. A few
directions hold most of a residual stream's variance and slow any plain solver, so they are
preconditioned away. Each iteration reads the inputs twice and never copies them, whereas
scikit-learn takes soft labels only as a second copy of every row.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

_PRECONDITIONER_RANK = 96
_PRECONDITIONER_ROWS = 2048
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-6  # in nats of the objective gained by one iteration


class Examples(NamedTuple):
    inputs: Float[Tensor, "row dim"]
    labels: Float[Tensor, " row"]
    weights: Float[Tensor, " row"]

    def take(self, rows: Tensor | slice) -> "Examples":
        return Examples(self.inputs[rows], self.labels[rows], self.weights[rows])

    def loss(self, logits: Float[Tensor, " row"]) -> Float[Tensor, ""]:
        """Weighted mean cross-entropy, in nats."""
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, self.labels, self.weights / self.weights.mean()
        )


def logistic_path(
    examples: Examples, penalties: Iterable[float], tolerance: float = _TOLERANCE
) -> Iterator[tuple[Float[Tensor, " dim"], Float[Tensor, ""]]]:
    """Weight and bias at each penalty, started from the last. The inputs should be centred."""
    inputs, labels = examples.inputs, examples.labels.double()
    shares = examples.weights.double() / examples.weights.double().sum()
    axes, variances = _principal_axes(inputs)
    # The bias is the last coefficient, and is not penalised.
    coefficients = torch.zeros(inputs.shape[1] + 1, dtype=torch.float64)
    coefficients[-1] = (shares @ labels).logit(eps=1e-6)
    logits = coefficients[-1].repeat(len(inputs))

    def loss_gradient() -> Tensor:
        errors = shares * (logits.sigmoid() - labels)
        return torch.cat([(errors.float() @ inputs).double(), errors.sum()[None]])

    unpenalised = loss_gradient()
    for penalty in penalties:
        ridge = torch.full_like(coefficients, penalty)
        ridge[-1] = 0
        curvature = shares @ (logits.sigmoid() * (-logits).sigmoid()) + 1e-9
        stiffness = curvature * variances + penalty
        previous = None
        for _ in range(_MAX_ITERATIONS):
            gradient = unpenalised + ridge * coefficients
            excess = axes @ ((gradient[:-1] @ axes) * (1 / stiffness - 1 / stiffness[-1]))
            scaled = torch.cat([gradient[:-1] / stiffness[-1] + excess, gradient[-1:] / curvature])
            if gradient @ scaled < 1e-18:
                break
            direction = -scaled
            if previous is not None:  # Polak-Ribiere, with restarts
                old_gradient, old_scaled, old_direction = previous
                momentum = scaled @ (gradient - old_gradient) / (old_scaled @ old_gradient)
                direction = direction + momentum.clamp(min=0) * old_direction
            previous = gradient, scaled, direction

            shift = (inputs @ direction[:-1].float()).double() + direction[-1]
            pull = ridge * direction
            step = _best_step(logits, shift, labels, shares, pull @ coefficients, pull @ direction)
            coefficients = coefficients + step * direction
            logits = logits + step * shift
            unpenalised = loss_gradient()
            if -step * (gradient @ direction) / 2 < tolerance:
                break
        yield coefficients[:-1].float(), coefficients[-1].float()


def _best_step(
    logits: Tensor,
    shift: Tensor,
    labels: Tensor,
    shares: Tensor,
    ridge_slope: Tensor,
    ridge_curvature: Tensor,
) -> float:
    """Newton's method along one line, bisecting whenever it leaves the known bracket."""
    step, low, high = 0.0, 0.0, float("inf")
    for _ in range(30):
        predicted = (logits + step * shift).sigmoid()
        slope = (shares * shift) @ (predicted - labels) + ridge_slope + step * ridge_curvature
        curvature = (shares * shift**2) @ (predicted * (1 - predicted)) + ridge_curvature
        low, high = (step, high) if slope < 0 else (low, step)
        proposal = step - float(slope / curvature.clamp(min=1e-30))
        if abs(proposal - step) <= 1e-2 * step:
            return proposal
        step = proposal if low < proposal < high else (low + high) / 2
    return step


def _principal_axes(
    inputs: Float[Tensor, "row dim"],
) -> tuple[Float[Tensor, "dim axis"], Float[Tensor, " axis"]]:
    """Rough leading axes and their variances, by subspace iteration on a spread of rows."""
    sample = inputs[:: max(1, len(inputs) // _PRECONDITIONER_ROWS)].contiguous()
    rank = min(_PRECONDITIONER_RANK, *sample.shape)
    basis = torch.randn(sample.shape[1], rank, generator=torch.Generator().manual_seed(0))
    for _ in range(2):
        basis = torch.linalg.qr(sample.T @ (sample @ basis)).Q
    projected = (sample @ basis).double()
    variances, rotation = torch.linalg.eigh(projected.T @ projected / len(sample))
    return basis.double() @ rotation.flip(1), variances.flip(0).clamp(min=0)
