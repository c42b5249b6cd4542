"""Training a small TopK SAE on a run's own tokens, for models that have no released one."""

import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import ForelensError
from interp.probing.sae import SparseAutoencoder
from interp.site import Site

_BATCH_ROWS = 256
_EPOCHS = 6
_LEAST_TOKENS = 20


def train_sae(
    tokens: Float[Tensor, "token d_model"],
    site: Site,
    *,
    k: int | None = None,
    width: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> SparseAutoencoder:
    """Train on the tokens' device. Leave special tokens and first positions out of `tokens`.

    The last tenth is held out for `held_out_quality`: neighbouring tokens are too alike for a
    random tenth to be a test. The sizes default to what the number of tokens can support.
    """
    if tokens.ndim != 2 or len(tokens) < _LEAST_TOKENS:
        raise ForelensError(
            f"An SAE needs a [token, d_model] tensor of at least {_LEAST_TOKENS} tokens, "
            f"not shape {tuple(tokens.shape)}."
        )
    count, d_model = tokens.shape
    width = min(max(count // 8, d_model), 8 * d_model) if width is None else width
    k = min(max(4, d_model // 24), 64, width) if k is None else k
    steps = max(100, _EPOCHS * count // _BATCH_ROWS) if steps is None else steps
    if not 1 <= k <= width or steps < 1:
        raise ForelensError(
            f"An SAE needs 1 <= k <= width and steps >= 1: {k=}, {width=}, {steps=}."
        )
    tokens = tokens.detach().float()
    if not tokens.sum().isfinite():
        raise ForelensError("The SAE's training tokens hold NaN or infinity.")
    fitting, held_out = tokens[: -(count // 10)], tokens[-(count // 10) :]
    if not fitting.var(dim=0).any():
        raise ForelensError("The SAE's training tokens are all the same.")

    sae = SparseAutoencoder(_fit(fitting, site, k, width, steps, seed), site)
    sae.module.cfg.metadata["forelens_quality"] = sae.quality(held_out)
    return sae


@torch.inference_mode(False)
@torch.enable_grad()
def _fit(tokens: Tensor, site: Site, k: int, width: int, steps: int, seed: int) -> Any:
    from sae_lens import SAE, LoggingConfig, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig
    from sae_lens.saes.sae import SAEMetadata
    from sae_lens.training.sae_trainer import SAETrainer

    device = str(tokens.device)
    mean, scale = tokens.mean(dim=0), tokens.var(dim=0).mean().sqrt()
    metadata = SAEMetadata(model_name=site.model, hook_name=site.hook)
    with torch.random.fork_rng(devices=[]):  # sae-lens initialises from the global generator
        torch.default_generator.manual_seed(seed)
        config = TopKTrainingSAEConfig(d_in=len(mean), d_sae=width, k=k, metadata=metadata)
        student = TopKTrainingSAE(config).to(device)

    def batches() -> Iterator[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        while True:
            order = torch.randperm(len(tokens), generator=generator)
            for batch in order.tensor_split(max(1, len(tokens) // _BATCH_ROWS)):
                yield (tokens[batch] - mean) / scale

    rate = min(1e-2, 1.2 / len(mean))
    schedule = SAETrainerConfig(
        total_training_samples=steps * _BATCH_ROWS,
        train_batch_size_samples=_BATCH_ROWS,
        lr=rate,
        lr_end=rate / 10,
        lr_decay_steps=steps // 5,
        device=device,
        logger=LoggingConfig(log_to_wandb=False),
    )
    trainer = SAETrainer(schedule, student, batches())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The epoch parameter")  # torch 2.8 warns of its own call
        for _ in range(steps):  # Stepped here because `fit` always draws a progress bar.
            trainer.step(next(trainer.data_provider))
            trainer.n_training_steps += 1

    with torch.no_grad():
        # TopK commutes with scaling, so moving the biases makes the SAE read raw residuals.
        student.b_enc.mul_(scale)
        student.b_dec.mul_(scale).add_(mean)
    with tempfile.TemporaryDirectory() as scratch:
        student.save_inference_model(scratch)
        return SAE.load_from_disk(scratch, device=device).eval().requires_grad_(False)
