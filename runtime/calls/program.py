"""`Program`: loads compiled code, checks a call against it, and gives the dispatcher a route."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import numpy as np

from opc.runtime import _native, foreign, targets, tree
from opc.runtime.calls.arguments import identity, is_data
from opc.runtime.calls.convention import Call, Convention, Slot
from opc.runtime.calls.placement import device_of
from opc.runtime.calls.script import Record
from opc.runtime.compiled import compiler
from opc.runtime.compiled.external_kernels import callees_on_cpu
from opc.runtime.compiled.interface import (
    About,
    Check,
    Compiled,
    Graph,
    Interface,
    Kernel,
    Port,
    packed,
)
from opc.runtime.compiled.panels import constants_of
from opc.runtime.errors import DeviceError, DTypeError, LimitError, ShapeError, TraceError
from opc.runtime.system import threads
from opc.runtime.tree import Path
from opc.runtime.types import byte_order, dtypes
from opc.runtime.types.arrays import (
    checked_array,
    checked_descriptor,
    descriptor,
    is_array,
    is_on_device,
)


class Route(NamedTuple):
    """How the dispatcher is to run calls that are like one it has asked about."""

    executable: _native.Executable
    order: tuple[int, ...]
    """Which of the call's leaves is each input or root of the script, and then each of `out=`."""
    first_out: int
    rebuild: Callable[[tuple[Any, ...]], Any] | None
    written: tuple[int, ...]
    """Which of the call's leaves is each array of `out=`, and then each input that is updated."""
    script: _native.Script | None = None
    """A jitted function's. It gives the inputs, and takes the place of `rebuild`."""
    refuses_tensors: bool = False


class Decision(NamedTuple):
    """The answer to a dispatcher that had no route for a call."""

    route: Route
    record: Record | None = None
    is_kept: bool = True


_TAKEN_AS = {"int": (int,), "float": (int, float), "complex": (int, float, complex)}


def load(
    library: FilePath, interface: Interface, graph: Graph, code: bytes = b""
) -> _native.Executable:
    """For a GPU, the library is the host plan, and `code` is what its driver loads."""
    threads.configure()
    kinds = "".join((port.weak or "array")[0] for port in interface.inputs).encode()
    results = tuple(
        (
            dtypes.spelled(port.dtype).numpy,
            port.rank,
            port.strided,
            _flags(port.may_overwrite, len(kinds)),
            -1 if port.argument is None else port.argument,
            port.prefilled,
            port.is_late,
            f"{interface.name}.{port.name}",
        )
        for port in (*interface.results, *interface.updates)
    )
    constants = tuple(constants_of(interface, graph.constants))
    kernels = tuple((kernel, packed(kernel.moved)) for kernel in interface.kernels)
    workspace, about = f"{interface.name}.workspace", About(interface, graph)
    described = library, kinds, constants, results, kernels, workspace, about
    if not code:
        return _native.Executable(*described, callees_on_cpu(interface, graph.functions))
    from opc.runtime.gpu.executable import GpuExecutable

    return GpuExecutable(*described, code)


def _flags(positions: Sequence[int], count: int) -> bytes:
    """A byte for each input. Asking about each in turn would be slow with thousands of them."""
    flags = bytearray(count)
    for position in positions:
        flags[position] = 1
    return bytes(flags)


class Program(_native.Dispatcher):
    """A function compiled for one signature. Call it like the function; `out=` works too.

    `opc.compile` makes one, and a jitted function keeps its own in `.programs`.
    """

    def __init__(
        self,
        interface: Interface,
        executable: _native.Executable | None,
        graph: Graph,
        convention: Convention,
        compiled: Compiled | None = None,
    ) -> None:
        self._compiled = compiled
        self._interface = interface
        self._executable = executable
        self._graph = graph
        self._convention = convention
        # The dispatcher takes a number for data unless it is told to compare it.
        self._static = frozenset(
            str(p[0]) for p, value in convention.fixed.items() if is_data(value)
        )
        super().__init__([], *dispatch_rules(convention.signature, self._static))

    @property
    def kernels(self) -> list[Kernel]:
        """One call's launches, in order. One in a loop or a branch may run any number of times."""
        return list(self._interface.kernels)

    @property
    def source(self) -> str:
        """The C that was compiled, or the HIP or CUDA."""
        return self._interface.source

    def ir(self, stage: str = "graph") -> str:
        """The IR at stage `graph`, `fused` or `kernel`."""
        return compiler.load().ir(self._graph, stage)

    def explain(self) -> str:
        """What it reads from outside; what each kernel does, moves, and why it is separate."""
        return compiler.load().explain(self._graph, self._convention.state)

    def workspace_size(self, *args: Any, **kwargs: Any) -> int:
        """The bytes of temporary memory that a call with these arguments uses."""
        return self._plan(self._inputs(self._bind(*foreign.examples((args, kwargs)))))[1]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one file, which `opc.load` can run with no compiler."""
        from opc.runtime import saved
        from opc.runtime.calls import convention_json

        for name, _ in self._graph.functions:
            raise TraceError(
                f"{self._interface.name} calls opc.external({name}), and a saved program cannot "
                "hold Python code; pickle the program, or pass in that function's result"
            )
        convention = convention_json.to_json(self._convention)
        compiled = self._compiled or compiler.load().compile_source(self._interface)
        saved.write(FilePath(path), saved.Contents(self._graph, convention, compiled))

    def __repr__(self) -> str:
        return f"<opc.Program {self._describe()} for {self._interface.target.name}>"

    def _repr_html_(self) -> str:
        from opc.runtime.calls import notebook

        return notebook.html(self._describe(), self._interface)

    def __reduce__(self) -> tuple[Any, ...]:
        return compiler.load().reduce(self)

    def __deepcopy__(self, _: object = None) -> Program:
        return self

    __copy__ = __deepcopy__

    def _describe(self) -> str:
        inputs = ", ".join(f"{port.name}: {port.spec}" for port in self._interface.inputs)
        return f"{self._interface.name}({inputs})"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Call:
        return Call.bind(self._interface.name, self._convention.signature, args, kwargs)

    def _route(
        self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *_: object
    ) -> Decision | tuple[Any]:
        call, fixed = self._bind(args, kwargs), self._convention.fixed
        if any(tree.is_record(x) and p not in fixed for p, x in call.leaves_as_written()):
            given = zip(call.written, (*args, *(kwargs or {}).values()), strict=False)
            values = [x if path in fixed else tree.opened(x) for path, x in given]
            named = dict(kwargs or {})
            named.update(
                zip((k for k in named if k in call.keywords), values[len(args) :], strict=True)
            )
            return (self(*values[: len(args)], **named),)
        device_of(call.placed(self._static), self._interface.target)
        data, paths = call.data(self._static), self._convention.inputs
        shapes = self._plan(self._inputs(call))[0]
        self._check_updated([data[path] for path in paths], list(map(tree.show, paths)))
        positions = {path: k for k, path in enumerate(data)}
        order = [positions[path] for path in paths]
        outs = self._outs(call, len(data), self._convention.results, shapes)
        written = (*outs, *(order[k] for k in self._interface.updated))
        rebuild = self._convention.rebuilder()
        executable = self._executable_for(data.values(), call.out)
        return Decision(Route(executable, (*order, *outs), len(order), rebuild, written))

    _call_foreign = foreign.call

    def _call_flat(self, values: Sequence[Any]) -> Any:
        """Runs on one value for each input."""
        ports = self._interface.inputs
        if len(values) != len(ports):
            raise DTypeError(f"{self._describe()} takes {len(ports)} input(s), not {len(values)}")
        inputs = tuple(
            self._checked(x, port, port.name) for x, port in zip(values, ports, strict=True)
        )
        names = [(port.name,) for port in ports]
        device_of(zip(names, inputs, strict=True), self._interface.target)
        self._plan(inputs)
        self._check_updated(values, [port.name for port in ports])
        results = self._executable_for(inputs)(inputs, ())
        assert results is not None
        return self._convention.rebuild(results)

    def _inputs(self, call: Call) -> list[Any]:
        """The call's values for the program's inputs, if they are of the right kinds."""
        given = dict(call.leaves_as_written())
        self._check_fixed(given, set(call.written))
        inputs = []
        for path, port in zip(self._convention.inputs, self._interface.inputs, strict=True):
            if path not in given:
                raise DTypeError(f"{self._describe()} needs a value for {tree.show(path)}")
            inputs.append(self._checked(given[path], port, tree.show(path)))
        return inputs

    def _check_fixed(self, given: Mapping[Path, Any], written: set[Path]) -> None:
        """The leaves that are not inputs must be those that were compiled in."""
        for path in given.keys() - set(self._convention.inputs):
            if path not in self._convention.fixed:
                raise DTypeError(f"{self._describe()} has no input {tree.show(path)}")
            value, fixed = given[path], self._convention.fixed[path]
            if (is_array(value) and value.ndim) or identity(value) != identity(fixed):
                raise DTypeError(
                    f"{self._describe()} was compiled for {tree.show(path)}={fixed!r}, "
                    f"not {value!r}; compile it again, or use opc.jit"
                )
        # A compile-time argument may be left out whole. Without a part, it is another value.
        for path, fixed in self._convention.fixed.items():
            if path not in given and not written.isdisjoint((path[:1], path[:2])):
                raise DTypeError(
                    f"{self._describe()} was compiled for {tree.show(path)}={fixed!r}, "
                    "which this call lacks; compile it again, or use opc.jit"
                )

    def _checked(self, value: Any, port: Port, what: str) -> Any:
        if port.weak:
            if type(value) in _TAKEN_AS[port.weak] and is_data(value):
                return value
            hint = f"pass a Python {port.weak}" + " that fits in 64 bits" * (type(value) is int)
        elif is_array(value):
            array = value if is_on_device(value) else checked_array(value, what)
            if array.dtype.newbyteorder("=") != dtypes.spelled(port.dtype).numpy:
                raise DTypeError(
                    f"{self._describe()} cannot take {array.dtype} for {what}; "
                    "convert it with astype, or compile for that dtype"
                )
            if array.ndim != port.rank:
                raise ShapeError(
                    f"{self._describe()} needs {port.rank} axes for {what}, "
                    f"which has shape {array.shape}"
                )
            return array
        else:
            hint = "pass a NumPy array"
        raise DTypeError(
            f"{self._describe()} cannot take a {type(value).__name__} for {what}; {hint}"
        )

    def _check_updated(self, inputs: Sequence[Any], names: Sequence[str]) -> None:
        for k in self._interface.updated:
            if (
                not isinstance(array := descriptor(inputs[k]), np.ndarray)
                or not array.flags.writeable
            ):
                raise ShapeError(
                    f"{self._interface.name} updates {names[k]} in place, but it is read-only; "
                    "pass a writable array, such as a copy of it"
                )

    def _executable_for(self, inputs: Iterable[Any], out: Any = None) -> Any:
        return byte_order.adapted(self._loaded(), [*inputs, *(x for _, x in tree.leaves(out))])

    def _loaded(self) -> _native.Executable:
        if self._executable is None:
            if self._interface.target.is_gpu:
                from opc.runtime.gpu import devices

                devices.running(self._interface.target)  # It says what is missing.
            raise DeviceError(
                f"{self._interface.name} was compiled for {self._interface.target.name}, which "
                f"this machine ({targets.host().name}) cannot run; use target='cpu'"
            )
        return self._executable

    def _refusal(self, inputs: Sequence[Any]) -> str | None:
        """What the program needs that these inputs lack, if anything."""
        return check.need if (check := self._failed_check(inputs)) else None

    def _failed_check(self, inputs: Sequence[Any]) -> Check | None:
        status = self._loaded().plan(tuple(map(descriptor, inputs)))[0]
        return self._interface.checks[status - 1] if status else None

    def _plan(self, inputs: Sequence[Any]) -> tuple[list[tuple[int, ...]], int]:
        """The shape of each result, which is zeros for a late one, and the bytes of workspace."""
        if check := self._failed_check(inputs):
            given = ", ".join(
                f"{port.name} = {value}" if port.weak else f"{port.name} of shape {value.shape}"
                for port, value in zip(self._interface.inputs, inputs, strict=True)
            )
            error = LimitError if check.about == "limit" else ShapeError
            raise error(f"{self._describe()} cannot take {given}: it needs {check.need}")
        _, sizes, workspace = self._loaded().plan(tuple(map(descriptor, inputs)))
        remaining = iter(sizes)
        shapes = [tuple(next(remaining) for _ in range(r.rank)) for r in self._interface.results]
        return shapes, workspace

    def _outs(self, call: Call, first: int, results: Any, shapes: Sequence[Any]) -> list[int]:
        """For each result, which of the call's leaves is its array in `out=`."""
        if call.out is None:
            return []
        outs = outs_by_result(call.out, results)
        for (_, out), port, shape in zip(outs, self._interface.results, shapes, strict=False):
            _check_out(out, dtypes.spelled(port.dtype), None if port.is_late else shape)
        return [first + k for k, _ in outs]


def dispatch_rules(signature: Any, static: frozenset[str]) -> tuple[bytes, frozenset[str], bool]:
    """Which positions and keywords are static, and whether `out` is the function's own."""
    parameters = signature.parameters.values()
    flags = [p.name in static for p in parameters if p.kind <= p.VAR_POSITIONAL]
    if not any(p.kind == p.VAR_POSITIONAL for p in parameters):
        flags.append(False)
    return bytes(flags), static, "out" in signature.parameters


def outs_by_result(out: Any, results: Any) -> list[tuple[int, Any]]:
    """For each result, the array that `out=` gives for it, and that array's place among them."""
    if isinstance(results, Slot) and isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    given: dict[Path, Any] = {path: leaf for path, leaf in tree.leaves(out) if leaf is not None}
    wanted = [path for path, leaf in tree.leaves(results) if isinstance(leaf, Slot)]
    if given.keys() != set(wanted):
        raise ShapeError(
            f"out= has {len(given)} array(s) and must be nested like the result, "
            f"which has {len(wanted)}: {', '.join(tree.show(('out', *path)) for path in wanted)}"
        )
    places = {path: k for k, path in enumerate(given)}
    return [(places[path], given[path]) for path in wanted]


def store_out(out: Any, result: Any) -> Any:
    """For a program that cannot write to `out=` itself, since it has other results too."""
    _check_out(out, dtypes.from_numpy(result.dtype), result.shape)
    if is_on_device(out):
        from opc.runtime.gpu.arrays import assign

        assign(out, result)
    else:
        np.copyto(out, result)
    return out


def _check_out(out: Any, dtype: dtypes.DType, shape: tuple[int, ...] | None) -> None:
    """With no shape, the run checks that."""
    if not isinstance(descriptor(out), np.ndarray):
        raise DTypeError(f"out= needs NumPy arrays or device arrays, not a {type(out).__name__}")
    if checked_descriptor(out, "out=").dtype.newbyteorder("=") != dtype.numpy:
        raise DTypeError(
            f"out= has dtype {out.dtype}, but the result is {dtype}; "
            f"allocate it as {dtype}, or end the function with astype"
        )
    if shape is not None and out.shape != shape:
        raise ShapeError(f"out= has shape {out.shape}, but the result has {shape}; they must match")
    if not descriptor(out).flags.writeable:
        raise ShapeError("out= is read-only; pass a writable array, such as a copy of it")
