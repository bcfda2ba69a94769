"""An array's `.flat`: its elements in C order, to read, to write or to loop over."""

from __future__ import annotations

import functools
import operator
from typing import Any, NoReturn

from opc.compiler.frontends.python.interpreter import arrays, containers, lifting
from opc.compiler.frontends.python.interpreter.values import (
    COMPARISONS,
    Facet,
    call,
    is_host_array,
    resolved,
    session,
)
from opc.compiler.frontends.python.library.building import editing
from opc.compiler.frontends.python.recording import record
from opc.runtime.errors import TraceError


class FlatIterator(Facet):
    _NAME = "flat"

    @property
    def base(self) -> Any:
        return resolved(self._array)

    def copy(self) -> Any:
        return call(call(getattr, self.base, "flatten"))

    def _as_operand(self) -> Any:
        return call(call(getattr, self.base, "ravel"))

    def __getitem__(self, key: Any) -> Any:
        return call(operator.getitem, self.copy(), key)

    def __setitem__(self, key: Any, values: Any) -> None:
        array = arrays.promote(self.base) if is_host_array(self.base) else self.base
        args = array, *containers.deeply_opened((key, values))
        through = functools.partial(record, editing.assign_flat)
        lifting.traced(_assign, args, {}, are_operands=True, through=through)

    def __iter__(self) -> Any:
        return call(iter, self)

    def _start_loop(self) -> None:
        """NumPy's would go on from where the last loop has left it."""
        if vars(self).setdefault("_looped_at", site := session().site) != site:
            self._refuse()

    def _refuse(self, *_: Any) -> NoReturn:
        session().trace.wanted = [lifting.lift(self.base).value.ssa]
        raise TraceError("an array's .flat traces with an index, as an operand, or in one loop")

    __setattr__ = __repr__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name not in ("coords", "index"):
            raise AttributeError(f"'numpy.flatiter' object has no attribute {name!r}")
        self._refuse()


def _assign(array: Any, key: Any, values: Any) -> None:
    array.flat[key] = values


def _comparison(name: str) -> Any:
    return lambda self, other: call(getattr(operator, name), self._as_operand(), other)


for _name in COMPARISONS:
    setattr(FlatIterator, f"__{_name}__", _comparison(_name))
