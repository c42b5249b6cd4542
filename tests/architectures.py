"""What a tiny model of each architecture sets, so that its special features are in play."""

_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_WINDOWED = ["sliding_attention", "full_attention", "sliding_attention"]
ARCHITECTURES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2},
    "qwen3": {},
    "qwen3_moe": _EXPERTS,
    "gpt_oss": {"sliding_window": 7, "num_local_experts": 4, "num_experts_per_tok": 2},
    "mistral": {"sliding_window": 40},
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma2": {"sliding_window": 7, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {"sliding_window": 7, "layer_types": _WINDOWED},
    "gpt2": {},
    "qwen3_next": _LINEAR_ATTENTION | _EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": _LINEAR_ATTENTION,
    "qwen3_5_moe_text": _LINEAR_ATTENTION | _EXPERTS | {"shared_expert_intermediate_size": 16},
    "gemma4_text": {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 7,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "vocab_size_per_layer_input": 300,
        "hidden_size_per_layer_input": 4,
        "final_logit_softcapping": 2.0,
    },
    "ministral3": {
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 32.0,
            "original_max_position_embeddings": 16,
            "llama_4_scaling_beta": 0.1,
        }
    },
    "phi": {},
    "phi3": {"sliding_window": 20},
    "olmo": {"clip_qkv": 1.0},
    "olmo2": {},
    "olmo3": {"sliding_window": 7, "layer_types": _WINDOWED},
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
}
