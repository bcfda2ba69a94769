"""The host plan's `opc_run`: its launches, and the loops and branches around them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from opc.compiler.emit import calls, control, host, overflow
from opc.compiler.emit.kernels import fields, is_number, may_fault
from opc.compiler.emit.vectors import carrier
from opc.compiler.emit.writer import Names, Writer
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import Op, source_line, statements
from opc.dialects.expr import ZERO, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.signature import (
    bindings,
)
from opc.runtime.targets import Target
from opc.runtime.types.c_text import comment

_RUN = "opc_runtime *runtime, const opc_array *arrays, char *workspace"
_IS_DUE = "++passes % 16 == 0"
"""When an iteration of the host's loops looks for an interrupt."""


def unbounded(func: FuncOp) -> list[str]:
    """The user's line for each slot, where one of the temporaries in it has a line."""
    lines: dict[int, str] = {}
    for op in statements(func.block):
        if isinstance(op, kernel.AllocOp) and op.slot:
            lines[op.slot.data] = lines.get(op.slot.data) or source_line(op)
    return [lines[number] for number in sorted(lines)]


def emit_run(func: FuncOp, names: Names, target: Target) -> str:
    """A long plan is cut into several functions, unless its statements tie it together."""
    ops = [
        op
        for op in func.block.ops
        if isinstance(op, kernel.LaunchOp | kernel.AllocOp | kernel.Statement)
    ]
    groups = [ops]
    if not any(isinstance(op, kernel.Statement) for op in ops):
        groups = host.grouped(
            ops, lambda op: 1 + len(kernel.buffers(op)) if isinstance(op, kernel.LaunchOp) else 0
        )
    return host.in_stages("opc_run", _RUN, groups, _Run(func, names, target.is_gpu).function)


def _places(out: Writer, offsets: Iterable[Expr]) -> dict[Expr, str]:
    """The address of each offset in the workspace.

    An offset sums the sizes of all before it, so a symbolic one is spelled from the last.
    """
    places, start, last = dict[Expr, str](), "workspace", ZERO
    for offset in sorted(dict.fromkeys(offsets), key=lambda x: (not x.is_constant, len(str(x)))):
        places[offset] = f"{start} + {out.operand(offset - last)}"
        if not offset.is_constant:
            start, last = out.names.define((offset, "place"), "place", numbered=True), offset
            out.line(f"char *const {start} = {places[offset]};")
            places[offset] = start
    return places


class _Run:
    def __init__(self, func: FuncOp, names: Names, is_gpu: bool) -> None:
        self.func, self.names, self.facts = func, names, func.facts()
        self.bindings, self.steps = bindings(func.parameters.data), calls.steps(func)
        self.failures = control.failures(func)
        inputs = [*func.block.args, *kernel.constants(func)]
        self.positions = {value: k for k, value in enumerate([*inputs, *func.returns.operands])}
        self.late = {
            value: k
            for k, value in enumerate(func.returns.returned)
            if host.is_late(array_of(value).shape, func)
        }
        self.numbers = {launch: k for k, launch in enumerate(kernel.launches(func))}
        self.is_gpu = is_gpu
        self.is_straight = len(func.blocks()) == 1
        generated = dict.fromkeys(names[x] for x in self.numbers if not kernel.call_in(x))
        self.entries = {name: k for k, name in enumerate(generated)}
        # An update has its argument's strides, which are bound with the argument.
        results = func.outputs()[: len(func.returns.returned)]
        self.result_strides = [
            (stride.name, f"arrays[{position}].strides[{axis}]")
            for position, output in enumerate(results, len(inputs))
            for axis, stride in enumerate(output.layout or ())
        ]

    def function(self, head: str, ops: Sequence[Op]) -> str:
        out, names = Writer(Names(self.names), self.facts), self.names
        every = [
            x
            for op in ops
            for x in (op, *(y for r in op.regions if op.HAS_BODIES for y in statements(r.block)))
        ]
        used = dict.fromkeys(buffer for op in every for buffer in _buffers(op))
        moving = {x for op in every if isinstance(op, kernel.SwapOp) for x in op.operands}
        needed = {name for op in every for name in self._names_for(op)}
        offsets = {
            b: b.owner.offset.data
            for b in used
            if isinstance(b.owner, kernel.AllocOp) and b.owner.offset
        }
        needed.update(name for offset in offsets.values() for name in offset.names)

        with out.block(head):
            out.line("(void)runtime, (void)arrays, (void)workspace;")
            host.bind(out, self.bindings, needed)
            out.lines(
                f"const i64 {names[n]} = {at};" for n, at in self.result_strides if n in needed
            )
            places = _places(out, offsets.values())
            for buffer in used:
                if buffer in offsets:
                    address = places[offsets[buffer]]
                elif buffer in self.positions and buffer not in self.late:
                    address = f"arrays[{self.positions[buffer]}].data"
                else:
                    continue
                out.line(
                    f"char *{'' if buffer in moving else 'const '}{names[buffer]} = {address};"
                )
            if any(isinstance(op, kernel.RepeatOp) for op in every):
                out.line("unsigned passes = 0;")
            self._emit(out, ops)
            out.line("return 0;")
        return out.text()

    def _names_for(self, op: Op) -> Iterator[str]:
        if isinstance(op, kernel.AllocOp) and not (op.slot or op.buffer in self.late):
            return
        own = (
            [op, *(x for x in op.block.ops if isinstance(x, kernel.TestOp))]
            if isinstance(op, kernel.LaunchOp)
            else [op]
        )
        yield from (name for x in own for expr in x.expressions() for name in expr.names)
        yield from kernel.free_names(op) if isinstance(op, kernel.LaunchOp) else ()

    def _emit(self, out: Writer, ops: Iterable[Operation]) -> None:
        for op in ops:
            match op:
                case kernel.LaunchOp():
                    self._launch(out, op)
                case kernel.AllocOp() if op.slot or op.buffer in self.late:
                    self._take_memory(out, op)
                case kernel.GrowOp():
                    _grow(out, op)
                case kernel.SwapOp():
                    source, target = (self.names[x] for x in op.operands)
                    out.line(f"opc_swap(&{source}, &{target});")
                case kernel.RepeatOp():
                    with control.repeat(out, op):
                        out.line(f"if ({_IS_DUE} && runtime->poll(runtime)) return 0;")
                        self._emit(out, op.block.ops)
                case kernel.BreakUnlessOp():
                    out.line(f"if (!{self._read(out, op, op.cell)}) break;")
                case kernel.BranchOp():
                    cell = self._read(out, op, op.cell[0]) if op.cell else ""
                    control.branch(out, op, cell, lambda block: self._emit(out, block.ops))
                case kernel.BindOp():
                    control.bind(out, op, self._read(out, op, op.value))
                case kernel.RetryOp():
                    with out.block("if (runtime->fault)"):
                        out.line("if (runtime->fault == OPC_STOPPED) return 0;")
                        out.line("runtime->fault = 0;")
                        self._emit(out, op.block.ops)
                case kernel.RaiseOp():
                    fault = self.failures[control.failure(op)]
                    out.line(f"runtime->fault = {fault}; /* {comment(op.error.data)} */")
                    out.line("return 0;")

    def _read(self, out: Writer, op: Op, cell: SSAValue) -> str:
        """The C for a cell's value. The host must wait for a GPU to give it."""
        kind = carrier(array_of(cell).dtype).name
        if not self.is_gpu or is_number(cell, self.func):
            return f"opc_load_{kind}x1({self.names[cell]})[0]"
        name = out.names.define(op, "fetched", numbered=True)
        out.line(f"{kind} {name};")
        out.line(
            f"if (runtime->fetch(runtime, &{name}, {self.names[cell]}, sizeof {name})) return 0;"
        )
        return name

    def _take_memory(self, out: Writer, op: kernel.AllocOp) -> None:
        array, name = array_of(op.buffer), self.names[op.buffer]
        if op.slot:
            taken = f"reserve(runtime, {op.slot.data}, {_bytes(out, array.bytes)}, 0)"
        else:
            shape = ", ".join(map(out.expr, array.shape))
            taken = f"place(runtime, {self.late[op.buffer]}, (const i64[]){{{shape}}})"
        out.lines([f"char *{name} = runtime->{taken};", f"if (!{name}) return 0;"])

    def _launch(self, out: Writer, launch: kernel.LaunchOp) -> None:
        if not self.is_straight:
            out.line(f"runtime->step = {self.numbers[launch]};")
        if call := kernel.call_in(launch):
            calls.emit(out, call, self.steps)
            return
        name, members = self.names[launch], fields(launch, self.func, self.names)
        packed = f"{{{', '.join(field.value for field in members)}}}"
        chunks = launch.chunks.data if launch.chunks else Expr.of(1)
        is_retried = isinstance(launch.next_op, kernel.RetryOp)
        if launch.threads:
            _launch_grid(out, launch, self.entries[name], packed, chunks)
            if is_retried:
                out.line("runtime->fetch(runtime, 0, 0, 0);")
            elif may_fault(launch) and (launch.inlined or not self.is_straight):
                out.line("if (runtime->fetch(runtime, 0, 0, 0)) return 0;")
        else:
            packed = f"&({self.names[launch,]}){packed}"
            out.line(f"runtime->launch(runtime, {name}, {packed}, {out.expr(chunks)});")
            if self.func.returns.in_place and not is_retried:
                out.line("if (runtime->fault) return 0;")


def _buffers(op: Op) -> Sequence[SSAValue]:
    return kernel.buffers(op) if isinstance(op, kernel.LaunchOp) else op.operands


def _bytes(out: Writer, size: Expr) -> str:
    """A size that would overflow must fail, and not wrap round to one that can be had."""
    if size.is_constant:
        return out.expr(size)
    return f"{overflow.magnitude(out, size)} < 0x1p62 ? {out.expr(size)} : __INT64_MAX__"


def _grow(out: Writer, op: kernel.GrowOp) -> None:
    alloc, array, name = op.buffer.owner, array_of(op.buffer), out.names[op.buffer]
    assert isinstance(alloc, kernel.AllocOp) and alloc.slot
    row = product(array.shape[1:]) * array.dtype.size
    sizes = f"{_bytes(out, row * (op.rows.data + 1))}, {out.expr(row * op.rows.data)}"
    out.line(f"if (!({name} = runtime->reserve(runtime, {alloc.slot.data}, {sizes}))) return 0;")


def _launch_grid(
    out: Writer, launch: kernel.LaunchOp, entry: int, packed: str, blocks: Expr
) -> None:
    assert launch.threads is not None
    with out.block(f"/* {out.names[launch]} */"):
        out.line(f"const i64 chunks = {out.expr(blocks)};")
        needed = kernel.free_names(launch)
        for test in (op for op in launch.block.ops if isinstance(op, kernel.TestOp)):
            if test.named.data in needed:
                out.line(f"const i64 {out.names[test.named.data]} = {_test(out, test, launch)};")
        out.line(f"const {out.names[launch,]} args = {packed};")
        grid = f"{entry}, &args, sizeof args, chunks, {launch.threads.data}"
        out.line(f"const int status = runtime->launch_grid(runtime, {grid});")
        out.line("if (status) return status;")


def _test(out: Writer, test: kernel.TestOp, launch: kernel.LaunchOp) -> str:
    parts = [out.all_of(test.that.data)] if test.that else []
    if test.aligned is not None:
        vectors = {access.buffer for access in kernel.accesses(launch) if access.aligned}
        words = [f"(u64){out.names[b]}" for b in kernel.buffers(launch) if b in vectors]
        parts.append(
            f"({' | '.join([*words, *map(out.operand, test.aligned.data)]) or 0}) % 16 == 0"
        )
    if test.small:
        parts.append(f"{overflow.magnitude(out, test.small.data)} < 0x1p31")
    return " && ".join(parts) or "1"
