"""Models of real checkpoints' shapes with random weights, which need no download."""

import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests import tiny

TOKENIZER = tiny.byte_tokenizer()
_SMALL = {"hidden_size": 1024, "num_hidden_layers": 24, "vocab_size": 248_320}
SHAPES = {
    "qwen3-8b": {
        "model_type": "qwen3",
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151_936,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        **_SMALL,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "tie_word_embeddings": True,
    },
    # Qwen3-0.6B's attention, with as many weights in all as the hybrid above.
    "dense-0.8b": {
        "model_type": "qwen3",
        **_SMALL,
        "intermediate_size": 4608,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "tie_word_embeddings": True,
    },
    "tiny": {"model_type": "qwen3", **tiny.SIZES, "vocab_size": 512},
}


def random_model(shape, device="cpu", dtype="bfloat16", shrink=1):
    """`shrink` divides the number of layers and the vocabulary, and leaves every width."""
    sizes = SHAPES[shape] | {"max_position_embeddings": 32_768}
    sizes |= {name: sizes[name] // shrink for name in ("num_hidden_layers", "vocab_size")}
    config = transformers.AutoConfig.for_model(**sizes, eos_token_id=TOKENIZER.eos_token_id)
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
