"""Random bits as a pure function of a key and a counter, so that draws fuse like any formula."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition

from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.elementwise import TemplateOp, broadcast_shape
from opc.runtime.types.dtypes import U64

_WORD = 0xFFFFFFFF


@irdl_op_definition
class PhiloxOp(TemplateOp):
    """The first 64 bits of Philox4x32-10, for a key and the two halves of a counter."""

    name = "graph.philox"

    @property
    def template(self) -> str:
        return "philox"

    @property
    def arity(self) -> int:
        return 3

    @property
    def cost(self) -> int:
        return 60

    def check(self) -> None:
        super().check()
        self.expect(self.array.dtype is U64, "it is defined for u64")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        key, low, high = operands
        a, b, c, d, second_key = low, low >> 32, high, high >> 32, key >> 32
        for _ in range(10):
            first, second = (a & _WORD) * 0xD2511F53, (c & _WORD) * 0xCD9E8D57
            a, b, c, d = (second >> 32) ^ b ^ key, second, (first >> 32) ^ d ^ second_key, first
            key, second_key = key + 0x9E3779B9, second_key + 0xBB67AE85
        return np.asarray((a & _WORD) | b << 32)


def philox(key: Value, low: Value, high: Value) -> Value:
    operands = [key, low, high]
    array = Array(U64, broadcast_shape([x.shape for x in operands]))
    return key.builder.make(PhiloxOp, operands, array)


OPERATIONS = (PhiloxOp,)
