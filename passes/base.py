"""What passes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.arg_spec import ArgSpec

from opc.dialects.attributes import ArrayType, Change
from opc.dialects.base import ArrayOp, Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, FusionOp, functions
from opc.dialects.kernel import AllocOp, LaunchOp
from opc.runtime import targets
from opc.runtime.errors import TraceError
from opc.runtime.targets import Target

Stage = Literal["graph", "fused", "kernel"]


def stage_of(func: FuncOp) -> Stage:
    kinds = {type(op) for op in func.block.ops}
    return "kernel" if kinds & {AllocOp, LaunchOp} else "fused" if FusionOp in kinds else "graph"


class FunctionPass(ModulePass, ABC):
    """A pass over each function. The first line of its docstring is its help text."""

    stage: ClassVar[Stage] = "graph"
    """The stage that it reads."""

    @abstractmethod
    def run(self, func: FuncOp) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for func in functions(op):
            if (found := stage_of(func)) != self.stage and func.returns.operands:
                raise TraceError(
                    f"the pass {self.name} reads stage {self.stage}, but @{func.title.data} is at "
                    f"stage {found}; `opc opt --help` lists the passes in order"
                )
            self.run(func)


@dataclass(frozen=True)
class TargetPass(FunctionPass, ABC):
    """A pass that fits loop nests to a machine. In `xdsl-opt`, its option is the target's name."""

    stage = "kernel"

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


def rewrite(func: FuncOp, rule: Callable[[ArrayOp, list[Value]], Value | None]) -> None:
    """Replaces each operation, in order, with what `rule` builds from its operands, if anything."""
    for op in list(func.block.ops):
        if isinstance(op, ArrayOp):
            replacement = rule(op, Builder.replacing(op).wrap(op.operands))
            if replacement is not None:
                op.result.replace_all_uses_with(replacement.ssa)
                func.block.erase_op(op)


def erase_unused(func: FuncOp) -> None:
    for op in reversed(list(func.block.ops)):
        if isinstance(op, ArrayOp) and not op.result.uses:
            func.block.erase_op(op)


def substitute(ops: Iterable[Op], values: Mapping[str, Expr]) -> None:
    """Puts these in place of the names in each operation's properties."""
    for op in ops:
        op.map_properties(lambda expr: expr.substitute(values))


def map_expressions(root: Operation, change: Change) -> None:
    """Applies `change` to every expression in and under `root`, those in types too."""
    for op in root.walk():
        assert isinstance(op, Op)
        op.map_properties(change)
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            assert isinstance(value.type, ArrayType)
            if value.type.data.shape and (changed := value.type.map(change)) != value.type:
                Rewriter.replace_value_with_new_type(value, changed)
