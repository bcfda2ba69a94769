"""One `kernel.launch` as a C function."""

from __future__ import annotations

from collections import defaultdict
from pathlib import PurePath

from xdsl.ir import Block

from opc.compiler.emit import accesses, loops
from opc.compiler.emit.body import Body
from opc.compiler.emit.folds import Fold
from opc.compiler.emit.vectors import literal
from opc.compiler.emit.writer import Names, Writer, comment
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import Op, source_line
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.facts import Facts
from opc.dialects.kernel import LaunchOp, StoreOp
from opc.dialects.sources import FullOp, SizeOp
from opc.runtime.targets import Target


def needs_fault(launch: LaunchOp) -> bool:
    """Whether the kernel may meet a bad index, and so takes the word that reports one."""
    return any(isinstance(op, kernel.IndexOp) for op in launch.walk())


def free_names(launch: LaunchOp) -> list[str]:
    """The sizes and strides that a kernel's body uses."""
    ops = [op for op in launch.block.walk() if isinstance(op, Op)]
    used = {name for op in ops for expr in op.expressions() for name in expr.names}
    return sorted(used - {name for op in ops for name in (*op.variables(), *op.defines())})


def operations_by_line(launch: LaunchOp) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for op in launch.walk():
        if isinstance(op, PointwiseOp):
            found[source_line(op)][op.name.removeprefix("graph.")] = None
        elif isinstance(op, kernel.ReduceOp):
            found[source_line(op)][f"{'running ' * op.is_scan}{op.kind.data}"] = None
        elif isinstance(op, kernel.IndexOp):
            found[source_line(op)]["indexing"] = None
    for op in () if found else kernel.accesses(launch):
        if isinstance(op, StoreOp):
            found[source_line(op)]["copy"] = None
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
    fields |= {"fault": "int *"} if needs_fault(launch) else {}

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
        Body(out, target, _emit_block).block(launch.block)
    return out.text()


def _emit_block(body: Body, block: Block) -> None:
    out = body.out
    for op in block.ops:
        match op:
            case FullOp():
                body.values[op.result] = literal(op.scalar(), op.array.dtype)
            case PointwiseOp():
                operands = [body.values[operand] for operand in op.operands]
                lanes = max(1, *(operand.lanes for operand in operands))
                body.define(op.result, body.arithmetic.apply(op, operands, lanes))
            case SizeOp():
                accesses.size(body, op)
            case kernel.IndexOp():
                accesses.index(body, op)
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
            case kernel.ScratchOp():
                name = out.names.define(op.buffer, "scratch")
                # GCC takes a masked access at the end for one of a whole vector, and would warn.
                out.line(f"_Alignas(64) char {name}[{array_of(op.buffer).bytes + 64}];")
            case kernel.IfOp():
                with out.block(f"if ({out.all_of(op.that.data)})", out.facts.given(*op.that.data)):
                    body.block(op.block)
            case kernel.ParallelOp():
                loops.parallel(body, op)
            case kernel.ForOp():
                loops.serial(body, op)
            case kernel.ReduceOp():
                Fold(body, op).emit()
            case kernel.AccumulateOp() if body.accumulate:
                body.values[op.running] = body.accumulate(op.value)
            case _:
                raise NotImplementedError(f"{op.name} inside a kernel")
