"""Lists the indices at which a mask is true, in the way that suits the device.

All threads pack the mask into words. A CPU then takes the set bits one by one, which costs a few
cycles for each true element and one wrong branch for each word, at any density. It takes a full
word at once. A GPU gives each bit its place by a scan of the words' counts.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from opc.dialects.base import statements
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import ONE, ZERO, Expr, apply, ceil_div
from opc.dialects.function import FuncOp
from opc.dialects.loops import bound, repeat
from opc.dialects.masks import NonzeroOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.signature import claim_name
from opc.passes.base import FunctionPass, erase_unused
from opc.runtime.types.dtypes import I64, U64

_BITS = 64


@dataclass(frozen=True)
class ExpandNonzero(FunctionPass):
    """Replaces `graph.nonzero` with a loop over bits, or with a scan."""

    name = "expand-nonzero"

    scans: bool = False

    def run(self, func: FuncOp) -> None:
        if not any(isinstance(op, NonzeroOp) for op in statements(func.block)):
            return
        erase_unused(func)
        taken = {*func.names(), *func.inner_names()}
        for op in statements(func.block):
            if isinstance(op, NonzeroOp):
                found = _by_scan(op) if self.scans else _by_bits(op, taken)
                Rewriter.replace_op(op, (), [found.ssa])


def _by_scan(op: NonzeroOp) -> Value:
    """A false element adds 0, since only a sum of integers scatters in parallel."""
    words, (room,) = _words_of(op), op.array.shape
    builder, words = words.builder, words.reshape((*words.shape, ONE))
    counts = words.apply("bitwise_count").cast(I64)
    bits, own = builder.iota(Expr.of(_BITS)), _bit_weights(builder)
    before = (words & (own - 1)).apply("bitwise_count").cast(I64)
    places = (counts.scan("sum", 0) - counts + before).apply("minimum", builder.size(room))
    indices = (words & own).apply("not_equal", 0).where(words.coordinates(0) * _BITS + bits, 0)
    table = builder.full(0, I64, (room + 1, ONE)).scatter("sum", indices, {0: places})
    return table.narrow(0, ZERO, room).reshape((room,))


def _words_of(op: NonzeroOp) -> Value:
    count = _count_of(op)
    words = _packed(Value(Builder.replacing(count or op), op.mask))
    if count:  # So the mask is computed only once.
        total = words.apply("bitwise_count").cast(I64).reduce("sum", [0])
        Rewriter.replace_op(count, (), [total.ssa])
    return Value(Builder.replacing(op), words.ssa)


def _by_bits(op: NonzeroOp, taken: set[str]) -> Value:
    words, (room,) = _words_of(op), op.array.shape
    builder = words.builder

    def take_word(row: Expr, indices: Value, found: Value) -> list[Value]:
        word = words.narrow(0, row, ONE).reshape(())
        start = bound(found, claim_name("found", taken), room)
        most = apply("min", room - start, Expr.of(_BITS))
        count = word.apply("bitwise_count").cast(I64)
        full = bound(count.apply("bitwise_and", _BITS), claim_name("full", taken), most)
        ones = bound(count.apply("bitwise_and", _BITS - 1), claim_name("ones", taken), most)

        def take_bit(bit: Expr, indices: Value, rest: Value) -> list[Value]:
            less = rest - 1
            up_to_lowest = rest.apply("bitwise_xor", less).apply("bitwise_count").cast(I64)
            index = (up_to_lowest + builder.size(row * _BITS - 1)).reshape((ONE,))
            return [indices.updated(index, [start + bit], [1]), rest & less]

        indices = indices.updated(builder.iota(full) + builder.size(row * _BITS), [start], [1])
        indices, _ = repeat(claim_name("bit", taken), ones, take_bit, indices, word)
        return [indices, builder.size(start + full + ones)]

    first = builder.blank(op.array), builder.full(0, I64)
    return repeat(claim_name("word", taken), words.shape[0], take_word, *first)[0]


def _count_of(op: NonzeroOp) -> Operation | None:
    """The sum of its mask, if that is taken before it in the same body."""
    casts = (use.operation for use in op.mask.uses if isinstance(use.operation, CastOp))
    for user in (use.operation for cast in casts for use in cast.result.uses):
        if isinstance(user, ReduceOp) and user.parent is op.parent and user.is_before_in_block(op):
            if (user.kind.data, user.run, user.array.dtype) == ("sum", None, I64):
                return user
    return None


def _packed(mask: Value) -> Value:
    """Bit `k` of word `w` is the element `64*w + k`."""
    (length,), builder, bits = mask.shape, mask.builder, Expr.of(_BITS)
    words = ceil_div(length, _BITS)
    rows = mask.pad(0, ZERO, words * bits - length, False, words * bits).reshape((words, bits))
    return rows.where(_bit_weights(builder), 0).reduce("sum", [1]).reshape((words,))


def _bit_weights(builder: Builder) -> Value:
    return builder.full(1, U64).apply("bitwise_left_shift", builder.iota(Expr.of(_BITS)).cast(U64))
