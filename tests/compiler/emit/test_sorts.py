"""`kernel.sort`, at lengths and on inputs that take each of its paths."""

import numpy as np
import pytest

import opc
from opc.runtime import targets
from support import RUNNABLE, assert_same, interesting
from support.arrays import Fenced

LENGTHS = (1, 2, 7, 16, 17, 33, 64, 65, 129, 256, 257, 700, 1024, 2049, 33_001)

PROGRAM = """graph.func @f(
  %x: T[n] strided, %ranks: i64[m], %first: int as first, %count: int as count
) version 5 {
  graph.guard that [count >= 0]
  %0 = graph.sort %x axis 0 : T[n]
  %1 = graph.argsort %x axis 0 : i64[n]
  %2 = graph.sort %x axis 0 start first : T[count]
  %3 = graph.argsort %x axis 0 start first : i64[count]
  %4 = graph.partition %x, %ranks axis 0 : T[n]
  %5 = graph.argpartition %x, %ranks axis 0 : i64[n]
  graph.return %0, %1, %2, %3, %4, %5
}"""


def rows(rng, dtype, n):
    bits = np.frombuffer(rng.bytes(n * dtype.itemsize), dtype)
    yield bits
    yield rng.choice(interesting(dtype), n)
    yield np.full(n, interesting(dtype)[-1])
    ramp = np.arange(n)
    yield np.minimum(ramp, ramp[::-1]).astype(dtype)
    # A sample of every 33rd element is far from fair.
    yield np.where(ramp % 33, ramp, 10**6).astype(dtype)
    # These differ only in the bits that make room for an index, but for one that widens the range.
    close = (np.ones(1, dtype).view(f"u{dtype.itemsize}") + rng.integers(0, n, n, "u4")).view(dtype)
    yield np.where(ramp == n // 2, bits, close)
    # Labels, which are counted; and labels at both ends of the dtype, which are not close.
    for labels in (rng.integers(0, 256, n), rng.integers(-3, 3, n), rng.integers(-9, 0, n)):
        yield labels.astype(dtype)
    # In order or in reverse, with ties and without; then with strays, and with too many of them.
    for ordered in (np.sort(bits), np.sort(rng.choice(interesting(dtype), n)), ramp.astype(dtype)):
        yield from (ordered, ordered[::-1].copy())
    for strays in (1, n // 200, n // 100):
        yield np.where(rng.permutation(n) < strays, bits, np.sort(bits))


def assert_partitioned(found, x, ranks):
    """`found` has the ranks of the elements, in the order that it gives them."""
    assert_same(np.sort(found), np.sort(x))
    for k in ranks:
        assert found[:k].max(initial=0) <= found[k] == np.sort(x)[k] <= found[k:].min()


def cases():
    widest = targets.host().name
    for name in dict.fromkeys([widest, "cpu:x86-64-v3", "cpu:generic"]):
        for dtype in ("f32", "f64", "i64", "u64", "u32")[: 5 if name == widest else 2]:
            marks = [pytest.mark.full] * ((name, dtype) != (widest, "f64"))
            yield from [pytest.param(name, dtype, marks=marks)] * (name in RUNNABLE)


@pytest.mark.parametrize(("target", "dtype"), list(cases()))
def test_a_row_is_sorted_selected_and_partitioned(target, dtype):
    program = opc.compile(PROGRAM.replace("T[", f"{dtype}["), target=target)
    rng, kind = np.random.default_rng(0), np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    for n in LENGTHS:
        for number, row in enumerate(rows(rng, kind, n)):
            x = Fenced(np.repeat(row, 2)[::2] if number == 1 else row, at_end=n % 2).array
            x = x[::-1] if number == 3 else x
            count = int(rng.integers(min(n, 20) + 1))
            first = int(rng.choice([0, n - count, rng.integers(n - count + 1)]))
            ranks = rng.integers(0, n, rng.choice([1, 3]))
            values, order, some, where, parted, places = program(x, ranks, first, count)
            with np.errstate(invalid="ignore"):
                expected = np.argsort(x, stable=True)
                ordered, window = x[expected], slice(first, first + count)
                assert_same([order, where], [expected, expected[window]])
                assert np.array_equal(values, ordered, equal_nan=True)
                assert np.array_equal(some, ordered[window], equal_nan=True)
                assert_partitioned(*(ordered.searchsorted(y) for y in (parted, ordered)), ranks)
            assert_partitioned(np.argsort(expected)[places], np.arange(n), ranks)
            assert_same(*(np.sort(y.view(f"u{kind.itemsize}")) for y in (values, x)))
