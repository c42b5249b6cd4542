"""A weight whose one copy is in a compact layout, and which is an ordinary one to all who ask."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from interp.model.digests import Digests, digests_of
from interp.model.layouts import Inputs, Layout, Matrix, Narrow, Outputs

_ATTRIBUTES = (
    *("device", "dtype", "grad", "grad_fn", "is_cpu", "is_cuda", "is_leaf", "is_meta"),
    *("layout", "nbytes", "ndim", "requires_grad", "shape"),
)
_METHODS = ("__len__", "dim", "element_size", "is_floating_point", "numel", "size")
_NEED_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _ATTRIBUTES),
    *(getattr(Tensor, name) for name in _METHODS),
    Tensor.requires_grad_,
    Tensor.requires_grad.__set__,  # type: ignore[attr-defined]
    Tensor.grad.__set__,  # type: ignore[union-attr]
}


class HeldWeight(nn.Parameter):
    """Products and embedding look-ups that need no gradient go straight to the layout.

    Any other use first turns it back into a plain parameter, in place. So its values cannot
    change while it is held, and an edit is never missed.
    """

    held: Layout
    table: Matrix | None  # an embedding's rows, which a packed layout cannot look up
    digests: Digests | None

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if func in _NEED_NO_VALUES:
                return func(*args, **kwargs)
            if len(args) > 1 and isinstance(weight := args[1], cls) and _no_gradient(args):
                if func is nn.functional.linear:
                    return _linear(args[0], weight, *args[2:], **kwargs)
                looks_up = func is nn.functional.embedding and kwargs.get("max_norm") is None
                if looks_up and weight.table is not None:
                    return func(args[0], weight.table).to(weight.dtype)
        for argument in tree_leaves((args, kwargs)):
            if isinstance(argument, cls):
                argument.release()
        return func(*args, **kwargs)

    @torch.inference_mode(False)
    def release(self) -> None:
        matrix = (self.held.matrix() if self.table is None else self.table).to(self.dtype)
        self.__class__ = nn.Parameter  # type: ignore[assignment]
        self.data = matrix
        del self.held, self.table, self.digests

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        self.release()
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.release()
        return self.__reduce_ex__(protocol)


def hold(
    weight: nn.Parameter,
    layout: Layout,
    dtype: torch.dtype,
    table: Matrix | None,
    digests: Digests | None = None,
) -> None:
    """Free `weight`'s own values, which `layout` has. From now on it passes for `dtype`."""
    with torch._C.DisableTorchFunctionSubclass():
        # Whatever gets past __torch_function__ finds NaN, not plausible numbers.
        weight.data = torch.full((), torch.nan, dtype=dtype).expand(weight.shape)
    vars(weight).update(held=layout, table=table, digests=digests)
    weight.__class__ = HeldWeight


def is_packed(weight: Tensor) -> bool:
    return isinstance(weight, HeldWeight) and not isinstance(weight.held, Narrow)


def values_of(weight: Tensor) -> Tensor:
    """For reading only, in whatever dtype they are held. The weight stays as it is."""
    return weight.held.matrix() if isinstance(weight, HeldWeight) else weight.detach()


def weight_digests(weight: Tensor) -> Digests:
    if not isinstance(weight, HeldWeight):
        return digests_of(weight)
    weight.digests = weight.digests or digests_of(values_of(weight))
    return weight.digests


def _no_gradient(arguments: Sequence[Any]) -> bool:
    wanted = (isinstance(one, Tensor) and one.requires_grad for one in arguments)
    return not (torch.is_grad_enabled() and any(wanted))


def _linear(inputs: Inputs, weight: HeldWeight, bias: Tensor | None = None) -> Outputs:
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], len(weight))
    outputs = weight.held.product(inputs)
    outputs = outputs.to(torch.promote_types(outputs.dtype, inputs.dtype))
    return (outputs if bias is None else outputs.add_(bias)).to(inputs.dtype)
