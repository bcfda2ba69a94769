"""NumPy's generators, where the program must make the draws.

A draw is usually an effect of the script. In a body, or with traced parameters, it cannot be. So
the program **takes** the generator: its state becomes an input that each draw updates, and the
script stores it back afterwards. If that leads to a refusal, the trace starts again without.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, draws, operands
from opc.compiler.frontends.python.interpreter import effects, heap, lifting, natives, purity
from opc.compiler.frontends.python.interpreter.control import unrolling
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    Late,
    Proxy,
    example,
    has_type,
    leaves,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scopes import Source
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, product
from opc.dialects.gufunc import call_routine
from opc.runtime.calls.script import Certainty, Check
from opc.runtime.errors import TraceError
from opc.runtime.routines import generators as routines

_WORTH_TAKING = 4096
"""Normal draws, which the program makes several times as fast. Taking costs microseconds."""


@dataclass(eq=False)
class _Taken:
    """The `Stream` of a generator whose state the program has."""

    source: Any
    """The operand of the bit generator; or None in a pullback, which stores nothing."""
    words: Register
    state: Place
    kind: int
    site: Hashable
    is_optional: bool
    """It was taken only for speed."""
    is_closed: bool = False
    """A deferred call will see the state that the program leaves."""

    def draw(
        self, method: str, parameters: Sequence[Value], result: Array, *, is_sized: bool = True
    ) -> Value:
        given = [x.dtype.numpy for x in parameters] + [result.dtype.numpy]
        named = [(k, x) for k, x in enumerate(routines.METHODS) if x.name == method]
        in_c = [
            k for k, x in named if list(map(np.dtype, x.dtypes)) == given and routines.address_of(x)
        ]
        state, wanted = self.state.read(), result
        if in_c:
            wanted = Array(result.dtype, (product(result.shape),))
            parameters = [
                x.broadcast(result.shape).reshape(wanted.shape) if x.rank else x.reshape((ONE,))
                for x in parameters
            ]
        else:  # NumPy checks the parameters, and so may raise.
            session().may_fail(ValueError, state.ssa)
        state, found = call_routine(
            routines.in_c if in_c else routines.in_python,
            [state, *parameters],
            [array_of(state.ssa), wanted],
            [self.kind, in_c[0] if in_c else named[0][0], is_sized or bool(in_c)],
        )
        self.state.write(state, method)
        session().failures.end()  # To repeat the instruction would draw again.
        return found.reshape(result.shape)


@dataclass
class _OnHost:
    """A `Stream` for a GPU, which is sent the standard draws, and shifts and scales them."""

    generator: Proxy

    def draw(
        self, method: str, parameters: Sequence[Value], result: Array, *, is_sized: bool = True
    ) -> Value:
        size = tuple(computed.size(session().trace, length) for length in result.shape)
        found = natives.run(
            getattr(np.random.Generator, method), [self.generator, size], {}, Purity.DRAW
        )
        return operands.array(lifting.lift(found))


def _bit_generator(x: Any) -> Any:
    return x if isinstance(x, np.random.BitGenerator) else x._bit_generator


def _sharing(*objects: Any) -> tuple[int, ...]:
    """For each, the first that has the same bit generator."""
    ids = [id(_bit_generator(x)) for x in objects]
    return tuple(map(ids.index, ids))


def _is_random(proxy: Proxy) -> bool:
    r = np.random
    return has_type(proxy.example, r.Generator | r.BitGenerator | r.RandomState)


class Generators:
    def __init__(self) -> None:
        self._taken: dict[int, _Taken] = {}
        """By the id of the bit generator."""
        self._guarded = 1

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The value of a generator's method, or NotImplemented if the script is to call it."""
        s, name, generator = session(), purity.name_of(function), args[0] if args else None
        if name not in draws.METHODS or type(generator) is not Proxy:
            return NotImplemented
        kind = np.random.Generator
        if type(generator.example) is not kind or function is not vars(kind)[name]:
            return NotImplemented
        given = list(leaves(args[1:], kwargs))
        is_traced = any(has_type(x, operands.TracedArray) for x in given)
        if s.is_hosted() or s.trace.seal or any(type(x) is Late for x in given):
            return NotImplemented
        stream: draws.Stream | None
        if s.attempts.is_for_gpu or s.device:
            is_scaled = name in ("normal", "uniform", "exponential")
            stream = _OnHost(generator) if is_traced and is_scaled else None
        else:
            stream = self._stream(generator, is_traced, _count(name, args[1:], kwargs))
        if stream is None:
            return NotImplemented
        s.note("calls", f"{generator.source}.{name}()")

        def trace(_: np.random.Generator, /, *values: Any, **keywords: Any) -> Any:
            try:
                return draws.METHODS[name](stream, *values, **keywords)
            except (TraceError, TypeError):
                if not is_traced:
                    s.choose(s.choices.hosted, {s.site})
                raise

        # To judge an error, NumPy is called with these arguments. It must not have the user's.
        spare = np.random.default_rng(0)
        return lifting.traced(function, [spare, *args[1:]], kwargs, through=trace)

    def _stream(self, generator: Proxy, is_traced: bool, count: int) -> _Taken | None:
        s, source = session(), generator.example.bit_generator
        if (taken := self._taken.get(id(source))) is not None:
            if taken.is_closed:
                self.release([source])
            return taken
        if type(source) not in routines.kinds() or (s.is_snapshot and not s.is_repeating):
            return None
        is_needed = is_traced or s.trace.is_in_body or unrolling.is_in_compiled_loop()
        key = s.recorder.new_key(routines.new_state)
        if not (is_needed or generator.is_local):
            unrolling.roll(whiles_only=True)  # After an effect, it would be too late for that.
        is_wanted = is_needed or (count >= _WORTH_TAKING and not generator.is_local)
        # A pullback does as its forward pass did, whose sizes may have been of another kind.
        if not (key in s.recorder.record if s.is_repeating else is_wanted):
            return None
        if generator.is_local and not _hand_to_script(generator):
            return None
        source = generator.example.bit_generator
        touched = {id(generator.example), id(source)}
        if s.heap.unsettled & touched or effects.flush(touched) is not None:
            return None
        return self._taken.setdefault(
            id(source), _take(generator, key, is_optional=not (is_needed or s.is_repeating))
        )

    def wait_for(self, reached: Iterable[int]) -> list[Source]:
        """What a native call that reaches these objects must wait for."""
        found = [self._taken[key] for key in self._taken.keys() & reached]
        for taken in found:
            taken.is_closed = True
        return [taken.state.latest.ssa for taken in found]

    def release(self, objects: Iterable[Any]) -> None:
        """Starts again, with any of these bit generators left to the script."""
        self._leave(self._taken[id(x)] for x in objects if id(x) in self._taken)

    def release_optional(self) -> None:
        self._leave(x for x in self._taken.values() if x.is_optional)

    def _leave(self, taken: Iterable[_Taken]) -> None:
        session().choose(session().choices.hosted, {x.site for x in taken})

    def guard(self) -> None:
        """On a later call, no other generator may share a state that the program takes."""
        s = session()
        proxies = s.heap.proxies.values() if self._taken else ()
        found = [x.operand for x in proxies if _is_random(x) and not x.is_local]
        if len(found) > self._guarded:
            self._guarded = len(found)
            outcome = s.recorder.derive(_sharing, *found)
            s.recorder.guard_value(outcome, "which of its generators share a state")

    def lend(self) -> None:
        """The states are read last before the program, and stored first after it."""
        s = session()
        if s.device is not None:  # An array that was read has moved the call there.
            self._leave(self._taken.values())
        if pairs := [y for x in self._taken.values() if x.source for y in (x.source, x.words)]:
            loan = s.recorder.derive(routines.Loan, *pairs)
            loan.example.cancel()
            with s.late():
                step = s.recorder.call(routines.Loan.give_back, loan, is_effect=True)
            step.certainty = Certainty.OF_PROGRAM | Certainty.OF_STEP
            s.recorder.after.insert(0, s.recorder.after.pop())


def _count(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """How many normal draws in float64 a call asks for by its size."""
    position = {"standard_normal": 0, "normal": 2}.get(name)
    if position is None or len(args) > position + 1 or kwargs.keys() & {"dtype", "out"}:
        return 0
    size = args[position] if len(args) > position else kwargs.get("size")
    count = 1
    for length in map(example, size if type(size) is tuple else [size]):
        expr = computed.expr_of(length)
        count *= 0 if expr is None else session().trace.likely(expr)
    return count


def _hand_to_script(generator: Proxy) -> bool:
    """For one that the function has made from a constant seed. Gives whether that could be done."""
    s, source = session(), generator.example.bit_generator
    others = [
        x
        for x in s.heap.proxies.values()
        if x is not generator and _is_random(x) and _bit_generator(x.example) is source
    ]
    loops = [scope for scope in s.trace.scope.chain() if scope.index]  # Each pass makes it anew.
    is_shared = any(x.example is not source or not x.is_local for x in others)
    if is_shared or any(generator.born > scope.since for scope in loops):
        return False
    with s.trace.inside(s.trace.top):
        operand = operand_of(generator)
    for proxy in others:
        s.kept.append(source)
        proxy.operand = s.recorder.derive(_bit_generator, operand)
        proxy.example = proxy.operand.example
        heap.remember(proxy)
    return True


def _take(generator: Proxy, key: Hashable, *, is_optional: bool) -> _Taken:
    s, recorder, name = session(), session().recorder, f"the state of {generator.source}"
    source = recorder.derive(_bit_generator, generator.operand)
    recorder.guard(
        source, Check.TYPE, kind := type(source.example), f"the kind of {generator.source}"
    )
    words = recorder.call(routines.new_state, kind, key=key)
    with s.trace.inside(s.trace.top):
        if words.is_frozen:
            state = Place(operands.array(words.example.copy()))
        else:
            state = s.parameters.add(words, name, key).value.place
    state.born = 0
    s.parameters.sites[state.latest.ssa] = s.site
    place = list(routines.kinds()).index(kind)
    return _Taken(None if s.is_repeating else source, words, state, place, s.site, is_optional)
