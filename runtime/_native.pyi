from collections.abc import Callable, Hashable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opc.runtime.calls.script import Record, Step
from opc.runtime.compiled.interface import About, Kernel
from opc.runtime.gpu.devices import Device
from opc.runtime.gpu.memory import Buffer
from opc.runtime.gpu.storage import Storage
from opc.runtime.observe.calls import ObservedCall
from opc.runtime.observe.events import Event

_Record = tuple[int, int, Any, int, int, int, int, str, int]
"""The fields of `Record` in extension.h."""

def array_at(
    kind: type[NDArray[Any]],
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int] | None,
    address: int,
    owner: object = ...,
    /,
) -> NDArray[Any]: ...
def from_capsule(capsule: object, kind: type[NDArray[Any]], is_writable: bool, /) -> NDArray[Any]:
    """Takes over a DLPack capsule's tensor. `is_writable` is for one that does not say."""

def to_capsule(
    array: NDArray[Any],
    owner: object,
    device: tuple[int, int],
    is_versioned: bool,
    is_copy: bool = False,
    /,
) -> object: ...
def is_foreign(value: object, /) -> bool:
    """Whether it is an array of some other library, by DLPack or by the buffer protocol."""

def learn_tensors(
    tensor: type,
    parameter: type,
    exchange: object,
    is_grad_enabled: Callable[[], bool],
    forward_ad: dict[str, Any],
    mark_written: Callable[[Any], None],
    /,
) -> None: ...
def bit_generator(kind: int, words: NDArray[Any], /) -> object:
    """The capsule that a NumPy `Generator` takes. It does not keep the words alive."""

def distribution(kind: int, form: int, address: int, /) -> bytes:
    """A native routine that draws by one of NumPy's C functions."""

def describe_cpu() -> tuple[int, int, int, int]:
    """The bits of its `Feature`s, and the bytes of L1, L2 and L3 cache: 0 if unknown."""

def describe_layout(array: NDArray[Any], /) -> tuple[tuple[str, int], ...] | None:
    """None for C order. Otherwise each axis's kind and rank: see `Axis` in native/call.c."""

def describe_pool() -> tuple[int, int]:
    """The bytes in idle buffers, and their limit."""

def is_reference(value: object, is_static: bool, references: int, /) -> bool:
    """Whether a dispatcher with these `References` hands it to a script as it is."""

def kind_of_array(array: NDArray[Any], /) -> tuple[type, bytes]:
    """Its class, dtype, rank, layout and axes of size 1, for `Check.ARRAY`."""

def find_in_class(cls: type, name: str, default: object, /) -> Any:
    """What the class or one of its bases holds under the name, with no descriptor applied."""

def pack(*items: Any) -> tuple[Any, ...]: ...
def are_distinct(*objects: object) -> bool: ...
def are_apart(written: int, /, *arrays: Any) -> bool:
    """Whether the bounds of each of the first `written` arrays meet those of no other."""

def forget_routes() -> None:
    """Makes every dispatcher ask again how each call is to run."""

def describe_memory(place: int, /) -> tuple[int, int]:
    """The live bytes there, and the most that there have been."""

def live_allocations() -> list[_Record]: ...
def empty_pool() -> None: ...
def evaluate(formula: bytes, inputs: tuple[Any, ...], /) -> int: ...
def is_recording() -> bool: ...
def record(event: Event, /) -> bool:
    """Adds it to each open log, and says whether any was below its limit."""

def set_reporter(function: Callable[..., Any] | None, /) -> None: ...
def user_line() -> str:
    """`file:line` of the innermost caller outside opc."""

# These three are described in threads.h.
def set_threads(count: int, /) -> None: ...
def set_openmp(parallel: int, thread_number: int, /) -> None: ...
def borrow_threads(count: int, /) -> int: ...

# These three are described in machine.h.
def allowed_cores() -> int: ...
def within_quota(cores: int, root: str, /) -> int: ...
def thread_count() -> int: ...

class Allocation:
    """Counts as live memory for as long as it exists."""

    def __new__(cls, place: int, size: int, name: str, /) -> Self: ...

class Log:
    """Records from its creation until it is closed."""

    dropped: int
    inherited: list[_Record]
    def __new__(cls, limit: int, /) -> Self: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Record: ...
    def close(self) -> None: ...

class Pending:
    def __call__(self, first_event: int = 0, last_event: int = 0, /) -> tuple[int, int, int]:
        """Launches, on a GPU between any events. Gives the status, and the host's start and end."""

class DeviceArray:
    _descriptor: NDArray[Any]
    device: Device
    _buffer: Buffer
    def __new__(cls, descriptor: NDArray[Any], device: Device, buffer: Buffer, /) -> Self: ...

class Executable:
    about: About
    def __new__(
        cls,
        path: PathLike[str],
        inputs: bytes,
        constants: tuple[NDArray[Any], ...],
        outputs: tuple[tuple[np.dtype[Any], int, bool, bytes, int, bool, bool, str], ...],
        kernels: tuple[tuple[Kernel, bytes], ...],
        workspace_name: str,
        about: About,
        external_kernels: tuple[tuple[Any, ...], ...] = (),
        /,
    ) -> Executable: ...
    def plan(self, inputs: tuple[Any, ...], /) -> tuple[int, tuple[int, ...], int]:
        """The check that failed or 0, every result's and update's sizes, and the workspace.

        The inputs' dtypes and ranks must already have been checked.
        """

    def __call__(self, inputs: tuple[Any, ...], outs: tuple[Any, ...], /) -> tuple[Any, ...] | None:
        """As `executable_call` in extension.h, with None for a call that it refuses."""

    def run(
        self, inputs: tuple[Any, ...], outs: tuple[Any, ...], observer: ObservedCall | None, /
    ) -> tuple[Any, ...] | None:
        """The same, but only this observer learns of its launches."""

    def can_write(self, inputs: tuple[Any, ...], outs: tuple[Any, ...], /) -> tuple[bool, ...]:
        """For each result and update, whether kernels may store straight to the caller's array."""

    def launch(
        self,
        inputs: tuple[Any, ...],
        constants_and_outputs: tuple[NDArray[Any], ...],
        workspace: int,
        fault: int,
        queue: tuple[int, int, int, int, bytes, int, Storage],
        observer: ObservedCall | None,
        external_kernels: tuple[tuple[Any, ...], ...] = (),
        must_check: bool = False,
        /,
    ) -> int:
        """Queues a GPU's kernels, and gives the vendor's status. See `Queue` in extension.h.

        If it `must_check`, it also waits for them, and raises for their fault.
        """

class Dispatcher:
    _references: int
    def __init__(
        self,
        routes: list[Any],
        static_positions: bytes,
        static_names: frozenset[str],
        has_own_out: bool,
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _call_with(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], record: Record | None, loans: Any, /
    ) -> Any:
        """A call that is under way: with its effects so far, and the `Loans` of its arrays."""

class Script:
    def __new__(
        cls,
        roots: int,
        constants: tuple[Any, ...],
        steps: tuple[Step, ...],
        before: int,
        inputs: tuple[int, ...],
        result: int,
        backup: int,
        keys: tuple[Hashable, ...],
        to_record: Callable[[tuple[Any, ...], bool], Record],
        /,
    ) -> Self: ...
    def begin(self, roots: tuple[Any, ...], record: Record, /) -> tuple[Any, ...] | int:
        """Runs the steps before the program, and gives its inputs, or the step that failed.

        That is -1 if the record is from a script with other steps.
        """
    @property
    def keys(self) -> tuple[Hashable, ...]: ...
