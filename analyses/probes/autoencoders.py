"""A run's SAEs: the one that it names, or ones trained on its own activations."""

from collections.abc import Iterator

from jaxtyping import Float
from torch import Tensor

from analyses.run.layers import sae_layers, sae_training_pool
from analyses.work import labelled
from analyses.work.work import Work
from interp.errors import ForelensError
from interp.model import default_device
from interp.probing.sae import SparseAutoencoder, load_sae
from interp.probing.sae_training import train_sae
from interp.site import Tap
from interp.store.digests import digest
from interp.trace import Trace


def autoencoders(work: Work) -> dict[int, SparseAutoencoder]:
    run = work.run
    settings, model = run.settings, run.model
    if source := run.sae:
        sae = load_sae(source, model.id, model.d_model, hook=settings.hook, depth=model.layers)
        return {sae.layer: sae}
    read = settings.hook, sae_training_pool(settings)
    inputs: list[object] = [[trace.key for trace in _training_traces(work)], settings.seed]
    if read != ("resid_post", "last"):
        inputs += [*read, settings.sae_tokens, [trace.key for trace in work.traces("train")]]
    layers = sae_layers(settings, model.layers)
    sites = {layer: model.id.site(layer, settings.hook) for layer in layers}
    folders = {layer: run.files.sae(layer, digest(inputs)) for layer in layers}
    saes = {}
    for layer, folder in folders.items():
        if (folder / "cfg.json").exists():
            try:
                saes[layer] = load_sae(folder, sites[layer], model.d_model)
            except ForelensError:
                work.progress.note(f"{folder} is damaged. That SAE will be trained again.")
    if missing := [layer for layer in layers if layer not in saes]:
        examples = read_for_training(work, missing)
        work.crew.free_gpus()
        tick = work.progress.stage("Training SAEs", len(missing))
        for layer, own in zip(missing, examples, strict=True):
            own = own.float().to(work.crew.hardware.device or default_device())
            train_sae(own, sites[layer], seed=settings.seed).save(folders[layer])
            saes[layer] = load_sae(folders[layer], sites[layer], model.d_model)
            tick(1)
        run.files.remove_tokens()
    return dict(sorted(saes.items()))


def read_for_training(work: Work, layers: list[int]) -> Iterator[Float[Tensor, "example d_model"]]:
    """For each layer, every token, or the pool's means."""
    settings = work.run.settings
    if (pool := sae_training_pool(settings)) != "last":
        train = labelled.activations(work, "train", layers, pool=pool)
        return (train.layer(layer)[: settings.sae_tokens] for layer in layers)
    traces, taps = _training_traces(work), [Tap(layer, settings.hook) for layer in layers]
    work.tokens(traces, taps)
    return (work.token_residuals.ends(tap, [trace.key for trace in traces]) for tap in taps)


def _training_traces(work: Work) -> list[Trace]:
    """From as many training prompts as the tokens allow."""
    traces, tokens = [], 0
    for trace in sorted(work.traces("train"), key=lambda trace: trace.response):
        if tokens >= work.run.settings.sae_tokens:
            break
        traces.append(trace)
        tokens += trace.length
    return traces
