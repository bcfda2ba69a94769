"""What passes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.arg_spec import ArgSpec
from xdsl.utils.exceptions import PassFailedException

from opc.dialects.attributes import ArrayType, Change, Conditions
from opc.dialects.base import ArrayOp, Op, PureOp, Stage, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, functions, set_stage, stage_of
from opc.dialects.kernel import LoadOp
from opc.dialects.sources import FullOp
from opc.runtime import targets
from opc.runtime.targets import Target


class FunctionPass(ModulePass, ABC):
    """A pass over each function. The first line of its docstring is its help text.

    It raises `PassFailedException` for IR that an earlier pass should have prepared.
    """

    stage: ClassVar[Stage] = "graph"
    """The stage that it reads."""
    lowers_to: ClassVar[Stage | None] = None
    """The stage that it leaves, if that is another."""

    @abstractmethod
    def run(self, func: FuncOp) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (found := stage_of(op)) != self.stage:
            raise PassFailedException(
                f"the pass {self.name} reads stage {self.stage}, but the module is at stage {found}"
            )
        for func in functions(op):
            self.run(func)
        set_stage(op, self.lowers_to or self.stage)


@dataclass(frozen=True)
class TargetPass(FunctionPass, ABC):
    """A pass that fits a program to a machine. In `xdsl-opt`, its option is the target's name."""

    stage: ClassVar[Stage] = "kernel"

    target: Target = field(default_factory=targets.host)

    @classmethod
    def from_spec(cls, spec: ArgSpec) -> Self:
        others = {key: value for key, value in spec.parameters.items() if key != "target"}
        step, name = super().from_spec(ArgSpec(spec.name, others)), spec.parameters.get("target")
        return (
            step if name is None else replace(step, target=targets.parse(",".join(map(str, name))))
        )

    def spec(self, *, include_default: bool = False) -> ArgSpec:
        return ArgSpec(self.name, {"target": (str(self.target),)})


def apply_patterns(func: FuncOp, *patterns: RewritePattern) -> None:
    """To each operation in order, so that a pattern sees its operands as they were rewritten.

    The first pattern that matches wins. Its new operations are not matched.
    """
    pattern, *others = patterns
    if others:  # A lone pattern skips the applier, which takes time for each operation.
        pattern = GreedyRewritePatternApplier(list(patterns), dce_enabled=False)
    PatternRewriteWalker(pattern, apply_recursively=False).rewrite_region(func.body)


def operands_of(op: Operation, rewriter: PatternRewriter) -> list[Value]:
    """What is computed from them goes in front of `op`."""
    return Builder.replacing(op, rewriter).wrap(op.operands)


def replace_with(op: ArrayOp, value: Value, rewriter: PatternRewriter) -> None:
    """The value is broadcast, if it has fewer elements or spells its sizes in another way."""
    rewriter.replace(op, (), [value.broadcast(op.array.shape).ssa])


def erase_unused(func: FuncOp) -> None:
    for op in reversed(list(statements(func.block))):
        if isinstance(op, PureOp) and op.is_unused:
            Rewriter.erase_op(op)


def substitute(ops: Iterable[Op], values: Mapping[str, Expr]) -> None:
    """Puts these in place of the names in each operation's properties."""
    for op in ops:
        op.map_properties(lambda expr: expr.substitute(values))


def simplified_copy(
    old: Op, values: dict[SSAValue, SSAValue], variables: Mapping[str, Expr], facts: Facts
) -> Op:
    """With these in place of the variables, less any mask that the facts decide. `values` grows."""
    op = old.clone(values)
    op.map_properties(lambda expr: facts.simplify(expr.substitute(variables)))
    if not isinstance(op, LoadOp) or not op.mask or op.element.dtype.is_custom:
        return op
    tests = {test: facts.decide(test) for test in op.mask.data}
    if False in tests.values():
        fill = FullOp.make(results=[op.element], value=op.fill.data if op.fill else "0")
        op.erase()
        values[old.results[0]] = fill.result
        return fill
    unsure = tuple(test for test, holds in tests.items() if holds is None)
    op.mask, op.fill = (Conditions(unsure), op.fill) if unsure else (None, None)
    return op


def map_expressions(root: Operation, change: Change) -> None:
    """Applies `change` to every expression in and under `root`, those in types too."""
    for op in root.walk():
        assert isinstance(op, Op)
        op.map_properties(change)
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            assert isinstance(value.type, ArrayType)
            if value.type.data.shape and (changed := value.type.map(change)) != value.type:
                Rewriter.replace_value_with_new_type(value, changed)


def outermost(op: Operation) -> Operation:
    """The statement of the function that is or holds an operation."""
    while (parent := op.parent_op()) is not None and not isinstance(parent, FuncOp):
        op = parent
    return op


def move(op: Operation, place: InsertPoint) -> None:
    assert op.parent is not None
    if place.insert_before is not op:
        Rewriter.insert_op(op.parent.detach_op(op), place)
