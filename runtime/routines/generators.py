"""A NumPy `Generator`'s draws, as pure functions from one state to the next.

The state is a vector of uint64. So a loop carries it, a gradient may draw again from it, and a call
that fails leaves it where it had come to. `native/bit_generators.h` steps it, and the distributions
are NumPy's own.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.errors import DTypeError

if TYPE_CHECKING:
    from numpy.random import BitGenerator, Generator

Words = NDArray[np.uint64]

_WORD = (1 << 64) - 1


@functools.cache
def kinds() -> dict[type[BitGenerator], int]:
    """Each with the length of its state. A program names one by its place here.

    NumPy imports `random` on first use, and most programs never draw.
    """
    r = np.random
    return {r.PCG64: 6, r.PCG64DXSM: 6, r.SFC64: 6, r.Philox: 13, r.MT19937: 315}


def new_state(kind: type[BitGenerator]) -> Words:
    return np.zeros(kinds()[kind], np.uint64)


def _read(source: BitGenerator, words: Words) -> Any:
    """Gives NumPy's own form of the state too."""
    state: Any = source.state
    own, half = state["state"], (state.get("has_uint32", 0), state.get("uinteger", 0))
    if type(source) is np.random.MT19937:
        words[2], words[3:] = own["pos"], own["key"].view(np.uint64)
    elif type(source) is np.random.Philox:
        rest = (*own["counter"].tolist(), *own["key"].tolist(), *state["buffer"].tolist())
        words[:] = *half, *rest, state["buffer_pos"]
    elif type(source) is np.random.SFC64:
        words[:2], words[2:] = half, own["state"]
    else:
        now, increment = own["state"], own["inc"]
        words[:] = *half, now & _WORD, now >> 64, increment & _WORD, increment >> 64
    return state


def _write(source: BitGenerator, words: Words, state: Any) -> None:
    own = state["state"]
    state["has_uint32"], state["uinteger"], low, high = words[:4].tolist()
    if type(source) is np.random.MT19937:
        own["pos"], own["key"] = low, words[3:].view(np.uint32)
    elif type(source) is np.random.Philox:
        own["counter"], state["buffer"], state["buffer_pos"] = words[2:6], words[8:12], words[12]
    else:
        own["state"] = words[2:] if type(source) is np.random.SFC64 else high << 64 | low
    source.state = state


class Loan:
    """While a program has their states, other threads wait to draw from these bit generators.

    A call whose guards fail has no later step, so dropping the loan ends it too.
    """

    _held: Sequence[Any] = ()

    def __init__(self, *pairs: Any) -> None:
        """Each bit generator is followed by the words that are to hold its state."""
        self._pairs = list(zip(pairs[::2], pairs[1::2], strict=True))
        self._held = held = list[Any]()
        try:
            for lock in sorted((source.lock for source in pairs[::2]), key=id):
                lock.acquire()
                held.append(lock)
            self._states = [_read(*pair) for pair in self._pairs]
        except BaseException:  # Its traceback would keep the loan.
            self.cancel()
            raise

    def give_back(self) -> None:
        for (source, words), state in zip(self._pairs, self._states, strict=True):
            _write(source, words, state)
        self.cancel()

    def cancel(self) -> None:
        held, self._held = self._held, ()
        for lock in held:
            lock.release()

    __del__ = cancel


class Form(IntEnum):
    """How `native/draws.c` calls a distribution."""

    REAL = 0
    SINGLE = 1
    COUNT = 2
    BINOMIAL = 3
    BOUNDED = 4
    PERMUTATION = 5
    UNIFORM = 6
    NORMAL = 7


class Method(NamedTuple):
    name: str
    dtypes: str = ""
    """If it has a C function: NumPy's letters for its parameters, and then for its result."""
    form: Form = Form.REAL
    symbol: str = ""
    """That function, if it is not `random_<name>`."""


def _real(arity: int, names: str) -> list[Method]:
    return [Method(name, "d" * (arity + 1)) for name in names.split()]


METHODS = (
    Method("random", "d", Form.UNIFORM, "random_standard_uniform"),
    Method("random", "f", Form.SINGLE, "random_standard_uniform_f"),
    Method("standard_normal", "d", Form.NORMAL),
    Method("standard_normal", "f", Form.SINGLE, "random_standard_normal_f"),
    Method("standard_exponential", "f", Form.SINGLE, "random_standard_exponential_f"),
    Method("integers", "qqq", Form.BOUNDED, "random_bounded_uint64_fill"),
    Method("integers", "QQQ", Form.BOUNDED, "random_bounded_uint64_fill"),
    Method("permutation", "q", Form.PERMUTATION, "random_interval"),
    Method("binomial", "qdq", Form.BINOMIAL),
    *(Method(name, "dq", Form.COUNT) for name in ("poisson", "geometric", "zipf", "logseries")),
    *_real(0, "standard_exponential standard_cauchy"),
    *_real(1, "standard_gamma standard_t chisquare pareto weibull power rayleigh"),
    *_real(2, "beta f noncentral_chisquare vonmises laplace gumbel logistic lognormal wald"),
    *_real(3, "noncentral_f triangular"),
    *map(Method, ("negative_binomial", "hypergeometric", "choice")),
    *map(Method, ("multinomial", "dirichlet", "multivariate_normal")),
)
"""A program names one by its place here, so a new one goes last."""

_TAKE_DTYPES = "random", "standard_normal", "standard_exponential", "standard_gamma", "integers"
_GIVE_VECTORS = "multinomial", "dirichlet", "multivariate_normal"


class _Scratch:
    """Passes for a bit generator, so that a `Generator`'s methods can step a state."""

    def __init__(self, kind: int) -> None:
        self.words, self.lock = new_state(list(kinds())[kind]), threading.RLock()
        self.capsule = _native.bit_generator(kind, self.words)


class _Spares(threading.local):
    def __init__(self) -> None:
        self.by_kind: dict[int, tuple[Words, Generator]] = {}


_spares = _Spares()


def in_python(state: Words, *rest: Any) -> None:
    """The other operands are a method's parameters. The results are the new state and the draws.

    Its options are the bit generator, the method, and whether NumPy is to be given a size.
    """
    *parameters, words, out, kind, number, is_sized = rest
    if (spare := _spares.by_kind.pop(kind, None)) is None:
        spare = (scratch := _Scratch(kind)).words, np.random.Generator(scratch)  # type: ignore[arg-type]
    name, (own, generator) = METHODS[number].name, spare
    own[...] = state
    options: dict[str, Any] = {"dtype": out.dtype} if name in _TAKE_DTYPES else {}
    if name == "permutation":
        parameters = [len(out)]
    elif is_sized:
        options["size"] = out.shape[:-1] if name in _GIVE_VECTORS else out.shape
    if name == "integers":
        options["endpoint"] = True
    elif name == "choice":
        options["replace"] = False
        if len(parameters) > 1:
            options["p"] = parameters.pop()
    out[...] = getattr(generator, name)(*parameters, **options)
    words[...], _spares.by_kind[kind] = own, spare


def in_c(state: Words, *rest: Any) -> None:
    """The same on vectors, for parameters that are known to be valid. `compiled` stands for it."""
    in_python(state, *rest)


@functools.cache
def address_of(method: Method) -> int | None:
    """Of its C function. NumPy exports those for CFFI and Numba, but a build might not."""
    library = ctypes.CDLL(vars(np.random)["_generator"].__file__)
    function = getattr(library, method.symbol or f"random_{method.name}", None)
    return ctypes.cast(function, ctypes.c_void_p).value if function and method.dtypes else None


def compiled(
    arrays: Sequence[tuple[np.dtype[Any], int]], arity: int, options: Sequence[int]
) -> bytes:
    """`in_c` as a `NativeRoutine`, for operands and results of these dtypes and ranks."""
    kind, number, _ = options if len(options) == 3 else (-1, -1, -1)
    if kind in range(len(kinds())) and number in range(len(METHODS)):
        method = METHODS[number]
        letters = f"Q{method.dtypes[:-1]}Q{method.dtypes[-1:]}"
        fits = list(arrays) == [(np.dtype(x), 1) for x in letters] and arity == len(letters) - 2
        if fits and (address := address_of(method)):
            return _native.distribution(kind, method.form, address)
    raise DTypeError(f"generators.in_c has no C function for these arrays and options {options}")
