"""Copies of forward operations, which the backward pass runs in place of saving their values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation, Region, SSAValue

from opc.dialects.attributes import ArrayType, Text, array_of
from opc.dialects.base import Gradients, Op
from opc.dialects.builder import Builder, Value
from opc.dialects.control import RaiseOp, new_body
from opc.dialects.expr import Expr
from opc.dialects.function import GuardOp, GuardScalarOp
from opc.dialects.loops import building
from opc.dialects.reverse.notes import CustomRule, Notes

_NAMING = "index", "counted", "named"
"""The properties that define a name."""


@dataclass
class Copier:
    """The copies define names of their own, and have their originals' rules and checkpoints."""

    builder: Builder
    notes: Notes
    values: dict[SSAValue, SSAValue] = field(default_factory=dict)
    names: Mapping[str, Expr] = field(default_factory=dict)
    raises: bool = False
    """Work that has been done once raises nothing, and so needs no `graph.raise`."""

    def __getitem__(self, value: SSAValue) -> SSAValue:
        return self.values.get(value, value)

    def copy(self, ops: Iterable[Operation]) -> dict[Operation, Op]:
        """Each operation's copy, in order."""
        copies: dict[Operation, Op] = {}
        for op in ops:
            assert isinstance(op, Op)
            is_guard = isinstance(op, GuardOp | GuardScalarOp)
            if not is_guard and (self.raises or not isinstance(op, RaiseOp)):
                copies[op] = self._copy(op)
                self.builder.insert(copies[op])
        for result in (result for op in copies for result in op.results):
            if (rule := self.notes.rules.get(result)) and result is rule.outputs[0]:
                moved = self._moved(rule)
                self.notes.rules.update(dict.fromkeys(moved.outputs, moved))
        return copies

    def _size(self, size: Expr) -> Expr:
        return size.substitute(self.names)

    def _type(self, value: SSAValue) -> ArrayType:
        assert isinstance(value.type, ArrayType)
        return value.type.map(self._size)

    def _copy(self, op: Op) -> Op:
        own = {name: self.notes.fresh_name(name) for name in (*op.variables(), *op.defines())}
        if own:
            self.names = {**self.names, **{old: Expr.of(new) for old, new in own.items()}}
        copy = type(op).create(
            operands=[self[x] for x in op.operands],
            result_types=list(map(self._type, op.results)),
            properties=dict(op.properties),
            location=op.location,
        )
        copy.map_properties(self._size)
        for key in _NAMING if own else ():
            if isinstance(old := op.properties.get(key), Text):
                copy.properties[key] = Text(own[old.data])
        for region in op.regions:
            body = Block(arg_types=map(self._type, region.block.args))
            self.values.update(zip(region.block.args, body.args, strict=True))
            with building(self.builder, body):
                self.copy(region.block.ops)
            copy.add_region(Region(body))
        self.values.update(zip(op.results, copy.results, strict=True))
        if op in self.notes.checkpoints:
            self.notes.checkpoints[copy] = self.notes.checkpoints[op]
        return copy

    def _moved(self, rule: CustomRule) -> CustomRule:
        """A rule knows only the original values and names. So what it builds is copied in turn."""
        names = self.names

        def gradients(given: Sequence[Value]) -> Gradients:
            builder, draft = given[0].builder, new_body(map(array_of, rule.outputs))
            with building(builder, draft):
                found = rule.gradients(builder.wrap(draft.args))
            values = self.values | {x: y.ssa for x, y in zip(draft.args, given, strict=True)}
            copier = replace(self, builder=builder, values=values, names=names, raises=True)
            copier.copy(draft.ops)
            draft.drop_all_references()
            return [grad and Value(builder, copier[grad.ssa]) for grad in found]

        inputs, outputs, captured, saved = (
            [self[x] for x in values]
            for values in (rule.inputs, rule.outputs, rule.captured, rule.saved)
        )
        return CustomRule(rule.name, inputs, outputs, captured, gradients, saved)
