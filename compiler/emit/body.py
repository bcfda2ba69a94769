"""What is known while a kernel's body is being printed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue

from opc.compiler.emit.bodies import Bodies
from opc.compiler.emit.vectors import Arithmetic, Vector
from opc.compiler.emit.writer import Writer
from opc.dialects.expr import Expr
from opc.dialects.kernel import AccumulateOp, LoopOp
from opc.runtime.compiled.interface import Failure
from opc.runtime.targets import Target

_LANE, _FIRST = "<lane>", "<first step>"


@dataclass(frozen=True)
class VectorStep:
    """One step of a vector loop. Outside any, there is a single lane."""

    variable: str = ""
    lanes: int = 1
    is_partial: bool = False
    prefetches: bool = False

    @property
    def count(self) -> str:
        return "count" if self.is_partial else str(self.lanes)


class Body:
    def __init__(
        self,
        out: Writer,
        target: Target,
        bodies: Bodies,
        failures: Mapping[Failure, int],
        emit: Callable[[Body, Iterable[Operation]], None],
    ) -> None:
        self.bodies = bodies
        self.out = out
        self.target = target
        self.arithmetic = Arithmetic(target)
        self.values: dict[SSAValue, Vector] = {}
        self.step = VectorStep()
        self.unrolled: set[str] = set()
        """The variables of a GPU's loops that are written out whole."""
        self.by_lane: set[str] = set()
        """The indices that are data, and differ from lane to lane."""
        self.index_vectors: dict[str, tuple[Vector, Expr]] = {}
        """Of those, each that is held in one vector: that, and its bound."""
        self.accumulate: Callable[[AccumulateOp], Vector] | None = None
        """Prints a step of the innermost reduction, and gives its running value."""
        self.mask: Vector | None = None
        """The lanes that have come this way, where they may have parted."""
        self.failures = failures
        self._emit = emit
        self._copy = 0
        """Which of the steps that go together is being printed."""
        self.lane = out.names.define(_LANE, "k")

    def block(self, block: Block) -> None:
        self._emit(self, block.ops)

    def steps(self, loop: LoopOp, count: int, lanes: int) -> None:
        """The loop's body for that many steps, an operation at a time."""
        if count == 1:
            self.block(loop.block)
            return
        variable, _ = loop.over.data[-1]
        self.out.names.alias(_FIRST, self.out.names[variable])
        copies = [dict[SSAValue, Vector]() for _ in range(count)]
        for op in loop.block.ops:
            # A sum that contracts also reads the factors of its operand.
            inputs = [*op.operands, *(op.factors if isinstance(op, AccumulateOp) else ())]
            for self._copy, own in enumerate(copies):
                self.values |= {x: own[x] for x in inputs if x in own}
                with self.out.knowing({variable: Expr.of(_FIRST) + self._copy * lanes}):
                    self._emit(self, [op])
                own |= {x: self.values[x] for x in op.results}
        self._copy = 0

    def define(self, value: SSAValue, vector: Vector, like: str = "v") -> None:
        name = self.out.names.define((value, self._copy), like, numbered=True)
        unused = "OPC_UNUSED " * bool(vector.ordering)
        self.out.line(f"{unused}const {vector.type} {name} = {vector.bare()};")
        self.values[value] = replace(vector, text=name)

    def varies(self, *exprs: Expr) -> bool:
        return any(self.step.variable in e.names or e.names & self.by_lane for e in exprs)

    @contextmanager
    def stepping(self, step: VectorStep) -> Iterator[None]:
        outside, self.step = self.step, step
        yield
        self.step = outside

    @contextmanager
    def each_lane(self) -> Iterator[None]:
        k, step = self.lane, self.step
        # On a GPU a vector stays in registers only if each lane is known when compiling.
        end = step.lanes if self.target.is_gpu else step.count
        if self.target.is_gpu:
            self.out.line(f"OPC_UNROLL({end})")
        elif not step.is_partial:  # Or the vector is made in memory, and loading it stalls.
            self.out.line(f"#pragma GCC unroll {end}")
        with self.out.block(f"for ({self.out.index} {k} = 0; {k} < {end}; {k}++)"):
            if self.target.is_gpu and step.is_partial:
                self.out.line(f"if ({k} >= count) continue;")
            yield

    @contextmanager
    def lane_by_lane(self, value: SSAValue, vector: Vector) -> Iterator[Vector]:
        """Declares a vector, and opens a loop that is to assign to each of its lanes."""
        name = self.out.names.define((value, "lanes", self._copy), "lanes")
        self.out.line(f"{vector.type} {name} = {'{}' if vector.element.is_custom else '{0}'};")
        with self.each_lane():
            yield replace(vector, text=name)

    def in_lane(self, expr: Expr) -> Expr:
        return expr.substitute({self.step.variable: Expr.of(self.step.variable) + Expr.of(_LANE)})
