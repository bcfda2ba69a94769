"""One `kernel.launch` as a function in C, HIP or CUDA.

On a GPU a thread's elements are a vector, so the CPU's printer and templates serve there too. No
vendor's math library is called, which is why the simulator can vouch for a GPU's accuracy.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.ir import BlockArgument, Operation, SSAValue

from opc.compiler import source_map
from opc.compiler.emit import (
    accesses,
    calls,
    custom,
    divisions,
    fourier,
    grid,
    loops,
    matmuls,
    matrix_cores,
    naming,
    sorts,
    statements,
    teams,
    warp_groups,
)
from opc.compiler.emit.bodies import Bodies
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import literal
from opc.compiler.emit.writer import Names, Writer
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import source_line
from opc.dialects.custom import CustomOp, needs
from opc.dialects.elementwise import PointwiseOp, TemplateOp
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, StoreOp
from opc.dialects.sources import BitsOp, FullOp, SizeOp
from opc.runtime.compiled.interface import Failure
from opc.runtime.targets import Target
from opc.runtime.types.c_text import comment

_MOST_PARAMETER_BYTES = 4096
"""For a GPU's kernel. The runtime passes a larger struct through device memory."""

_KEEP_ORDER = (
    "#if __GNUC__ >= 12 && !defined(__clang__)",
    '__attribute__((optimize("no-tree-ter")))',
    "#endif",
)
"""GCC would move each value down to its one use, and so take interleaved steps apart. Before
version 12, the attribute would also undo the command line's flags."""


def operations(launch: LaunchOp) -> list[tuple[str, str]]:
    """What it computes: the user's line, and a name."""
    named = (pair for op in launch.walk() for pair in _named(op, launch.threads is not None))
    found = [(source_line(op), name) for op, name in named]
    stores = (op for op in kernel.accesses(launch) if isinstance(op, StoreOp))
    return found or [(source_line(op), "copy") for op in stores]


def _named(op: Operation, is_gpu: bool) -> Iterator[tuple[Operation, str]]:
    match op:
        case CustomOp() | kernel.CallOp():
            yield op, op.named.data
        case TemplateOp():
            yield op, op.template
        case PointwiseOp():
            yield op, op.name.removeprefix("graph.")
        case kernel.ReduceOp():
            for each in op.accumulators:
                yield (
                    each,
                    "matmul" if op.matmul else f"{'running ' * each.is_scan}{each.kind.data}",
                )
        case kernel.ScanOp():
            yield op, f"running {op.kind.data}"
        case kernel.MultiplyOp() | kernel.MatrixCoreOp():
            yield op, "matmul"
        case kernel.MultiplyAddOp():
            yield op, "matmul" if is_gpu else "sum"
        case kernel.SortOp():
            yield op, "arg" * bool(op.indices) + ("partition" if op.ranks else "sort")
        case kernel.MoveOp():
            yield op, "copy"
        case kernel.MergeSortOp():
            yield op, "argsort" if op.indices else "sort"
        case kernel.FftOp() | kernel.FftPlanOp():
            yield op, op.name.removeprefix("kernel.")
        case kernel.DivideOp():
            yield op, "remainder" if op.remainder else "floor_divide"
        case kernel.IndexOp():
            yield op, "indexing"


@dataclass(frozen=True)
class Field:
    """One member of the struct that a kernel is given."""

    name: str
    type: str
    value: str
    """What the host plan passes."""
    size: int = 8


def fields(launch: LaunchOp, func: FuncOp, names: Names) -> list[Field]:
    written = {access.buffer for access in kernel.accesses(launch) if kernel.is_write(access)}
    found = []
    for buffer in kernel.buffers(launch):
        name = names[buffer]
        # A Python number is in the host's memory, which a GPU cannot read.
        if launch.threads and is_number(buffer, func):
            dtype = array_of(buffer).dtype
            kind = "opc_two_f64" if dtype.is_complex else dtype.name
            found.append(Field(name, f"{kind} ", f"*(const {kind} *){name}", dtype.size))
        else:
            found.append(Field(name, "char *" if buffer in written else "const char *", name))
    found += [Field(names[size], "i64 ", names[size]) for size in kernel.free_names(launch)]
    if _counts_work(launch) or any(map(_needs_runtime, launch.walk())):
        found.append(Field("runtime", "opc_runtime *", "runtime"))
    if may_fault(launch):
        word = "runtime->device_fault" if launch.threads else "&runtime->fault"
        found.append(Field("fault", "int *", word))
    if any(isinstance(op, kernel.CancelOp) for op in launch.walk()):
        found.append(Field("cutoff", "opc_cutoff *", "&(opc_cutoff){__INT64_MAX__}"))
    if launch.threads:
        found.append(Field("threads", "i64 ", f"{launch.threads.data} * chunks"))
    return found


def _needs_runtime(op: Operation) -> bool:
    if isinstance(op, kernel.MultiplyOp):
        return op.bytes is not None
    return isinstance(op, kernel.CallOp) or (isinstance(op, kernel.LoopOp) and bool(op.polls))


def may_fault(launch: LaunchOp) -> bool:
    return any(isinstance(op, kernel.IndexOp | kernel.RaiseOp) for op in launch.walk())


def _counts_work(launch: LaunchOp) -> bool:
    return any(isinstance(op, kernel.RepeatOp) and op.work for op in launch.walk())


def is_number(buffer: SSAValue, func: FuncOp) -> bool:
    return isinstance(buffer, BlockArgument) and bool(func.parameters.data[buffer.index].weak)


def declare_struct(out: Writer, name: str, members: Iterable[Field]) -> None:
    with out.block("typedef struct", closing=f"}} {name};"):
        for field in members:
            out.line(f"{field.type}{field.name};")


def emit_kernel(
    launch: LaunchOp,
    func: FuncOp,
    names: Names,
    facts: Facts,
    target: Target,
    bodies: Bodies,
    failures: Mapping[Failure, int],
) -> str:
    """`names` has the kernel's own name under `launch`, and its arguments' under `(launch,)`."""
    out, members = Writer(Names(names), facts), fields(launch, func, names)
    out.line(f"/* {comment(launch.title.data)}")
    out.lines(source_map.comment_lines(operations(launch)))
    out.line(" */")
    with (_gpu_function if target.is_gpu else _cpu_function)(out, launch, members, target):
        Body(out, target, bodies, failures, _emit_ops).block(launch.block)
    return out.text()


@contextmanager
def _mentioning(out: Writer, names: Iterable[str]) -> Iterator[None]:
    """A loop with no iterations is not printed, and may have been all that used a variable."""
    start = len(out.text())
    yield
    used = set(re.findall(r"\w+", out.text()[start:]))
    out.lines(f"(void){name};" for name in names if name not in used)


@contextmanager
def _cpu_function(out: Writer, launch: LaunchOp, members: list[Field], _: Target) -> Iterator[None]:
    name, struct = out.names[launch], out.names[launch,]
    declare_struct(out, struct, members)
    out.line()
    if any(
        isinstance(op, kernel.ForOp | kernel.ReduceOp) and op.interleave for op in launch.walk()
    ):
        out.lines(_KEEP_ORDER)
    with out.block(f"static void {name}(const void *packed, i64 first, i64 last, i64 chunks)"):
        out.line(f"const {struct} *args = packed;")
        for field in members:
            constant = "const " * (field.type == "i64 ")
            out.line(f"{constant}{field.type}{field.name} = args->{field.name};")
        if _counts_work(launch):
            out.line(f"i64 fuel = {statements.FUEL};")
        with _mentioning(out, [field.name for field in members]):
            yield


@contextmanager
def _gpu_function(
    out: Writer, launch: LaunchOp, members: list[Field], target: Target
) -> Iterator[None]:
    assert launch.threads is not None
    name, struct, threads = out.names[launch], out.names[launch,], launch.threads.data
    pointees = {out.names[x]: accesses.pointee(x).name for x in kernel.buffers(launch)}
    members = [
        replace(field, type=field.type.replace("char", pointees.get(field.name, "")))
        for field in members
    ]
    is_indirect = sum(field.size for field in members) > _MOST_PARAMETER_BYTES
    if is_indirect:
        declare_struct(out, f"{name}_all", members)
    declare_struct(
        out, struct, [Field("all", f"const {name}_all *", "")] if is_indirect else members
    )
    out.line()
    parameter = "packed" if is_indirect else "args"
    with out.block(f"{grid.specifiers(launch, target)} {name}(const {struct} {parameter})"):
        if is_indirect:
            out.line(f"const {name}_all args = *packed.all;")
        sizes = {out.names[size]: size for size in kernel.free_names(launch)}
        wide = grid.wide_names(launch)
        members = [x for x in members[:-1] if x.name not in sizes or sizes[x.name] in wide]
        for field in members:
            if field.name in sizes:
                out.line(f"const i64 {field.name} = args.{field.name};")
            elif field.type.endswith("*"):
                out.line(f"{field.type}{field.name} = args.{field.name};")
            else:
                pointer = f"const {pointees[field.name]} *"
                cast = f"({pointer})" * (field.type.strip() != pointees[field.name])
                out.line(f"{pointer}{field.name} = {cast}&args.{field.name};")
        exchanges = teams.declare_exchanges(out, launch, target.warp)
        out.line(f"const u32 first = OPC_BLOCK * {threads} + OPC_THREAD;")
        with _mentioning(out, [*(field.name for field in members), *exchanges]):
            yield


def _mention_inputs(body: Body, loop: kernel.LoopOp) -> None:
    """A loop with no iterations is not printed, and may be all that uses a value or a scratch."""
    for value in dict.fromkeys(x for op in loop.walk() for x in op.operands):
        if loop.is_ancestor(value.owner):
            continue
        if kernel.is_scratch(value):
            body.out.line(f"(void){body.out.names[value]};")
        elif value in body.values:
            body.out.line(f"(void){body.values[value]};")


def _emit_ops(body: Body, ops: Iterable[Operation]) -> None:
    out, is_gpu = body.out, body.target.is_gpu
    for op in ops:
        if isinstance(op, kernel.LoopOp) and 0 in op.extents.values():
            _mention_inputs(body, op)
        match op:
            case FullOp():
                body.values[op.result] = literal(op.scalar(), op.array.dtype)
            case BitsOp():
                body.values[op.result] = custom.constant(body, op, op.data.data, op.array.dtype)
            case PointwiseOp() if key := needs(op):
                custom.apply(body, op, key)
            case PointwiseOp():
                operands = [body.values[operand] for operand in op.operands]
                lanes = max(1, *(operand.lanes for operand in operands))
                result = body.arithmetic.apply(op, operands, lanes)
                result = replace(result, ordering=body.arithmetic.ordering(op, operands))
                if is_gpu and naming.is_written_in_place(op, result):
                    body.values[op.result] = result
                else:
                    body.define(op.result, result, naming.noun(op) if is_gpu else "v")
            case SizeOp():
                accesses.size(body, op)
            case kernel.IndexOp():
                accesses.index(body, op)
            case kernel.LoadOp() if kernel.is_variable(op.buffer):
                statements.read(body, op)
            case kernel.StoreOp() if kernel.is_variable(op.buffer):
                statements.write(body, op)
            case kernel.ScratchOp() if kernel.is_variable(op.buffer):
                statements.declare(body, op)
            case kernel.Statement():
                statements.emit(body, op)
            case kernel.LoadOp() if op.is_copied:
                pass  # Its store prints it.
            case kernel.StoreOp() if op.copies:
                warp_groups.copy(body, op)
            case kernel.LoadOp():
                accesses.load(body, op)
            case kernel.StoreOp():
                accesses.store(body, op)
            case kernel.PrefetchOp() if body.step.prefetches:
                out.line(
                    f"__builtin_prefetch({out.names[op.buffer]} + {out.operand(op.offset.data)});"
                )
            case kernel.PrefetchOp():
                pass  # A loop's tail is too short to gain by it.
            case kernel.TransposeOp():
                accesses.transpose(body, op)
            case kernel.MoveOp():
                accesses.move(body, op)
            case kernel.MultiplyOp():
                matmuls.multiply(body, op)
            case kernel.GroupMatmulOp():
                warp_groups.matmul(body, op)
            case kernel.AwaitCopiesOp():
                out.line(f"OPC_AWAIT_COPIES({op.pending.data});")
            case kernel.PairSumsOp():
                matrix_cores.pair_sums(body, op)
            case kernel.WarpMatmulOp():
                matrix_cores.warp_matmul(body, op)
            case kernel.LocateOp():
                matmuls.locate(body, op)
            case kernel.SortOp():
                sorts.sort(body, op)
            case kernel.MergeSortOp():
                sorts.merge_sort(body, op)
            case kernel.ScanOp():
                teams.scan(body, op)
            case kernel.FftOp():
                fourier.transform(body, op)
            case kernel.FftPlanOp():
                fourier.plan(body, op)
            case kernel.CallOp():
                calls.emit(out, op)
            case kernel.ViewOp():
                pass  # Its user prints it.
            case kernel.TestOp():
                pass  # The host plan makes it.
            case kernel.MultiplyAddOp():
                matmuls.multiply_add(body, op)
            case kernel.ReciprocalOp():
                divisions.reciprocal(body, op)
            case kernel.DivideOp():
                divisions.divide(body, op)
            case kernel.FenceOp():
                out.line("__builtin_amdgcn_sched_barrier(0);")
            case kernel.BarrierOp():
                grid.barrier(body, op)
            case kernel.ScratchOp() if is_gpu:
                grid.scratch(body, op)
            case kernel.ScratchOp():
                name = out.names.define(op.buffer, op.buffer.name_hint or "scratch")
                # GCC takes a masked access at the end for one of a whole vector, and would warn.
                out.line(f"_Alignas(64) char {name}[{array_of(op.buffer).bytes + 64}];")
            case kernel.IfOp():
                with out.block(f"if ({out.all_of(op.that.data)})", out.facts.given(*op.that.data)):
                    body.block(op.block)
            case kernel.ParallelOp() if 0 in op.extents.values():
                # It never runs, and numbering its iterations would divide by zero.
                out.line("(void)first;" if is_gpu else "(void)first, (void)last, (void)chunks;")
            case kernel.ParallelOp():
                (grid if is_gpu else loops).parallel(body, op)
            case kernel.CancelOp():
                loops.cancel(body, op)
            case kernel.ForOp():
                (grid if is_gpu else loops).serial(body, op)
            case kernel.ReduceOp():
                (grid if is_gpu else loops).reduce(body, op)
            case kernel.AccumulateOp() if body.accumulate:
                body.values[op.running] = body.accumulate(op)
            case _:
                raise NotImplementedError(f"{op.name} inside a kernel")
