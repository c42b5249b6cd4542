"""Results, each stored with what was read to compute it. One holds while that is the same."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, cast

from analyses.settings import Settings
from interp.store.digests import digest
from interp.store.folder import DamagedFile, Folder

Values = dict[str, Any]  # JSON, such as the lists of rows that `report --json` prints
Input = tuple[str | int, ...]  # the name of a method of `Inputs`, and its arguments
RULE = 2  # of scoring. Raise it when a change would alter stored figures, and stages renew them.

# A row names the layer that it is of, and a report says which rule made it. So when only these
# have changed, a result is still true, though it is no longer the one that was asked for.
_STILL_TRUE = {("rule",), ("setting", "layers"), ("setting", "probe_layer")}


class Recorder:
    """Notes each input that is read while a result is computed."""

    def __init__(self) -> None:
        self._open: list[set[Input]] = []

    def note(self, *inputs: Input) -> None:
        for noted in self._open:
            noted.update(inputs)

    @contextmanager
    def recording(self) -> Iterator[set[Input]]:
        noted: set[Input] = {("rule",)}
        self._open.append(noted)
        try:
            yield noted
        finally:
            self._open.pop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While samples are drawn. A result depends on those that it reads afterwards."""
        was_open, self._open = self._open, []
        try:
            yield
        finally:
            self._open = was_open

    def watching(self, settings: Settings) -> Settings:
        return cast(Settings, _Watched(settings, self)) if self._open else settings


class _Watched:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self._settings, self._recorder = settings, recorder

    def __getattr__(self, name: str) -> Any:
        if name not in Settings.model_fields:  # a method, whose own reads count too
            return MethodType(vars(Settings)[name], self)
        self._recorder.note(("setting", name))
        return getattr(self._settings, name)


@dataclass(frozen=True)
class Result:
    name: str
    read: dict[Input, str]  # a digest of each input
    values: Values
    number: int = 0  # later results have higher ones
    changed: list[Input] = field(default_factory=list)  # the inputs that are no longer the same

    @property
    def by_earlier_rule(self) -> bool:
        return ("rule",) in self.changed

    @property
    def changed_settings(self) -> list[str]:
        return [str(one[1]) for one in self.changed if one[0] == "setting"]


class Results:
    def __init__(self, folder: Folder, unwritten: Iterable[Result] = ()) -> None:
        """`unwritten` were read from an earlier format."""
        self._folder, self.unwritten = folder, list(unwritten)

    def find(self, name: str, now: Callable[[Input], str]) -> Result | None:
        """The latest whose inputs are all the same, or else the latest that is still true."""
        true = []
        for result in self.named(name):
            order = sorted(result.read, key=lambda one: one[0] != "setting")  # cheapest first
            changed = (one for one in order if now(one) != result.read[one])
            if all(one in _STILL_TRUE for one in changed):
                true.append(replace(result, changed=[k for k in order if now(k) != result.read[k]]))
        return max(true, key=lambda one: (not one.changed, one.number), default=None)

    def named(self, name: str) -> list[Result]:
        found = [one for one in self.unwritten if one.name == name]
        for path in self._folder.files("results", ".json", start=f"{name}.?"):
            saved = self._folder.read_checked(path, "result", "read") or {}
            try:
                read = {tuple(one): value for *one, value in saved["read"]}
                found.append(Result(name, read, saved["result"], int(saved["number"])))
            except (KeyError, TypeError, ValueError):
                raise DamagedFile(path) from None
        return found

    def add(self, result: Result) -> None:
        read = sorted(([*one, value] for one, value in result.read.items()), key=json.dumps)
        number = 1 + len(self._folder.files("results", ".json", start=f"{result.name}.?"))
        path = self._folder.file("results", f"{result.name}.{digest(read)}.json")
        saved = {"read": read, "number": number, "result": result.values}
        self._folder.write_checked(path, saved, "result", "read")
