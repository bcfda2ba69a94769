"""Native calls that the program has no part in.

A pure one is folded if its arguments are constants, and is otherwise a step of the script. Any
other is an effect. Either is deferred if it reads, or must follow, something that waits for the
program.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import arrays, effects, heap, locks, purity, reach
from opc.compiler.frontends.python.interpreter.callers import placed
from opc.compiler.frontends.python.interpreter.effects import FORMATTING, WORLD, Deferred
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    PLAIN,
    TRACED,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    is_own_iterator,
    is_users_instance,
    leaves,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.scopes import Seal, Source
from opc.runtime import limits
from opc.runtime.errors import TraceError


def pure(function: Any, *args: Any, what: str = "") -> Any:
    return run(function, args, {}, Purity.PURE, what)


def run(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kind: Purity, what: str = ""
) -> Any:
    """`what` names its result, in messages."""
    native = _Call(function, listed(args) if kind is Purity.PURE else args, kwargs, kind)
    if locks.is_operation(native.real, args, kwargs):
        return locks.operate(function, args, native.describe())
    if seal := session().trace.seal:
        native.require_own(seal)
    if session().trace.is_in_body and native.promote_written():
        return native.again()()
    return native.fold() if native.is_foldable() else native.perform(what or native.describe())


def listed(args: Sequence[Any]) -> list[Any]:
    """With each iterator of the trace's run to its end, since the script cannot have it."""
    found = list(args)
    for k, x in enumerate(args):
        if type(x) not in PLAIN and is_own_iterator(x):
            found[k] = list(itertools.islice(x, limits.ITEMS + 1))
            limits.check_items(len(found[k]))
    return found


_SHALLOW = purity.words(
    "__len__ __getitem__ __setitem__ __delitem__ append appendleft insert pop popleft clear copy "
    "reverse rotate"
)
"""The methods of a container that do not look into its items."""

_SEEDED = purity.words("default_rng RandomState Random Generator SeedSequence PCG64 Philox")
_FORMATS = purity.words("str repr format mod array2string array_str array_repr")
_STORING = purity.words("append appendleft insert __setitem__")
"""A container keeps the very objects that these are given, with any later change."""

_LOCAL = purity.words(
    "getenv cpu_count getpid getLogger isEnabledFor printoptions allocate_lock lock RLock"
)
"""No output can change what these give, and they do nothing."""


class _Call:
    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], kind: Purity
    ) -> None:
        self.function, self.args, self.kwargs, self.kind = function, args, kwargs, kind
        self.real, self.receiver = example(function), args[0] if args else None
        self.name = purity.name_of(self.real)
        self.is_unseeded = kind in (Purity.PURE, Purity.LIBRARY) and _draws(self.real, args, kwargs)
        self.kind = Purity.DRAW if self.is_unseeded and kind is Purity.PURE else kind
        self.manages = any(self.real is x for x in MANAGING)
        self.stores = self.name.startswith("put") and purity.package(self.real) == "queue"
        self.given = list(leaves(function, args, kwargs))
        written = map(resolved, purity.written_by(self.real, args, kwargs))
        self.written = [x for x in written if not has_type(example(x), (*ATOMS, tuple, frozenset))]

    def again(self) -> Callable[[], Any]:
        return functools.partial(call, self.function, *self.args, **self.kwargs)

    def describe(self) -> str:
        if type(self.function) is Proxy:
            return f"{self.function.source}()"
        if not isinstance(self.receiver, Proxy):
            return f"{self.name}()"
        source = self.receiver.source if len(self.receiver.source) < 40 else "..."
        is_method = "." in getattr(self.function, "__qualname__", "")
        return f"{source}.{self.name}()" if is_method else f"{self.name}({source})"

    def promote_written(self) -> bool:
        """In a body, only the program can update an array that other paths see too."""
        since = session().trace.scope.since
        given = (x for x in self.written if is_host_array(x))
        found = [x for x in given if x.memory and (not x.is_local or x.memory.owner.born < since)]
        for array in found:
            arrays.promote(array)
        return bool(found)

    def require_own(self, seal: Seal) -> None:
        """All that it changes must have been made under the seal."""
        changed = self.given if self.kind is Purity.DRAW else self.written
        for x in (x for x in changed if type(x) is Proxy and x.is_local):
            is_written = not x.memory or any(x is other for other in self.written)
            if is_written and (x.memory.owner if x.memory else x).born < seal.since:
                raise seal.refusal(f"calls {self.describe()}, which changes what is not its own")

    def _require_unshared(self) -> None:
        """Nothing can take back what native code does to one of the trace's objects."""
        changed = self.written if self.kind is Purity.PURE else [self.function, *self.given]
        for x in (x for x in changed if type(x) is Proxy and not x.memory):
            if x.born < session().trace.scope.since:
                raise TraceError(
                    f"{self.describe()} may change {x.source}, which the trace cannot do on only "
                    "some paths; move it out of the loop or the branch"
                )

    def is_foldable(self) -> bool:
        for x in self.given:
            if (
                has_type(x, (Late, *TRACED))
                or _has_code(x)
                or (type(x) is Proxy and not x.is_local)
            ):
                return False
        if self.is_unseeded or not all(map(_can_change_now, self.written)):
            return False
        if self.kind is Purity.DRAW and self.name in _SEEDED:
            seeds = (
                *self.args[:1],
                *map(self.kwargs.get, ("seed", "entropy", "key", "x", "bit_generator")),
            )
            return any(seed is not None for seed in seeds)
        owner = self.function if type(self.function) is Proxy else self.receiver
        is_own = type(owner) is Proxy and not is_host_array(owner)
        return self.kind is Purity.PURE or (is_own and self.kind in (Purity.LIBRARY, Purity.DRAW))

    def fold(self) -> Any:
        if session().trace.is_in_body:
            self._require_unshared()
        for x in self.written:
            if type(x) is Proxy and x.memory:
                x.memory.copies.clear()
                x.memory.writes += 1
        function, args, kwargs = real((self.function, list(self.args), dict(self.kwargs)))
        with context.active(None):
            value = function(*args, **kwargs)
        return heap.adopt_result(value, self.given, self.again())

    def perform(self, what: str) -> Any:
        s, kind = session(), self.kind
        owner = getattr(self.real, "__objclass__", None)
        is_shallow = owner in (list, tuple, dict, collections.deque) and self.name in _SHALLOW
        runs_code = kind in (Purity.LIBRARY, Purity.UNKNOWN) or any(map(_has_code, self.given))
        runs_code = runs_code and not is_shallow
        is_effect = kind is not Purity.PURE or runs_code or bool(self.written)
        if self._would_be_missed():
            s.allow_effect("calls", what)
        world = [WORLD] if self._is_outward() else []
        sets_format = self.name == "set_printoptions" or self.manages
        world += [FORMATTING] * sets_format
        reached, needs = self._make_way(world, is_shallow=is_shallow, runs_code=runs_code)
        if needs is None and locks.is_signal(self.real, self.receiver):
            needs = effects.settle()
        if is_effect and s.trace.is_in_body:  # Only `next` cannot wait, since it may end a loop.
            needs = None if self.function is next else needs or []
        exposed = reached if runs_code and kind is not Purity.OUTPUT else {}

        if needs is not None:
            s.heap.unsettled.update(exposed, (id(example(x)) for x in self.written))
            s.heap.unsettled.update([FORMATTING] * sets_format)
            touches = frozenset([*reached, *world, *[FORMATTING] * (self.name in _FORMATS)])
            entry = Deferred(
                *placed(self.function, self.args), self.kwargs, touches, is_effect=is_effect
            )
            entry.can_repeat = kind is Purity.OUTPUT or (kind is Purity.PURE and not runs_code)
            if self.stores and s.trace.is_in_body:
                s.lists.keep(self.args[0], self.args[1:])
            stores = self.stores or (is_shallow and self.name in _STORING) or self._fills_late()
            only_reads = kind is Purity.OUTPUT or (self.name in _FORMATS and kind is Purity.PURE)
            return effects.defer(entry, what, needs, reached, stores=stores, only_reads=only_reads)
        register = self._effect(exposed, runs_code) if is_effect else self._step()
        is_old = id(register.example) in reached
        is_new = kind is Purity.DRAW or (kind is Purity.PURE and not self.written) or s.is_snapshot
        is_found = kind in (Purity.DRAW, Purity.UNKNOWN) or is_old
        return self._result(register, what, self.again(), is_new and not is_old, is_found)

    def _fills_late(self) -> bool:
        """Whether it puts its arguments in a value that waits, such as the list of `x.tolist()`."""
        if type(self.function) is Late:
            return self.function.source.rpartition(".")[2] in _STORING
        return type(self.receiver) is Late and self.name == "setattr"

    def _would_be_missed(self) -> bool:
        """Whether a Program, which runs none of this again, would differ from the function."""
        if any(type(x) is Proxy and not x.is_fresh for x in self.written):
            return True
        if self.name == "printoptions":
            return False
        if (self.function is next or self.manages) and type(self.receiver) is Proxy:
            return not self.receiver.is_fresh
        is_harmless = purity.is_harmless(self.real, type(example(self.receiver)))
        return self.kind not in (Purity.PURE, Purity.LIBRARY) and not is_harmless

    def _is_outward(self) -> bool:
        """Whether it may touch more than what it is given."""
        receiver = example(self.receiver)
        if self.function is next and not isinstance(receiver, types.GeneratorType):
            return purity.package(receiver) not in ("builtins", "itertools", "numpy", "collections")
        is_local = (
            self.name in _LOCAL or receiver is os.environ or purity.package(receiver) == "thread"
        )
        return self.kind in (Purity.OUTPUT, Purity.UNKNOWN) and not is_local

    def _make_way(
        self, world: list[int], *, is_shallow: bool, runs_code: bool
    ) -> tuple[reach.Reached, Sequence[Source] | None]:
        """Does what must come before it. Gives what it reaches, and anything that it waits for."""
        s, deferred = session(), session().heap.deferred
        while True:
            count, needs = len(deferred), None
            if is_shallow:
                reached = reach.items(self.given)
            else:
                reached = reach.everything(self.given, through_code=runs_code)
            seen = [id(example(self.receiver))] if is_shallow else [*reached, *world]
            formats = self.name in _FORMATS and any(map(is_host_array, self.given))
            if drawn := s.generators.wait_for(seen):
                return reached, [*drawn, *effects.needs_of(self.given)]
            if effects.waits(self.given) or s.heap.unsettled & {*seen, *[FORMATTING] * formats}:
                return reached, effects.needs_of(self.given)
            # On a later call, an object from outside may hold any other.
            holders = [] if is_shallow or self.kind is not Purity.PURE else self._holders()
            needs = effects.flush(seen, everything=runs_code or bool(holders))
            if needs is not None or is_shallow:
                return reached, needs
            if len(deferred) == count:  # Or else what was written may have brought more in reach.
                _guard_out_of_reach(holders if self.name in _FORMATS | {"dumps"} else ())
                updated = [x for x in s.parameters.holding(reached.values()) if x.is_updated]
                return reached, [x.value.value.ssa for x in updated] or None

    def _holders(self) -> list[Proxy]:
        outside = (x for x in self.given if type(x) is Proxy and not x.is_local)
        kinds = *purity.CONTAINERS, tuple, types.MappingProxyType
        return [x for x in outside if has_type(x.example, kinds)]

    def _step(self) -> Register:
        function, *args = (operand_of(x, escapes=False) for x in (self.function, *self.args))
        keywords = {name: operand_of(x, escapes=False) for name, x in self.kwargs.items()}
        return session().recorder.call(effects.in_errstate(function), *args, keywords=keywords)

    def _effect(self, exposed: reach.Reached, runs_code: bool) -> Register:
        s = session()
        s.attempts.sets_errstate |= self.function is np.seterr
        stores = self.kind is Purity.PURE and not any(map(is_host_array, self.written))
        return effects.immediate(
            *placed(self.function, self.args),
            self.kwargs,
            key=s.recorder.new_key(self.real),
            written=self.written,
            exposed=[*exposed.values(), *(s.yielded if self.function is next else ())],
            keeps_arguments=stores or self.stores or (runs_code and self.kind is not Purity.OUTPUT),
            is_draw=self.kind is Purity.DRAW,
        )

    def _result(
        self,
        register: Register,
        what: str,
        again: Callable[[], Any],
        is_fresh: bool,
        is_found: bool,
    ) -> Any:
        """An array that `is_found` is data, like one that is read. Any other stays on the host."""
        s, value = session(), register.example
        is_known, is_read = (
            id(value) in s.heap.proxies,
            is_found and type(value) not in (str, bytes),
        )
        found = heap.observe(register, what, is_read=is_read, is_fresh=is_fresh)
        if (
            is_fresh
            and has_type(value, tuple | list)
            and any(has_type(x, np.ndarray) for x in value)
        ):
            s.recorder.guard_value(s.recorder.derive(len, register), f"the length of {what}")
            positions = itertools.count()

            def item(_: Any) -> Any:
                step = s.recorder.derive(type(value).__getitem__, register, k := next(positions))
                return self._result(step, f"{what}[{k}]", heap.item_of(again, k), True, is_found)

            return rebuilt(value, item)
        if is_found and not is_fresh:
            s.yielded += value if type(value) is tuple else [value]
        return found if is_known or is_found else heap.as_view(found, self.given, again)


def _draws(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a library's function takes a seed, and is given no constant for one."""
    if not (positions := purity.seeds_of(function)) or kwargs.get("scramble") is False:
        return False
    seeds = (args[k] if k < len(args) else kwargs.get(name) for name, k in positions.items())
    aliases = map(kwargs.get, purity.SEEDS)  # SciPy takes each for the others.
    return not any(x.is_local if type(x) is Proxy else x is not None for x in (*seeds, *aliases))


def _guard_out_of_reach(holders: Sequence[Proxy]) -> None:
    """That none of them holds an object whose write waits for the program."""
    s = session()
    owners = (x.args[0] for x in s.heap.deferred if x.key is not None and x.args)
    written = [x.operand for x in owners if type(x) is Proxy and not x.is_local]
    if holders and written:
        operands = len(holders), *(x.operand for x in holders), *dict.fromkeys(written)
        outcome = s.recorder.call(reach.is_any_reached, *operands)
        s.recorder.guard_value(outcome, f"what {holders[0].source} holds")


MANAGING = tuple(
    vars(contextlib._GeneratorContextManager)[name] for name in ("__enter__", "__exit__")
)
"""The methods of what `contextlib.contextmanager` makes."""


def _can_change_now(value: Any) -> bool:
    """Whether only the trace has it, and native code can be given the thing itself."""
    if type(value) is not Proxy:
        return real(value) is value
    return value.is_fresh and not (value.memory and value.memory.has_script_views)


def _has_code(value: Any) -> bool:
    """Whether native code that is given it may call a user's Python."""
    is_function = has_type(example(value), types.FunctionType | types.GeneratorType)
    return (type(value) is Proxy and is_function) or is_users_instance(value)


def real(value: Any) -> Any:
    """A constant, with the objects in place of their local proxies."""
    value = resolved(value)
    if type(value) is Proxy:
        return value.example
    if type(value) in PLAIN or not any(type(x) is Proxy for x in leaves(value)):
        return value
    return rebuilt(value, real)
