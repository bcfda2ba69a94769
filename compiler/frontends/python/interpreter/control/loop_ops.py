"""Makes the `graph.for` or the `graph.while` around a body that has been traced."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, SSAValue

from opc.compiler.frontends.python.interpreter.control import paths
from opc.compiler.frontends.python.interpreter.control.appends import Growth, compacted
from opc.compiler.frontends.python.interpreter.control.forms import MASK, Key, Stack, array_at
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.scopes import Scope, Source
from opc.dialects import control
from opc.dialects.attributes import Array, ArrayType, array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, Expr, apply
from opc.dialects.function import YieldOp
from opc.dialects.views import SliceOp
from opc.runtime.types.dtypes import BOOL, I64

GOES_ON: Key = ("goes on", Array(BOOL))


_SMALL = 16


def works_on_scalars(body: Block) -> bool:
    """Or on arrays of a few elements."""
    values: list[SSAValue] = list(body.args)
    for op in body.walk():
        values += op.results if isinstance(op, SliceOp) else (*op.results, *op.operands)
    return all((size := array_of(x).size).is_constant and size.offset <= _SMALL for x in values)


@dataclass(eq=False)
class Carried:
    first: SSAValue
    argument: SSAValue
    following: SSAValue


class LoopBuilder:
    def __init__(
        self, body: Scope, limit: Expr | None, site: Hashable, location: LocationAttr | None
    ) -> None:
        assert body.parent and body.index
        self.body, self.outer, self.index = body, body.parent, body.index
        self.limit, self.site, self.location = limit, site, location
        self.carried: dict[Key, Carried] = {}

    def carry(self, key: Key, first: Value | None, argument: Value | None = None) -> Carried:
        """Unchanged, until the caller says what follows. An `argument` is the body's next one."""
        t, block = session().trace, self.body.block
        with t.inside(self.outer):
            first = first or paths.blank(key)
        position = len(self.carried)
        own = argument.ssa if argument else block.insert_arg(ArrayType(array_at(key)), position)
        self.carried[key] = found = Carried(first.ssa, own, own)
        return found

    def fill(self, growth: Growth) -> dict[Key, Key]:
        """For a list whose length has no bound.

        A copy of the loop counts the items, and the loop itself then writes them into arrays of
        that length. Gives the key by which each column is carried.
        """
        t, key = session().trace, growth.key
        columns, count = dict(growth.columns), growth.form.count
        with t.inside(self.outer):
            zero = t.builder.full(0, I64)
        with t.inside(self.body):
            if (mask := columns.pop(MASK, None)) is not None:
                columns, count = compacted(columns, mask, count)
            length = self.carry((*key, Array(I64)), zero)
            so_far = Value(t.builder, length.argument)
            length.following = (so_far + t.builder.size(count)).ssa
        with t.inside(self.outer):
            total = apply("max", t.bind(self._last_of(length)), ZERO)
        growth.form, keys = Stack(growth.form.item, total, False), dict[Key, Key]()
        with t.inside(self.body):
            start = t.bind(so_far, total)
            for inner, rows in columns.items():
                keys[inner] = *key, inner, Array(rows.dtype, (total, *rows.shape[1:]))
                whole = self.carry(keys[inner], None)
                starts = start, *(ZERO,) * (rows.rank - 1)
                new = Value(t.builder, whole.argument).updated(rows, starts, (1,) * rows.rank)
                whole.following = new.ssa
        return keys

    def _last_of(self, wanted: Carried) -> Value:
        """From a copy of the loop as it stands. The passes drop all that this does not need."""
        t, carried = session().trace, list(self.carried.values())
        block = control.new_body(map(array_at, self.carried))
        copies: dict[SSAValue, SSAValue] = dict(zip(self.body.block.args, block.args, strict=True))
        block.add_ops([op.clone(copies) for op in self.body.block.ops])
        block.add_op(YieldOp.make([copies.get(x.following, x.following) for x in carried]))
        op = control.make_loop(
            *(self.index, self.limit, [x.first for x in carried], block),
            is_conditional=GOES_ON in self.carried,
            at=self.location,
        )
        t.builder.insert(op)
        result = op.results[carried.index(wanted)]
        t.sources[result] = [wanted.argument]
        return Value(t.builder, result)

    def insert(self, rows: Sequence[Value]) -> tuple[dict[Key, Value], Iterator[Value], Expr]:
        """Gives the last carried values, the stacks of `rows`, and the length of those."""
        s, t, carried, limit = session(), session().trace, self.carried.values(), self.limit
        with t.inside(self.body):  # A stack has its shape even after no iterations.
            collected = [x.reshape(tuple(map(t.clamped, x.shape))).ssa for x in rows]
        following = [x.following for x in carried]
        self.body.block.add_op(YieldOp.make([*following, *collected]))
        t.enter(self.outer)
        is_conditional = GOES_ON in self.carried
        if rows and limit is not None:
            limit = t.clamped(limit)
        ends: list[Source] = [self.index, *following[:is_conditional]]
        counted = None
        if rows and is_conditional:
            counted = t.new_name("count", limit and limit + 1, following[:1])
            s.parameters.sites[counted] = self.site
        op = control.make_loop(
            *(self.index, limit, [x.first for x in carried], self.body.block),
            is_conditional=is_conditional,
            counted=counted,
            at=self.location,
        )
        t.builder.insert(op)
        for x in carried:
            t.sources[x.argument] = [*ends, x.first, x.following]
        for result, source in zip(op.results, [*self.body.block.args, *collected], strict=True):
            t.sources[result] = [*ends, source]
        results = t.builder.wrap(op.results)
        iterations = t.define_count(counted, limit) if counted else limit or ZERO
        last = dict(zip(self.carried, results, strict=False))
        return last, iter(results[len(carried) :]), iterations
