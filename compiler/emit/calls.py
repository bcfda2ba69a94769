"""`kernel.call` in C. The host plan makes one as a launch, and a kernel calls a native routine."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opc.compiler.emit.writer import Writer
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.expr import Expr, product
from opc.dialects.function import FuncOp, function_of
from opc.runtime.compiled.interface import GufuncStep, Step
from opc.runtime.types.c_text import comment


def steps(func: FuncOp) -> list[Step | GufuncStep]:
    calls = (op for op in func.walk() if isinstance(op, kernel.CallOp))
    return list(dict.fromkeys(map(_step, calls)))


def _step(call: kernel.CallOp) -> Step | GufuncStep:
    if call.gufunc:
        arrays = tuple((x.dtype.spelling, x.rank) for x in map(array_of, call.views))
        count = sum(not kernel.is_write(view) for view in _views(call))
        return GufuncStep(call.named.data, arrays, count, call.options.data if call.options else ())
    first, *_, result = (array_of(view).dtype.spelling for view in call.views)
    return Step(call.named.data, len(call.views) - 1, first, result)


def _views(call: kernel.CallOp) -> list[kernel.ViewOp]:
    return [view.owner for view in call.views if isinstance(view.owner, kernel.ViewOp)]


def emit(out: Writer, call: kernel.CallOp, known: Sequence[Step | GufuncStep] = ()) -> None:
    """`known` has the function's `steps`, if the caller has them."""
    entry = (known or steps(function_of(call))).index(_step(call))

    def numbers(values: Iterable[Expr]) -> str:
        return f"(const i64[]){{{', '.join(map(out.expr, values)) or 0}}}"

    views = _views(call)
    data = (
        f"(void *)({out.names[view.buffer]} + {out.operand(view.offset.data)})" for view in views
    )
    shape = [n for view in views for n in view.shape] if call.gufunc else views[-1].shape
    count = Expr.of(1) if call.gufunc else product(shape)
    with out.block(f"/* {comment(call.named.data)} */"):
        with out.block("const opc_step step =", closing="};"):
            out.line(f"{entry}, {len(views)}, {len(shape)},")
            out.line(f"(void *const[]){{{', '.join(data)}}},")
            out.line(
                f"(const i64 *const[]){{{', '.join(numbers(v.strides.data) for v in views)}}},"
            )
            out.line(f"{numbers(shape)}, {out.expr(count)},")
        if isinstance(call.parent_op(), kernel.LaunchOp):
            out.line("const int status = runtime->call_out(runtime, &step);")
            out.line("if (status) return status;")
        else:
            out.line("if (runtime->call_native(runtime, &step)) return;")
