from collections.abc import Callable, Hashable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opc.runtime.calls.script import Record, Step
from opc.runtime.compiled.interface import About, Kernel
from opc.runtime.gpu import arrays
from opc.runtime.gpu.devices import Device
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
def descriptor(value: Any, /) -> Any: ...
def learn_device_arrays(
    array: type[DeviceArray], descriptor: type[NDArray[Any]], assign: Callable[[Any, Any], None], /
) -> None: ...
def entered_queues() -> list[Queue]:
    """This thread's own list of them, whose last on each device is the current one there."""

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

class Log:
    """Records from its creation until it is closed."""

    dropped: int
    inherited: list[_Record]
    def __new__(cls, limit: int, /) -> Self: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Record: ...
    def close(self) -> None: ...

class Pending:
    def __call__(self, first: Timestamp = ..., last: Timestamp = ..., /) -> tuple[int, int]:
        """Launches, on a GPU between any timestamps. Gives the host's start and end."""

# These are described in gpu/gpu.h. Each method makes its device current for as long as it needs.

class Driver:
    platform: str
    path: str
    is_hip: bool
    is_simulated: bool
    is_inherited: bool
    """Whether this process is a fork of the one that opened it."""
    def __new__(
        cls,
        platform: str,
        is_hip: bool,
        is_simulated: bool,
        names: tuple[bytes, ...],
        bundled: tuple[bytes, ...],
        /,
    ) -> Self: ...
    def count(self) -> int: ...
    def other_hip(self) -> str | None:
        """The file of a second HIP runtime in this process."""

class Context:
    driver: Driver
    device: Device
    default_queue: Queue
    def __new__(cls, driver: Driver, index: int, device: Device, /) -> Self: ...
    def describe(self) -> tuple[str, str, int]:
        """The device's name, architecture and bytes."""

    def queue(self) -> Queue:
        """This thread's current one."""

    def borrow(self, address: int, size: int, lender: object, is_in_order: bool, /) -> Buffer: ...
    def count_under(self, place: int, /) -> None:
        """Says where `describe_memory` is to find its allocations."""

    def pooled(self) -> int: ...
    def release(self) -> None: ...

class Queue:
    context: Context
    handle: int
    is_transient: bool
    def __new__(
        cls, context: Context, handle: int | None = None, is_transient: bool = False, /
    ) -> Self:
        """With no handle, it makes a stream of its own."""

    def empty(
        self,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        strides: Sequence[int] | None,
        name: str,
        /,
    ) -> arrays.DeviceArray: ...
    def copy(
        self,
        to: tuple[Buffer | None, int],
        source: tuple[Buffer | None, int],
        size: int,
        first: Timestamp = ...,
        last: Timestamp = ...,
        /,
    ) -> None: ...
    def wait_for(self, buffer: Buffer, /) -> None:
        """Makes the stream wait for all work on it, so that another library may even write."""

    def note_read(self, buffer: Buffer, /) -> None:
        """Another library may have queued work on it here. This calls no driver."""

    def record_progress(self) -> None: ...
    def synchronize(self) -> None:
        """Waits, and raises for a bad index in its work or in any that it has read."""

class Buffer:
    address: int
    size: int
    def escape(self) -> None:
        """Streams that opc cannot follow may use it, so its reuse waits for the device."""

class Module:
    def __new__(cls, context: Context, image: bytes, entries: tuple[bytes, ...], /) -> Self: ...

class Timestamp:
    def __new__(cls, context: Context, /) -> Self: ...
    def record(self, queue: Queue, /) -> None: ...
    def synchronize(self) -> None: ...
    def since(self, earlier: Timestamp, /) -> float:
        """In seconds. Both must have happened."""

class DeviceArray:
    _descriptor: NDArray[Any]
    device: Device
    _buffer: Buffer
    def __new__(cls, descriptor: NDArray[Any], buffer: Buffer, /) -> Self: ...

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
        loaded: dict[Context, Any] = ...,
        checking: int = 0,
        /,
    ) -> Self: ...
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

    def run_staged(
        self,
        context: Context,
        inputs: tuple[Any, ...],
        outs: tuple[Any, ...],
        observer: ObservedCall | None,
        must_check: bool,
        /,
    ) -> tuple[Any, ...] | None:
        """The same, with every array on that GPU. If it `must_check`, it raises for a bad index."""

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
