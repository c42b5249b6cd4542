"""A public function's arguments, held against its annotations so that a wrong one is named."""

import inspect
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

from interp.errors import ForelensError

Checked = TypeVar("Checked", bound=Callable[..., Any])

# What serves as well, such as numpy's integers, and what each is called.
_KINDS: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    Path: (os.PathLike, "a path"),
    NoneType: (NoneType, "None"),
    Mapping: (Mapping, "a dict"),
    **dict.fromkeys((Iterable, Sequence, list, tuple), (Iterable, "a list")),
}


def checked(function: Checked) -> Checked:
    """For a function, or a class and its `__init__`. A list's items are checked too."""
    if isinstance(function, type):
        function.__init__ = _checking(function.__init__, function.__name__)  # type: ignore[misc]
        return cast(Checked, function)
    return cast(Checked, _checking(function, function.__name__))


def _checking(function: Callable[..., Any], title: str) -> Callable[..., Any]:
    signature = cache(lambda: inspect.signature(function, eval_str=True))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for name, value in signature().bind(*args, **kwargs).arguments.items():
            parameter = signature().parameters[name]
            for one in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
                if parameter.kind is not parameter.VAR_KEYWORD and not _fits(
                    one, parameter.annotation
                ):
                    wanted = _named(parameter.annotation)
                    raise ForelensError(f"{title}() takes {wanted} as {name!r}, not {_shown(one)}.")
        return function(*args, **kwargs)

    return call


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (Union, UnionType):
        return [one for member in get_args(annotation) for one in _members(member)]
    return [get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation]


def _class_of(annotation: Any) -> Any:
    """`object` for what cannot be checked, such as a protocol."""
    own = getattr(annotation, "array_type", None) or get_origin(annotation) or annotation
    if own in _KINDS:
        return _KINDS[own][0]
    unchecked = own in (Any, bool, inspect.Parameter.empty) or getattr(own, "_is_protocol", False)
    return own if isinstance(own, type) and not unchecked else object


def _fits(value: object, annotation: Any) -> bool:
    for member in _members(annotation):
        wanted, items = _class_of(member), get_args(member)
        if wanted in (numbers.Integral, numbers.Real) and getattr(value, "ndim", None) == 0:
            value = value.item()  # type: ignore[attr-defined]
        if wanted is Iterable and isinstance(value, list | tuple) and items:
            is_uniform = len(items) == 1 or items[-1] is Ellipsis
            if not is_uniform or all(_fits(item, items[0]) for item in value):
                return True
        elif isinstance(value, wanted) and not (wanted is Iterable and isinstance(value, str)):
            return True
    return False


def _named(annotation: Any) -> str:
    def name(member: Any) -> str:
        own = get_origin(member) or member
        inside = get_args(member)[:1] if _class_of(member) is Iterable else ()
        said = _KINDS[own][1] if own in _KINDS else _class_of(member).__name__
        return (
            f"{said} of {_named(inside[0])}"
            if inside and _class_of(inside[0]) is not object
            else said
        )

    return " or ".join(
        dict.fromkeys(name(one) for one in _members(annotation) if one is not NoneType)
    )


def _shown(value: object) -> str:
    items = f" of {type(value[0]).__name__}" if isinstance(value, list | tuple) and value else ""
    return f"{type(value).__name__}{items}"
