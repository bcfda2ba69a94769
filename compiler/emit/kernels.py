"""One `kernel.launch` as a C function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath

from xdsl.ir import Block, SSAValue

from opc.compiler.emit.vectors import Arithmetic, Vector, literal
from opc.compiler.emit.writer import Names, Writer, comment
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import Op, source_line
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, ForOp, LaunchOp, LoadOp, ParallelOp, StoreOp
from opc.dialects.sources import FullOp, SizeOp
from opc.runtime.dtypes import BOOL, I64, U8, DType
from opc.runtime.targets import Target

_LANE = "<lane>"
_FEW = (2, 3, 4)
"""Steps between elements at which shuffling whole vectors beats going lane by lane."""


def free_names(launch: LaunchOp) -> list[str]:
    """The sizes and strides that a kernel's body uses."""
    ops = [op for op in launch.block.walk() if isinstance(op, Op)]
    used = {name for op in ops for expr in op.expressions() for name in expr.names}
    return sorted(used - {name for op in ops for name in op.variables()})


def operations_by_line(launch: LaunchOp) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for op in launch.walk():
        if isinstance(op, PointwiseOp):
            found[source_line(op)][op.name.removeprefix("graph.")] = None
    return {line: list(names) for line, names in found.items()}


def emit_kernel(launch: LaunchOp, names: Names, facts: Facts, target: Target) -> str:
    """`names` has the kernel's own name under `launch`, and its arguments' under `(launch,)`."""
    out = Writer(Names(names), facts)
    written = {access.buffer for access in kernel.accesses(launch) if isinstance(access, StoreOp)}
    fields = {
        names[buffer]: "char *" if buffer in written else "const char *"
        for buffer in kernel.buffers(launch)
    }
    fields |= {names[name]: "i64 " for name in free_names(launch)}

    out.line(f"/* {comment(launch.title.data)}")
    for line, operations in operations_by_line(launch).items():
        out.line(comment(f" *   {PurePath(line).name or 'computes'}: {', '.join(operations)}"))
    out.line(" */")
    with out.block("typedef struct", closing=f"}} {names[launch,]};"):
        for name, kind in fields.items():
            out.line(f"{kind}{name};")
    out.line()
    with out.block(
        f"static void {names[launch]}(const void *packed, i64 first, i64 last, i64 chunks)"
    ):
        out.line(f"const {names[launch,]} *args = packed;")
        for name, kind in fields.items():
            out.line(f"{'const ' * (kind == 'i64 ')}{kind}{name} = args->{name};")
        _Body(out, target).block(launch.block)
    return out.text()


@dataclass(frozen=True)
class _Step:
    """One step of a vector loop. Outside any, there is a single lane."""

    variable: str = ""
    lanes: int = 1
    is_partial: bool = False
    prefetches: bool = False

    @property
    def count(self) -> str:
        return "count" if self.is_partial else str(self.lanes)


class _Body:
    def __init__(self, out: Writer, target: Target) -> None:
        self.out = out
        self.arithmetic = Arithmetic(target)
        self.values: dict[SSAValue, Vector] = {}
        self.step = _Step()
        out.names.define(_LANE, "k")

    def block(self, block: Block) -> None:
        for op in block.ops:
            match op:
                case FullOp():
                    self.values[op.result] = literal(op.scalar(), op.array.dtype)
                case PointwiseOp():
                    operands = [self.values[operand] for operand in op.operands]
                    self._define(op.result, self.arithmetic.apply(op, operands, self.step.lanes))
                case SizeOp():
                    self._size(op)
                case LoadOp():
                    self._load(op)
                case StoreOp():
                    self._store(op)
                case kernel.ScratchOp():
                    array, name = array_of(op.buffer), self.out.names.define(op.buffer, "scratch")
                    self.out.line(f"_Alignas(64) char {name}[{array.bytes}];")
                case kernel.TransposeOp():
                    self._transpose(op)
                case kernel.IfOp():
                    facts = self.out.facts.given(*op.that.data)
                    with self.out.block(f"if ({self.out.all_of(op.that.data)})", facts):
                        self.block(op.block)
                case ParallelOp():
                    self._parallel(op)
                case ForOp():
                    self._for(op)
                case _:
                    raise NotImplementedError(f"{op.name} inside a kernel")

    def _define(self, value: SSAValue, vector: Vector, like: str = "v") -> None:
        name = self.out.names.define(value, like, numbered=True)
        self.out.line(f"const {vector.type} {name} = {vector.bare()};")
        self.values[value] = replace(vector, text=name)

    # Loops

    def _variables(self, loop: kernel.LoopOp) -> list[str]:
        return [self.out.names.define(name, name) for name in loop.extents]

    def _named(self, loop: kernel.LoopOp, variable: str, noun: str) -> str:
        """A loop's extent as one word, so that it is computed, and read, only once."""
        extent = loop.extents[variable]
        if extent.is_constant or extent.name:
            return self.out.expr(extent)
        name = self.out.names.define((loop, variable), f"{self.out.names[variable]}_{noun}")
        self.out.line(f"const i64 {name} = {self.out.expr(extent)};")
        return name

    def _parallel(self, loop: ParallelOp) -> None:
        """The tiles are numbered, and this call takes its share of the numbers."""
        out, variables = self.out, self._variables(loop)
        counts = [self._named(loop, name, "count") for name in loop.extents]
        counter = variables[0] if len(variables) == 1 else "tile"
        first, last = (f"{' * '.join([*counts, end])} / chunks" for end in ("first", "last"))
        start = [f"{counter} = {first}", f"end = {last}"]
        carry = ""
        for k, name in enumerate(variables if counter == "tile" else ()):
            start.append(f"{name} = {' / '.join(['tile', *counts[k + 1 :]])}")
            start[-1] += f" % {counts[k]}" if k else ""
            # Counting saves a division for each tile.
            carry = f"if (++{name} == {counts[k]}) {{ {name} = 0; {carry} }}" if k else f"{name}++;"
        declared = f",\n{' ' * 9}".join(filter(None, map(", ".join, (start[:2], start[2:]))))
        opening = f"for (i64 {declared}; {counter} < end; {counter}++)"
        with out.block(opening, out.facts.inside(loop.extents)):
            self.block(loop.block)
            if carry:
                out.line(carry)
        if any(isinstance(op, StoreOp) and op.stream for op in loop.walk()):
            out.line("opc_finish_streaming();")

    def _for(self, loop: ForOp) -> None:
        axes = list(zip(self._variables(loop), loop.extents.items(), strict=True))
        with ExitStack() as nested:
            for name, (variable, extent) in axes[:-1] if loop.lanes else axes:
                opening = f"for (i64 {name} = 0; {name} < {self.out.expr(extent)}; {name}++)"
                facts = self.out.facts.inside({variable: extent})
                nested.enter_context(self.out.block(opening, facts))
            if loop.lanes:
                self._vector_loop(loop, loop.lanes.data)
            else:
                self.block(loop.block)

    def _vector_loop(self, loop: ForOp, lanes: int) -> None:
        out, (variable, extent) = self.out, loop.over.data[-1]
        i, end = out.names[variable], self._named(loop, variable, "length")
        facts = out.facts.inside({variable: extent})

        def body(opening: str, *declarations: str, is_partial: bool) -> None:
            step = _Step(variable, lanes, is_partial, prefetches=opening.startswith("for"))
            with out.block(opening, facts), self._stepping(step):
                for declaration in declarations:
                    out.line(declaration)
                self.block(loop.block)

        if loop.predicated:
            step = self._first_step(loop, lanes)
            opening = f"for (i64 {i} = 0, step = {step}; {i} < {end}; {i} += step, step = {lanes})"
            body(opening, f"const i64 count = opc_min(step, {end} - {i});", is_partial=True)
            return
        whole = extent.offset // lanes * lanes if extent.is_constant else f"({end} & -{lanes})"
        if whole:
            body(f"for (i64 {i} = 0; {i} < {whole}; {i} += {lanes})", is_partial=False)
        if not extent.is_constant:
            tail = f"const i64 {i} = {end} & -{lanes}, count = {end} - {i};"
            body(f"if ({end} % {lanes})", tail, is_partial=True)
        elif count := extent.offset % lanes:
            body("", f"const i64 {i} = {whole}, count = {count};", is_partial=True)

    def _first_step(self, loop: ForOp, lanes: int) -> str:
        """A short first step aligns the first streamed store for the rest of the loop."""
        for op in loop.block.ops:
            if isinstance(op, StoreOp) and op.stream:
                start = op.offset.data.substitute({loop.over.data[-1][0]: 0})
                return str(_in_memory(op, lanes).call("head", self._address(op, start)))
        return str(lanes)

    @contextmanager
    def _stepping(self, step: _Step) -> Iterator[None]:
        outside, self.step = self.step, step
        yield
        self.step = outside

    @contextmanager
    def _lane_by_lane(self, value: SSAValue, vector: Vector) -> Iterator[str]:
        """Defines a vector by a loop over its lanes, whose body assigns to the given element."""
        name, lane = self.out.names.define((value, "lanes"), "lanes"), self.out.names[_LANE]
        self.out.line(f"{vector.type} {name} = {{0}};")
        with self.out.block(f"for (i64 {lane} = 0; {lane} < {self.step.count}; {lane}++)"):
            yield f"{name}[{lane}]"

    def _in_lane(self, expr: Expr) -> Expr:
        return expr.substitute({self.step.variable: Expr.of(self.step.variable) + Expr.of(_LANE)})

    # Values and memory

    def _size(self, op: SizeOp) -> None:
        expr, vector = op.value.data, Vector("", I64, self.step.lanes)
        if parts := expr.linear_in(self.step.variable):
            vector = vector.call("splat", self.out.expr(expr))
            if parts[0] != 0:
                ramp = vector.call("lanes")
                ramp = ramp if parts[0] == 1 else ramp.combined("*", self.out.operand(parts[0]))
                vector = vector.combined("+", ramp)
        else:
            with self._lane_by_lane(op.result, vector) as element:
                self.out.line(f"{element} = {self.out.expr(self._in_lane(expr))};")
            vector = replace(vector, text=self.out.names[op.result, "lanes"])
        self._define(op.result, vector)

    def _address(self, op: AccessOp, offset: Expr) -> str:
        name = self.out.names[op.buffer]
        return name if offset == 0 else f"{name} + {self.out.operand(offset)}"

    def _pattern(self, op: AccessOp, stride: Expr, verb: str) -> tuple[str, list[str]]:
        """The helper for an access of this stride, and its arguments after address and value."""
        step = self.step
        elements, uneven = stride.split_multiples(Expr.of(op.element.dtype.size))
        if step.lanes == 1 or (elements == 1 and uneven == 0):
            return (f"{verb}_first", [step.count]) if step.is_partial else (verb, [])
        if uneven == 0 and elements in _FEW:
            return f"{verb}_every", [str(elements), step.count]
        if elements == -1 and uneven == 0 and verb == "load":
            return "load_reversed", [step.count]
        return "gather" if verb == "load" else "scatter", [self.out.expr(stride), step.count]

    def _load(self, op: LoadOp) -> None:
        vector, stride = _in_memory(op, self.step.lanes), op.stride(self.step.variable)
        if stride is None or op.mask:
            with self._lane_by_lane(op.result, vector) as element:
                address = self._address(op, self._in_lane(op.offset.data))
                mask = [c.map(self._in_lane) for c in op.mask.data] if op.mask else []
                check = f"if ({self.out.all_of(mask)}) " if mask else ""
                self.out.line(f"{check}{element} = {_in_memory(op, 1).call('load', address)}[0];")
            vector = replace(vector, text=self.out.names[op.result, "lanes"])
        else:
            helper, arguments = self._pattern(op, stride, "load")
            if op.prefetch and self.step.prefetches:
                ahead = self._address(op, op.offset.data + op.prefetch.data)
                self.out.line(f"__builtin_prefetch({ahead});")
            vector = vector.call(helper, self._address(op, op.offset.data), *arguments)
        loaded = self.arithmetic.from_memory(vector, op.element.dtype)
        self._define(op.result, loaded, like=self.out.names[op.buffer])

    def _store(self, op: StoreOp) -> None:
        vector = self.arithmetic.to_memory(self.values[op.value], self.step.lanes)
        stride = op.stride(self.step.variable)
        assert stride is not None, "a result is always written at a plain index"
        helper, arguments = self._pattern(op, stride, "store")
        if op.stream:
            helper, arguments = "stream", [self.step.count]
        address = self._address(op, op.offset.data)
        self.out.line(f"{vector.call(helper, address, vector.bare(), *arguments)};")

    def _transpose(self, op: kernel.TransposeOp) -> None:
        (row, rows), (column, columns) = op.over.data
        scratch, stride = array_of(op.scratch), op.stride(column)
        assert stride is not None
        start = self._address(op, op.offset.data.substitute({row: 0, column: 0}))
        pitch = scratch.shape[1] * scratch.dtype.size
        sizes = map(self.out.expr, (stride, rows, columns))
        copy = _in_memory(op, op.lanes.data)
        self.out.line(
            f"{copy.call('transpose', self.out.names[op.scratch], pitch, start, *sizes)};"
        )


def _in_memory(op: AccessOp, lanes: int) -> Vector:
    """A vector of the buffer's elements as they are stored, for naming helpers."""
    element: DType = op.element.dtype
    return Vector("", U8 if element is BOOL else element, lanes)
