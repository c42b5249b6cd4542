"""Where a tensor came from. Activations, probes, vectors and SAEs each carry a site."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from textwrap import wrap
from typing import NamedTuple

from interp.errors import ForelensError, unknown

SAMPLED_DIGITS = 16  # a revision opens with a digest of a sample of the weights
HOOKS = ("resid_post", "attn_out", "mlp_out")


def check_hook(hook: str) -> None:
    if hook not in HOOKS:
        raise unknown("hook", hook, HOOKS)


def hook_name(layer: int, hook: str = "resid_post") -> str:
    """As TransformerLens has it."""
    check_hook(hook)
    return f"blocks.{layer}.hook_{hook}"


class Tap(NamedTuple):
    """What is taken from the model for each sentence. The bare prompt gives its last token."""

    layer: int
    hook: str = "resid_post"
    mean: bool = False  # over the sentence's tokens, in place of its last one
    asked: bool = False  # where the answer would begin, in place of the sentence's end
    question: str = ""  # or else after this text

    @property
    def name(self) -> str:
        return hook_name(self.layer, self.hook)

    @property
    def qualifiers(self) -> list[str]:
        """What sets it apart from the residual stream's last token, in words."""
        words = [self.hook] * (self.hook != "resid_post") + ["mean"] * self.mean
        question = hashlib.sha256(self.question.encode(errors="replace")).hexdigest()[:12]
        return words + ["asked"] * self.asked + [question] * bool(self.question)


def check_layers(layers: Iterable[int], depth: int) -> None:
    for layer in layers:
        if not 0 <= layer < depth:
            raise ForelensError(f"Layer {layer} is out of range: this model has 0 to {depth - 1}.")


def same_weights(revision: str, other: str) -> bool:
    """Whether two revisions name one model. Those of format 1 hold only the sampled digest.

    gpt-oss has a third digest, without its experts: all that formats 2 to 4 knew of packed ones.
    """
    shorter, longer = sorted((wrap(one, SAMPLED_DIGITS) for one in (revision, other)), key=len)
    if len(shorter) < 2:
        return shorter == longer[:1]
    return shorter[1] in (longer[1:2] if len(shorter) == len(longer) else longer[1:])


def shareable_name(name: str) -> str:
    """A model's name, or the last part of its absolute path, which says nothing of its owner."""
    path = PureWindowsPath(name)  # reads either kind of slash
    if not path.root:
        return name
    if path.parent.name == "snapshots" and path.parents[1].name.startswith("models--"):
        return path.parents[1].name.removeprefix("models--").replace("--", "/")  # the hub's cache
    return path.name


@dataclass(frozen=True)
class ModelId:
    """`revision` is a digest of the weights, so a moved folder is still the same model."""

    name: str
    revision: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", shareable_name(self.name))

    def site(self, layer: int, hook: str = "resid_post") -> "Site":
        return Site(self.name, self.revision, hook_name(layer, hook))


@dataclass(frozen=True)
class Site:
    """A model, and a hook in it."""

    model: str
    revision: str
    hook: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", shareable_name(self.model))

    @property
    def layer(self) -> int:
        return int(self.hook.split(".")[1])

    @property
    def point(self) -> str:
        """Which of `HOOKS` it is."""
        return self.hook.partition(".hook_")[2]

    def __str__(self) -> str:
        return f"{self.hook} of {self.model} (revision {self.revision})"

    def require(self, other: "Site", what: str) -> None:
        """Refuse to use `what`, made at this site, on `other`."""
        if self.hook != other.hook or not same_weights(self.revision, other.revision):
            raise ForelensError(f"This {what} was made on {self}, so it cannot be used on {other}.")
