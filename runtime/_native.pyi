from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.memory import Buffer

def array_at(
    kind: type[NDArray[Any]],
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int] | None,
    address: int,
    owner: object = ...,
    /,
) -> NDArray[Any]: ...
def describe_cpu() -> tuple[str, int, int, int]:
    """The widest instruction set, and the bytes of L1, L2 and L3 cache: 0 if unknown."""

def describe_layout(array: NDArray[Any], /) -> tuple[tuple[str, int], ...] | None:
    """None for C order. Otherwise each axis's kind and rank, as `Axis` in call.c defines them."""

def describe_pool() -> tuple[int, int]:
    """The bytes in idle buffers, and their limit."""

def forget_routes() -> None:
    """Makes every dispatcher ask again how each call is to run."""

def raise_bad_index() -> NoReturn: ...
def set_threads(count: int, /) -> None: ...

# These three are described in machine.h.
def allowed_cores() -> int: ...
def within_quota(cores: int, root: str, /) -> int: ...
def thread_count() -> int: ...

class DeviceArray:
    _shadow: NDArray[Any]
    device: Device
    _buffer: Buffer
    def __new__(cls, shadow: NDArray[Any], device: Device, buffer: Buffer, /) -> Self: ...

class Executable:
    def __new__(
        cls,
        path: PathLike[str],
        inputs: bytes,
        constants: tuple[NDArray[Any], ...],
        outputs: tuple[tuple[np.dtype[Any], int, bool, bytes, int, bool], ...],
        whole_kernels: tuple[tuple[Any, ...], ...] = (),
        /,
    ) -> Executable: ...
    def plan(self, inputs: tuple[Any, ...], /) -> tuple[int, tuple[int, ...], int]:
        """The check that failed or 0, every result's and update's sizes, and the workspace.

        The inputs' dtypes and ranks must already have been checked.
        """

    def time(self, inputs: tuple[Any, ...], nanoseconds: NDArray[np.int64], /) -> tuple[Any, ...]:
        """Runs on inputs that passed `plan`, and records each kernel's time."""

    def can_write(self, inputs: tuple[Any, ...], outs: tuple[Any, ...], /) -> tuple[bool, ...]:
        """For each result and update, whether kernels may store straight to the caller's array."""

    def launch(
        self,
        inputs: tuple[Any, ...],
        constants_and_outputs: tuple[NDArray[Any], ...],
        workspace: int,
        fault: int,
        queue: tuple[int, int, bytes, int, bytes, Callable[[bytes], int]],
        whole_kernels: tuple[tuple[Any, ...], ...] = (),
        /,
    ) -> int:
        """Queues a GPU's kernels, and gives the vendor's status. See `Queue` in extension.h."""

class Dispatcher:
    def __init__(
        self,
        routes: list[Any],
        static_positions: bytes,
        static_names: frozenset[str],
        has_own_out: bool,
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
