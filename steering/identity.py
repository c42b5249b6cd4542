"""A digest of a user's own object: its fields, its code, and whatever that code refers to.

It is the same in a new process and after the code has moved, and differs once either has changed.
Installed libraries and forelens itself count by name.
"""

import copyreg
import dis
import hashlib
import inspect
import site
import sys
import uuid
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge

from interp.model import model_id

_OUR_PACKAGES = ("analyses", "interp", "steering")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_ATOMS = (type(None), type(...), bool, int, float, complex, str)
# What cannot be looked into, such as an open file, equals itself alone. It is kept so that no
# later object takes its id.
_OPAQUE: dict[int, tuple[Any, str]] = {}


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _OUR_PACKAGES


def fingerprint(root: Any) -> str:
    hasher, waiting = hashlib.sha256(), [root]
    seen: dict[int, tuple[int, Any]] = {}
    while waiting:
        value = waiting.pop()
        if type(value) in _ATOMS:
            hasher.update(f"{value!r};".encode(errors="backslashreplace"))
        elif type(value) is bytes:
            hasher.update(hashlib.sha256(value).digest())
        elif type(value) is tuple:
            hasher.update(f"({len(value)};".encode())
            waiting += value
        elif id(value) in seen:
            hasher.update(f"@{seen[id(value)][0]};".encode())
        else:
            seen[id(value)] = len(seen), value
            waiting.append(_contents(value))
    return hasher.hexdigest()[:16]


def _contents(value: Any) -> Any:
    if isinstance(value, type):
        return _of_class(value)
    match value:
        case FunctionType():
            return _of_function(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        case ModuleType():
            return value.__name__
        case property():
            return value.fget
        case cached_property():
            return value.func
        case staticmethod() | classmethod():
            return value.__func__
        case MappingProxyType():
            return tuple(value.items())
        case set() | frozenset():
            return tuple(sorted(map(fingerprint, value)))
        case torch.Tensor():
            flat = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            return str(value.dtype), tuple(value.shape), flat.numpy().tobytes()
        case TransformerBridge():
            return model_id(value).revision
    return _of_instance(value)


def _of_instance(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if any(map(is_ours, kind.__mro__)) and hasattr(value, "__dict__"):
        slots = inspect.getmembers(kind, inspect.ismemberdescriptor)
        fields = vars(value) | {name: getattr(value, name, None) for name, _ in slots}
        return kind, *(pair for pair in sorted(fields.items()) if not _is_cache(kind, pair[0]))
    try:
        reduce = copyreg.dispatch_table.get(kind)
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # each library refuses to be pickled in its own way
        return kind, _OPAQUE.setdefault(id(value), (value, uuid.uuid4().hex))[1]
    if isinstance(recipe, str):
        return kind, recipe, getattr(value, "__wrapped__", None)
    return kind, *recipe[:3], *(tuple(items or ()) for items in recipe[3:5])


def _is_cache(kind: type, name: str) -> bool:
    return name == "_on_device" or isinstance(getattr(kind, name, None), cached_property)


def _of_class(kind: type) -> tuple[Any, ...]:
    extends_ours = not is_ours(kind) and any(map(is_ours, kind.__mro__))
    if not extends_ours and _is_installed(sys.modules.get(kind.__module__)):
        return kind.__module__, kind.__qualname__
    members = (
        (name, member)
        for name, member in sorted(vars(kind).items())
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        if not inspect.ismemberdescriptor(member)
    )
    return kind.__name__, kind.__bases__, *members


def _of_function(function: FunctionType) -> tuple[Any, ...]:
    code, scope = function.__code__, function.__globals__
    # A decorator's closure holds the function that it wraps.
    given = function.__defaults__, function.__kwdefaults__, tuple(_closure(function))
    if _is_installed(sys.modules.get(scope.get("__name__", ""))):
        return scope["__name__"], code, given
    return code, given, tuple(_referred_to(function))


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None


def _loaded(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loaded(constant, *operations)


def _referred_to(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that it reads, and what it takes from the user's own modules."""
    code, scope = function.__code__, function.__globals__
    attributes = sorted(set(_loaded(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")))
    found = [(name, scope.get(name)) for name in sorted(set(_loaded(code, "LOAD_GLOBAL")))]
    found += [(name, sys.modules.get(name)) for name in sorted(set(_loaded(code, "IMPORT_NAME")))]
    entered = set()
    for name, value in found:  # which grows
        yield name, value
        if isinstance(value, ModuleType) and not _is_installed(value) and value not in entered:
            entered.add(value)
            found += [(one, vars(value)[one]) for one in attributes if one in vars(value)]


def _is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    package = module.__name__.partition(".")[0]
    known = package in _OUR_PACKAGES or package in sys.stdlib_module_names
    return known or (getattr(module, "__file__", None) or "").startswith(_INSTALLED)
