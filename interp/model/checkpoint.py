"""Reading a folder or a hub repository into a transformers model, with no weight missing."""

import copy
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from safetensors import safe_open
from torch import Tensor, nn
from transformers.quantizers import AutoHfQuantizer
from transformers.utils import cached_file
from transformers.utils.import_utils import KERNELS_MAX_VERSION, KERNELS_MIN_VERSION

from interp.errors import ForelensError
from interp.model.packing import large_matrices, widen
from interp.model.text_model import is_wrapper

_STORED_AS = {torch.bfloat16: "BF16", torch.float16: "F16"}


@dataclass
class Checkpoint:
    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    @property
    def source(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}

    def file(self, name: str) -> Path | None:
        found = cached_file(
            self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return Path(found) if found else None

    @property
    def hub_commit(self) -> str | None:
        """The hub's cache names a snapshot's folder for it."""
        file = self.file("adapter_config.json") or self.file("config.json")
        return file.parent.name if file and file.parent.parent.name == "snapshots" else None

    @cached_property
    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self.name, **self.source)

    @property
    def has_own_code(self) -> bool:
        return self.trust_remote_code and "AutoModelForCausalLM" in getattr(
            self.config, "auto_map", ()
        )

    @property
    def quantisation(self) -> dict[str, Any] | None:
        configs = self.config, self.config.get_text_config()
        return next(filter(None, (getattr(c, "quantization_config", None) for c in configs)), None)

    @property
    def is_narrow(self) -> bool:
        """Whether float32 arithmetic can run on its weights as they are stored, in 16 bits."""
        return self.config.dtype in _STORED_AS and not self.quantisation

    @cached_property
    def _outline(self) -> nn.Module:
        with torch.device("meta"):
            return self._untrained()

    @property
    def weights(self) -> int:
        return sum(weight.numel() for weight in self._outline.parameters())

    def bytes_in(self, dtype: torch.dtype, narrow: bool) -> int:
        held = large_matrices(self._outline, nn.Linear) | large_matrices(
            self._outline, nn.Embedding
        )
        saved = 2 * sum(weight.numel() for weight in held) if narrow else 0
        return self.weights * dtype.itemsize - saved

    def stays_quantised(self, dtype: torch.dtype, device: torch.device, device_map: Any) -> bool:
        """Refuses quantised weights that cannot run here, and warns of any that will swell."""
        if not self.quantisation:
            return False
        quantiser = AutoHfQuantizer.from_config(dict(self.quantisation), pre_quantized=True)
        method = self.quantisation.get("quant_method", "bitsandbytes")
        try:
            quantiser.validate_environment(device_map=device_map, weights_only=True)
        except (ImportError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ForelensError(f"{self.name} has {method} weights. {cause}") from error
        swells = getattr(quantiser.quantization_config, "dequantize", False)
        if not (swells or (method == "mxfp4" and device.type == "cpu")):
            return True
        kernels = f"'kernels>={KERNELS_MIN_VERSION},<{KERNELS_MAX_VERSION}'"
        needs = f"a GPU and `pip install triton {kernels}`" if method == "mxfp4" else "a newer GPU"
        warnings.warn(
            f"The {method} weights of {self.name} need {needs} to stay quantised. Here they will "
            f"take {self.bytes_in(dtype, narrow=False) / 2**30:.1f} GiB.",
            stacklevel=1,
        )
        return False

    def read(self, dtype: torch.dtype, device_map: Any = None) -> Any:
        model, found = self._auto_class.from_pretrained(
            self.name,
            dtype=dtype,
            device_map=device_map,
            attn_implementation="eager",
            use_kernels=False,  # or transformers may fetch code from the hub, and run it
            output_loading_info=True,
            **self.source,
        )
        if missing := sorted(found["missing_keys"]):  # transformers fills them in at random
            raise ForelensError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}.")
        return model

    def read_narrow(self) -> Any:
        """The float32 model, at half its size and with no moment at which it takes the whole."""
        model = self.read(self.config.dtype)
        saved = {_short(name): tensor for name, tensor in model.state_dict(keep_vars=True).items()}
        wider = self._stored_wider()
        if wider is None or not wider.keys() <= saved.keys():
            return self.read(torch.float32)
        with init_empty_weights(include_buffers=False):
            computed = dict(self._untrained().named_buffers())
        for name, buffer in model.named_buffers():
            # Those that are not saved, such as Gemma's embedding scale, were rounded when made.
            buffer.data = buffer.to(computed[name]) if _short(name) in saved else computed[name]
        for name, tensor in wider.items():
            saved[name].data = tensor
        widen(model)
        for config in model.config, model.config.get_text_config():
            config.dtype = torch.float32
        return model

    def _stored_wider(self) -> dict[str, Tensor] | None:
        """The tensors that are not stored in the declared dtype; None if that cannot be told."""
        config = self.file("config.json")
        shards = sorted(config.parent.glob("model*.safetensors")) if config else []
        wider = {}
        for shard in shards:
            with safe_open(shard, "pt") as stored:
                for name in stored.keys():  # noqa: SIM118 - not a mapping
                    if stored.get_slice(name).get_dtype() != _STORED_AS[self.config.dtype]:
                        wider[_short(name)] = stored.get_tensor(name)
        return wider if shards else None

    @property
    def _auto_class(self) -> Any:
        if is_wrapper(self.config):
            return transformers.AutoModelForImageTextToText
        return transformers.AutoModelForCausalLM

    def _untrained(self) -> Any:
        return self._auto_class.from_config(
            copy.deepcopy(self.config),
            dtype=torch.float32,
            trust_remote_code=self.trust_remote_code,
        )


def _short(name: str) -> str:
    """A wrapper's files and its modules put "language_model" at different places in a name."""
    return name.replace("language_model.", "")
