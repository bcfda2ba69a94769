"""NumPy's routines, as `graph.gufunc` calls them between kernels. A module holds one family.

A routine takes its operands, then its results, which it fills, and then any whole numbers that the
operation gives as options. Programs store its name, `family.function`, so that must stay.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from importlib.util import find_spec

from opc.runtime.errors import TraceError
from opc.runtime.system import forks

Routine = Callable[..., object]
Functions = Iterable[tuple[str, Routine]]
"""A program's own routines, by names that have no dot: the user's, from `opc.external`."""

NATIVE = frozenset({"generators.in_c"})
"""Those that run without Python, so that a loop which calls one may be a single kernel. The
function `compiled` in its module gives each as a `NativeRoutine` of `native/extension.h`."""


def name_of(routine: Routine) -> str:
    return f"{routine.__module__.removeprefix(f'{__name__}.')}.{routine.__name__}"


def title(name: str) -> str:
    return f"NumPy's routine {name}" if "." in name else f"opc.external({name})"


def find(name: str, own: Functions = ()) -> Routine:
    found = dict(own).get(name)
    parts = re.fullmatch(r"([a-z]\w*)\.([a-z]\w*)", name, re.ASCII)
    if parts and find_spec(module := f"{__name__}.{parts[1]}"):
        found = getattr(forks.import_module(module), parts[2], None)
        found = found if getattr(found, "__module__", None) == module else None
    if found is None:
        raise TraceError(
            f"there is no routine {name!r}; IR cannot hold a function from opc.external, so "
            "compile the Python function that calls it"
        )
    return found
