"""Walks the request types of the installed SDKs, so that a new release shows what the server has no rule for."""

import collections.abc
import itertools
import types
import typing
from collections.abc import Iterator
from typing import Any

import typing_extensions as typing_more


def members(kind: Any) -> dict[str, Any]:
    return typing_more.get_type_hints(kind)


def choices(kind: Any) -> list[Any]:
    """The kinds in a union, but for None."""
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return [leaf for each in typing.get_args(kind) for leaf in choices(each)]
    return [] if kind is type(None) else [kind]


def element(kind: Any) -> Any:
    """None unless the kind is a list."""
    origin = typing.get_origin(kind)
    is_list = origin in (list, collections.abc.Iterable, collections.abc.Sequence)
    return typing.get_args(kind)[0] if is_list or getattr(origin, "__name__", "") == "SequenceNotStr" else None


def objects(kind: Any) -> list[Any]:
    """The typed objects that a field may be, or may have a list of."""
    inner = [leaf for each in choices(kind) for leaf in (choices(element(each)) if element(each) else [each])]
    return list(dict.fromkeys(each for each in inner if typing_more.is_typeddict(each)))


class Sample:
    """A value of a kind with every member filled in. `variant` picks among the choices of each union."""

    def __init__(self, kind: Any, variant: int) -> None:
        self.words: dict[str, tuple[str, ...]] = {}  # Each free text, with the names that lead to it.
        self._variant, self._serial = variant, itertools.count(100)
        self.value = self._make(kind, ())

    def _make(self, kind: Any, path: tuple[str, ...]) -> Any:
        options = choices(kind)
        kind = options[self._variant % len(options)]
        if typing.get_origin(kind) in (typing.Literal, typing_more.Literal):
            return typing.get_args(kind)[self._variant % len(typing.get_args(kind))]
        if typing_more.is_typeddict(kind):
            return {name: self._make(each, (*path, name)) for name, each in members(kind).items() if len(path) < 6}
        if element(kind):
            return [self._make(element(kind), path)]
        if kind in (bool, int, float):
            return kind(1)
        word = f"w{next(self._serial)}"
        self.words[word] = path
        return {"key": word} if kind is object or typing.get_origin(kind) is dict else word


def samples(kind: Any) -> Iterator[Sample]:
    """They differ from each other."""
    seen = []
    for variant in range(8):
        sample = Sample(kind, variant)
        if sample.value not in seen:
            seen.append(sample.value)
            yield sample
