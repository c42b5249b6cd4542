"""A LoRA folder: its base checkpoint, and its weights merged into that."""

import json
import re
from dataclasses import replace
from typing import Any

from interp.errors import ForelensError
from interp.model.checkpoint import Checkpoint
from interp.model.text_model import text_model, without_adapter


def base_of(adapter: Checkpoint) -> Checkpoint | None:
    """None if this is a whole model."""
    if not (file := adapter.file("adapter_config.json")):
        return None
    config = json.loads(file.read_bytes())
    if not (name := config.get("base_model_name_or_path")):
        raise ForelensError(f"{file} does not name its base model in base_model_name_or_path.")
    return replace(adapter, name=name, revision=config.get("revision"))


def merged(model: Any, adapter: Checkpoint) -> Any:
    import peft

    config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)
    if config.is_prompt_learning:
        raise ForelensError(f"{adapter.name} is a learnt prompt, which cannot be merged. Use LoRA.")
    weights = peft.load_peft_weights(adapter.name, device="cpu", revision=adapter.revision)
    if not any("language_model." in name for name in weights):  # trained without the wrapper
        model = text_model(model)
    _make_room_for_tokens(model, weights, adapter.name)
    adapted = peft.PeftModel(model, config)
    # peft would only warn, and give back the base model under the adapter's name.
    found: Any = peft.set_peft_model_state_dict(adapted, weights)
    if strays := [*found.unexpected_keys, *(key for key in found.missing_keys if "lora_" in key)]:
        raise ForelensError(f"The adapter {adapter.name} does not fit its base model: {strays[0]}.")
    return without_adapter(adapted).requires_grad_(not getattr(model, "is_quantized", False))


def _make_room_for_tokens(model: Any, weights: dict[str, Any], name: str) -> None:
    """An adapter that added tokens brings the whole embedding and output matrix with it."""
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    paths = [path for path, module in model.named_modules() if module in tables]
    whole = (rf"(?:^|\.){re.escape(path)}\.(?:base_layer\.)?weight$" for path in paths)
    saved = [len(own) for one in whole for key, own in weights.items() if re.search(one, key)]
    if saved and saved[0] != len(tables[0].weight):
        if len(saved) < len({id(table.weight) for table in tables}):
            raise ForelensError(
                f"The adapter {name} adds tokens, but lacks the embedding or the output matrix. "
                "Save it with save_embedding_layers=True."
            )
        model.resize_token_embeddings(saved[0], mean_resizing=False)
