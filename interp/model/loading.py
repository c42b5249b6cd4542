"""From a name, a folder or a loaded model to a TransformerLens hooked model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.utilities.architectures import MULTIMODAL_ARCHITECTURES
from transformers import AutoTokenizer

from interp.errors import ForelensError
from interp.model import devices
from interp.model.adapter import base_of, merged
from interp.model.checkpoint import Checkpoint
from interp.model.precision import DTYPES, best_dtype, dtype_name, named_dtype
from interp.model.text_model import sharing_copy, text_model

DeviceMap = str | dict[str, Any]
_SPLITS = ("auto", "balanced", "balanced_low_0", "sequential")
_ROUND_TRIP = "Wait, is it 3?\n\nNo."


@torch.inference_mode(False)
def load_model(
    name_or_folder: str | Path | torch.nn.Module,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    device_map: DeviceMap | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    tokenizer: Any = None,
) -> TransformerBridge:
    """A hooked model, from a hub name, a folder, a LoRA folder or a model that is loaded already.

    A hooked model is returned as it is. A transformers model is left as it is, and shares its
    weights with the result. `tokenizer` is for one that was not loaded from beside its own.
    """
    dtype = named_dtype(dtype) if dtype else None
    if isinstance(name_or_folder, str | Path):
        name = str(name_or_folder)
        given = Checkpoint(name, revision, trust_remote_code)
        with _plain_errors(name):
            model = _from_checkpoint(given, device, dtype, device_map, tokenizer)
    else:
        model = _from_loaded(name_or_folder, tokenizer, revision, trust_remote_code)
        _require_as_asked(model, device, dtype)
    devices.keep_logit_places_on_cpu(model.original_model)
    return model


def _from_checkpoint(
    given: Checkpoint,
    device: str | None,
    dtype: str | None,
    device_map: DeviceMap | None,
    tokenizer: Any,
) -> TransformerBridge:
    if isinstance(device_map, str) and device_map not in _SPLITS:
        device, device_map = device_map, None
    target = devices.usable_device(str(device or devices.default_device()))
    if isinstance(device_map, str) and target.type != "cuda":
        device_map = None  # there is only the one device
    base = base_of(given) or given
    dtype = dtype or best_dtype(target, base.weights)
    floats = DTYPES[dtype]
    plain_cpu = target.type == "cpu" and not device_map and base is given
    narrow = plain_cpu and floats == torch.float32 and base.is_narrow and not base.has_own_code
    if base.stays_quantised(floats, target, device_map):
        device_map = device_map or {"": str(target)}
    elif not isinstance(device_map, dict):
        split = bool(device_map)
        needed, free = base.bytes_in(floats, narrow), devices.free_bytes(target, split)
        if needed > free:
            held_in = base.config.dtype if narrow else floats
            raise devices.too_large(given.name, needed, free, held_in, target, split)

    placing = {"device": None if device_map else target}
    if base is given and base.has_own_code:  # TransformerLens mends such code as it loads it
        model = _bridge(
            given, base.config, tokenizer, **placing, dtype=floats, device_map=device_map
        )
    else:
        # Straight onto its device: the host may have no room for a copy for each worker.
        place = device_map or (None if target.type == "cpu" else {"": str(target)})
        plain = base.read_narrow() if narrow else base.read(floats, place)
        plain = text_model(plain if base is given else merged(plain, given))
        with_tokenizer = given if given.file("tokenizer_config.json") else base
        model = _bridge(with_tokenizer, plain.config, tokenizer, hf_model=plain)
    model.cfg.model_name, model.cfg.mixed_precision = given.name, dtype == "mixed"
    model.cfg.hub_commit = given.hub_commit
    return model


def _from_loaded(
    model: Any, tokenizer: Any, revision: str | None, trust_remote_code: bool
) -> TransformerBridge:
    if isinstance(model, TransformerBridge):
        return model
    if not hasattr(model, "generate") or not hasattr(model, "config"):
        raise ForelensError(
            f"A model is a name, a folder, or a loaded language model, not {type(model).__name__}."
        )
    name = model.config.name_or_path
    if not name and tokenizer is None:
        raise ForelensError(
            "This model was not loaded from a folder or the hub, so its tokenizer is not known. "
            "Pass interp.load_model(model, tokenizer=tokenizer) in its place."
        )
    with _plain_errors(name):
        plain = text_model(sharing_copy(model))
        plain.config.architectures = [type(plain).__name__]
        origin = Checkpoint(name or plain.config.model_type, revision, trust_remote_code)
        return _bridge(origin, plain.config, tokenizer, hf_model=plain)


def _bridge(origin: Checkpoint, config: Any, tokenizer: Any, **how: Any) -> TransformerBridge:
    if MULTIMODAL_ARCHITECTURES & set(config.architectures or ()):
        # TransformerLens would install torchvision for it, which can replace the user's torch.
        raise ForelensError(f"The text model of {origin.name} cannot be taken out of its wrapper.")
    own = tokenizer or AutoTokenizer.from_pretrained(origin.name, **origin.source)
    model = TransformerBridge.boot_transformers(
        origin.name, tokenizer=copy.deepcopy(tokenizer), **origin.source, **how
    )
    if own.chat_template:
        # The bridge adds a start token to all text, even for a model that never saw one.
        model.cfg.default_prepend_bos = len(own("a").input_ids) > len(
            own("a", add_special_tokens=False).input_ids
        )
    ids = model.tokenizer.encode(_ROUND_TRIP, add_special_tokens=False)
    if (seen := model.tokenizer.decode(ids)).strip() != _ROUND_TRIP:
        raise ForelensError(
            f"The tokenizer of {origin.name!r} turns {_ROUND_TRIP!r} into {seen!r}."
        )
    return model


def _require_as_asked(model: TransformerBridge, device: str | None, dtype: str | None) -> None:
    place = torch.device(model.cfg.device).type
    if dtype not in (None, dtype_name(model)) or (device and torch.device(device).type != place):
        raise ForelensError(
            f"This model is loaded already, as {dtype_name(model)} on {place}. For another dtype "
            "or device, give its name or folder."
        )


@contextmanager
def _plain_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ForelensError:
        raise
    except (ImportError, OSError, RuntimeError, SafetensorError, ValueError) as error:
        cause = " ".join(str(error).strip().split("\n\n")[0].split())
        if isinstance(error, torch.OutOfMemoryError):
            advice = "It does not fit: use --device-map auto, or a smaller or quantised model. "
        elif isinstance(error, OSError) and not Path(name).is_dir():
            advice = (
                "Check the name, and for a gated model that you have access and are logged in. "
            )
        else:
            advice = ""
        raise ForelensError(f"Cannot load the model {name!r}. {advice}({cause[:400]})") from error
