"""A loop nest that holds attention, taken apart for the pass that tiles it.

Each row of the nest sweeps over its keys several times, and each sweep computes its own scores.
Here all of that is one list of scalar operations in which equal values are the same value, so that
sweeps can be merged. Every sweep has the same variable, `key`. So has every loop along a query, a
key or a value, `feature`. A reduction is an operation with no body, which stands for its result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import Text, array_of
from opc.dialects.base import Op
from opc.dialects.elementwise import operation
from opc.dialects.expr import Expr
from opc.dialects.kernel import (
    AccumulateOp,
    ForOp,
    IndexOp,
    ParallelOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
)
from opc.dialects.reverse.activity import reachable
from opc.passes.analysis.matmul_nests import Factor
from opc.passes.base import substitute


class IrregularNestError(Exception):
    """The nest has another form. The message says how, for `explain`."""


@dataclass(frozen=True, eq=False)
class Reduction:
    result: SSAValue
    kind: str
    extent: Expr
    operands: tuple[SSAValue, ...]
    """Its term. A matmul has two factors instead, of which the first is the row's."""
    location: LocationAttr


class AttentionNest:
    """Its operations use the kernel's buffers until it is closed."""

    def __init__(self, fresh: Callable[[str], str]) -> None:
        self.key, self.feature, self._fresh = fresh("key"), fresh("feature"), fresh
        self.ops: list[Op] = []
        self.names: dict[Op, frozenset[str]] = {}
        """Those that each operation depends on, through its operands and indices too."""
        self.indices: dict[str, IndexOp] = {}
        self.scores: list[Reduction] = []
        self.sweeps: list[Reduction] = []
        """The reductions over the keys: a row's statistics, and the matmuls that give features."""
        self.stores: dict[Expr | None, list[StoreOp]] = {}
        """By the number of features that they write for each row; None for the row's own."""
        self.widths: dict[Reduction, Expr] = {}
        """The features that each matmul over the keys gives."""
        self._values: dict[SSAValue, SSAValue] = {}
        self._equal: dict[Hashable, Op] = {}

    def take(self, nest: ParallelOp) -> None:
        self._take(nest.block, {}, None, is_in_sweep=False)
        rights = [x.operands[1] for x in (*self.scores, *self.widths)]
        shared = {name for x in rights for name in self.names_of(x)}
        if not (candidates := [name for name in nest.extents if name not in shared]):
            raise IrregularNestError("no two rows have the same keys")
        self.row = candidates[-1]
        self.batch = [name for name in nest.extents if name != self.row]

    def names_of(self, value: SSAValue) -> frozenset[str]:
        return self.names.get(op, frozenset()) if isinstance(op := value.owner, Op) else frozenset()

    def needed_by(self, roots: Iterable[object], given: Collection[SSAValue] = ()) -> list[Op]:
        """All that it takes to compute these operations, in order, but for the given values."""

        def sources(op: object) -> Iterable[object]:
            if (
                not isinstance(op, Op)
                or op not in self.names
                or any(x in given for x in op.results)
            ):
                return ()
            names = (name for expr in op.expressions() for name in expr.names)
            return *(x.owner for x in op.operands), *map(self.indices.get, names)

        needed = reachable(roots, sources)
        return [op for op in self.ops if op in needed and not any(x in given for x in op.results)]

    def factor(self, value: SSAValue) -> Factor:
        return Factor(tuple(self.needed_by([value.owner])), value)

    def read_by(self, reduction: Reduction) -> list[Reduction]:
        """The scores and the sweeps whose results its operands are computed from."""
        ops = set(self.needed_by(x.owner for x in reduction.operands))
        return [each for each in (*self.scores, *self.sweeps) if each.result.owner in ops]

    def _take(
        self, block: Block, renamed: dict[str, Expr], width: Expr | None, *, is_in_sweep: bool
    ) -> None:
        renamed = dict(renamed)
        for op in block.ops:
            assert isinstance(op, Op)
            if isinstance(op, ReduceOp):
                self._take_reduction(op, renamed, width, is_in_sweep=is_in_sweep)
            elif isinstance(op, ForOp) and width is None and len(op.over.data) == 1:
                ((name, extent),) = op.over.data
                inside = renamed | {name: Expr.of(self.feature)}
                self._take(op.block, inside, extent, is_in_sweep=is_in_sweep)
            elif (
                op.regions or isinstance(op, ScratchOp) or (is_in_sweep and isinstance(op, StoreOp))
            ):
                raise IrregularNestError(f"it holds a {op.name} that is no part of attention")
            elif not isinstance(op, AccumulateOp):
                substitute([copy := op.clone(self._values)], renamed)
                if isinstance(copy, StoreOp):
                    self.stores.setdefault(width, []).append(copy)
                    self._add(copy)
                elif isinstance(copy, IndexOp):
                    name, copy.named = copy.named.data, Text("")
                    (index,) = self._unique(copy).defines()
                    renamed[name] = Expr.of(index)
                else:
                    self._values[op.results[0]] = self._unique(copy).results[0]

    def _take_reduction(
        self, loop: ReduceOp, renamed: dict[str, Expr], width: Expr | None, *, is_in_sweep: bool
    ) -> None:
        if len(loop.over.data) != 1 or len(loop.results) != 1 or loop.is_ordered:
            raise IrregularNestError("a reduction in it is not along the keys alone")
        ((name, extent),), (step,) = loop.over.data, loop.accumulators
        is_score = bool(loop.matmul) and is_in_sweep
        gives_features = bool(loop.matmul) and not is_in_sweep
        if not is_score and (is_in_sweep or gives_features != (width is not None)):
            raise IrregularNestError("its reductions are nested in another way")
        own, other = (self.feature, self.key) if is_score else (self.key, self.feature)
        self._take(loop.block, renamed | {name: Expr.of(own)}, width, is_in_sweep=True)

        operands = [self._values[step.value]]
        if loop.matmul:
            term = operands[0].owner
            assert isinstance(term, operation("multiply"))
            operands = sorted(term.operands, key=lambda x: other in self.names_of(x))
            if other in self.names_of(operands[0]):
                raise IrregularNestError("a matmul in it has no factor that is the row's alone")
        key = step.kind.data, extent, tuple(operands), gives_features and width
        if key not in self._equal:
            op = ReduceOp.make(results=[array_of(loop.results[0])], over=(), body=())
            self._equal[key] = self._add(op)
            self.names[op] = frozenset().union(*map(self.names_of, operands)) - {own}
            found = Reduction(op.results[0], step.kind.data, extent, tuple(operands), loop.location)
            (self.scores if is_score else self.sweeps).append(found)
            if gives_features and width is not None:
                self.widths[found] = width
        self._values[loop.results[0]] = self._equal[key].results[0]

    def _unique(self, op: Op) -> Op:
        """The first that is equal to it."""
        key = type(op), tuple(op.operands), tuple(op.result_types), *op.properties.items()
        if key in self._equal:
            op.erase()
        else:
            if isinstance(op, IndexOp):
                op.named = Text(self._fresh(f"index{len(self.indices)}"))
                self.indices[op.named.data] = op
            self._equal[key] = self._add(op)
        return self._equal[key]

    def _add(self, op: Op) -> Op:
        own = {name for expr in op.expressions() for name in expr.names}
        indices = (self.names[self.indices[name]] for name in own & self.indices.keys())
        self.names[op] = frozenset(own).union(*indices, *map(self.names_of, op.operands))
        self.ops.append(op)
        return op

    def close(self) -> None:
        for op in self.ops:
            op.drop_all_references()
