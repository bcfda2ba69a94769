"""What an editor knows of a jitted function: the parameters and the result of the original."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from opc.runtime.calls.program import Program

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class JittedFunction(Protocol[P, R]):
    __name__: str

    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    @property
    def programs(self) -> list[Program]: ...
    def clear(self) -> None: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> R: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: JittedFunction[Concatenate[Any, Rest], T], instance: object, owner: type | None = None
    ) -> JittedFunction[Rest, T]: ...


class Decorator(Protocol):
    def __call__(self, fn: Callable[P, T], /) -> JittedFunction[P, T]: ...
