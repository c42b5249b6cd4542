import subprocess
import sys

import pytest
import torch
from accelerate import dispatch_model
from accelerate.hooks import AlignDevicesHook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

from interp import ForelensError, Prompt, load_model
from interp.engine import Engine
from interp.engine.programs.sampling import Task
from interp.model import default_device, devices
from interp.text.chat import Chat, Decoding
from tests.interp.engine.helpers import draw_many


class TwoDevices(TorchFunctionMode):
    """Takes cpu:0 and cpu:1 for two GPUs, which refuse an index that lies on the other."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        places = [one.place for one in tree_leaves(args) if hasattr(one, "place")]
        if func is torch.Tensor.__getitem__ and len(set(places)) > 1:
            raise RuntimeError("indices should be either on cpu or on the same device")
        if func is torch.Tensor.to and str(args[-1]).startswith("cpu:"):
            result, places = result.view_as(result), [str(args[-1])]
        if places and isinstance(result, torch.Tensor):
            result.place = places[0]
        return result


def sampled(model):
    task = Task("p", Chat(model, Decoding(max_tokens=6)).start(Prompt("p", "Hi")))
    [found] = Engine(model).run([draw_many(task, range(3))])
    return [trace.response_ids for trace, _ in found]


def test_a_model_split_over_two_devices_samples_the_same(random_folder, monkeypatch):
    monkeypatch.setattr(AlignDevicesHook, "init_hook", lambda hook, module: module)  # moves weights
    first = ["model.embed_tokens", "model.rotary_emb", "model.layers.0"]
    second = ["model.layers.1", "model.layers.2", "model.norm", "lm_head"]
    places = dict.fromkeys(first, "cpu:0") | dict.fromkeys(second, "cpu:1")
    split = AutoModelForCausalLM.from_pretrained(random_folder())
    dispatch_model(split, places, main_device="cpu:0")
    del split.hf_device_map  # the bridge would see that the weights are not really there
    truth = sampled(load_model(random_folder(), device_map="auto"))
    call = {"input_ids": torch.tensor([[1, 2]]), "logits_to_keep": torch.tensor([1])}
    model = load_model(split)
    with TwoDevices():
        with pytest.raises(RuntimeError, match="same device"):
            split(**call)
        assert model.original_model(**call).logits.shape[1] == 1
        assert sampled(model) == truth and Engine(model).slow_because is None


class WrongStridedProducts(TorchFunctionMode):
    """From the move to cpu:1 on, as MPS was under torch 2.8."""

    moved = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.moved |= func is torch.Tensor.to and str(args[-1]) == "cpu:1"
        if self.moved and func is torch.nn.functional.linear:
            weight = args[1].as_strided(args[1].shape, (args[1].shape[1], 1))
            args = args[0], weight, *args[2:]
        return func(*args, **kwargs or {})


def test_a_device_that_computes_wrongly_is_found_out():
    assert devices.agrees_with_cpu("cpu:0")
    with WrongStridedProducts():
        assert not devices.agrees_with_cpu("cpu:1")


def test_mps_is_used_only_if_it_agrees_with_the_cpu(monkeypatch, random_folder):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "agrees_with_cpu", lambda device: True)
    assert default_device() == "mps"
    monkeypatch.setattr(devices, "agrees_with_cpu", lambda device: False)
    with pytest.warns(UserWarning, match="so the CPU is used"):
        assert default_device() == "cpu"
    with pytest.raises(ForelensError, match="--device cpu"):
        load_model(random_folder(), "mps")


def test_the_command_line_shows_our_warnings_and_no_others():
    script = (
        "import warnings, analyses.work.quiet as quiet; quiet.silence_libraries()\n"
        "for module in 'torch.cuda', 'interp.model.devices':\n"
        "    warnings.warn_explicit(module, UserWarning, 'file.py', 1, module)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "Warning: interp.model.devices\n"
