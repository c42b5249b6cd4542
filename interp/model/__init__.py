"""Loading a hooked model, holding its weights, and telling one model from another."""

from interp.model.devices import default_device
from interp.model.identity import model_id, site_of
from interp.model.loading import load_model
from interp.model.packing import pack_weights
from interp.model.precision import dtype_name
from interp.model.text_model import decoder_blocks

__all__ = [
    "decoder_blocks",
    "default_device",
    "dtype_name",
    "load_model",
    "model_id",
    "pack_weights",
    "site_of",
]
