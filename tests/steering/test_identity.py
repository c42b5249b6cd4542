"""Two policies share a key only if they must behave alike."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from interp import Probe
from steering import FPCG, AddVector, Instruction, Unsteered, Vector

RUN = Path(__file__).parents[1] / "fixtures" / "run-format-1" / "run"
CELL = """
import functools, re, torch, numpy as np
from dataclasses import dataclass, replace
from steering import Instruction

WORDS = {"yes", "no", "maybe"}
WEIGHTS = torch.ones(3), np.arange(3), re.compile("a+")

@functools.cache
def ending():
    return "!"

@dataclass(frozen=True)
class Loud(Instruction):
    times: int = 2
    mark = "?"

    @torch.no_grad()
    def reword(self, prompt, extra=1):
        words = [word.upper() for word in sorted(WORDS) if WEIGHTS]
        return replace(super().reword(prompt), text=str(words) * self.times + ending() + self.mark)

policy = Loud("Say yes")
"""


def key_after(cell):
    scope = {"__name__": "__main__"}
    exec(cell, scope)
    return scope["policy"].key


@pytest.fixture(scope="module")
def vector():
    return Vector.load(RUN / "vector.safetensors")


@pytest.fixture(scope="module")
def probe():
    return Probe.load(RUN / "probe.safetensors")


def test_built_in_policies_keep_the_keys_that_format_1_stored(probe, vector):
    policies = [Unsteered(), FPCG(probe, "toward", 2), FPCG(probe, "away", 2)]
    policies += [AddVector(vector, m, scope=s) for s in ("response", "reasoning") for m in (1, -1)]
    stored = json.loads((RUN / "results" / "steering.json").read_text())["result"]["steering"]
    assert [policy.key for policy in policies] == [row["arm"] for row in stored]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("upper", "lower"),
        ('"maybe"', '"perhaps"'),
        ('"!"', '"."'),
        ('"?"', '"."'),
        ("extra=1", "extra=2"),
        ("ones", "zeros"),
        ("arange(3)", "arange(4)"),
        ("a+", "b+"),
        ('"Say yes"', '"Say yes", times=3'),
    ],
)
def test_a_cell_run_again_with_any_change_makes_a_new_key(old, new):
    assert key_after(CELL) == key_after("\n\n" + CELL) != key_after(CELL.replace(old, new))


def test_an_unchanged_class_keeps_its_key_in_a_new_process():
    script = [sys.executable, "-c", CELL + "print(policy.key)"]
    assert subprocess.check_output(script, text=True).strip() == key_after(CELL)


def test_subclasses_are_told_apart_wherever_they_sit(probe, vector):
    class Doubled(AddVector):
        def _edit(self, residual, values):
            return residual + 2 * values

    class Tripled(AddVector):
        def _edit(self, residual, values):
            return residual + 3 * values

    class Contrary(Probe):
        def logits(self, residuals):
            return -super().logits(residuals)

    edits = [kind(vector) for kind in (AddVector, Doubled, Tripled)]
    contrary = Contrary(probe.site, probe.kind, probe.architecture, probe.weights)
    policies = [*edits, *(FPCG(probe, vector=edit) for edit in edits), FPCG(probe), FPCG(contrary)]
    keys = [policy.key for policy in policies]
    assert len(set(keys)) == len(policies)
    edits[1].apply(torch.zeros(48)), contrary(torch.zeros(48))
    assert [policy.key for policy in policies] == keys


def test_a_changed_field_or_one_that_cannot_be_read_makes_a_new_key():
    class Plain(Unsteered):
        strength = 1

    changed = Plain()
    changed.strength = 2

    @dataclass(frozen=True)
    class Holding(Instruction):
        held: object = None

    first, second = (Holding("Hi", held=threading.Lock()) for _ in range(2))
    assert len({Unsteered().key, Plain().key, changed.key}) == 3
    assert first.key == first.key != second.key
