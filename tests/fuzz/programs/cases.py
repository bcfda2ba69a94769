"""A drawn function, and all that it can see: its arguments, its object and its globals."""

import ast
import inspect
import linecache
import math
import random
from typing import NamedTuple

import numpy as np

from fuzz.programs import cast, inexact, library
from support.arrays import Fenced, relaid

_LAYOUTS = ["c"] * 6 + ["fortran"] * 2 + ["strided"]


class Case(NamedTuple):
    source: str
    real: str = "float64"
    integer: str = "int64"
    sizes: tuple[tuple[int, int, int], ...] = ((5, 4, 3),)
    seed: int = 0
    transform: str | None = None
    """`gradient` or `vmap`, under which it is checked too."""

    @property
    def filename(self):
        return f"<drawn {self.seed}>"

    def function(self, *, with_bounds=False, **names):
        """A new one each time, with globals of its own."""
        tree, lines = ast.parse(self.source), self.source.splitlines(keepends=True)
        linecache.cache[self.filename] = 0, None, lines, self.filename
        dtypes = {"real": getattr(np, self.real), "integer": getattr(np, self.integer)}
        names = vars(library) | dtypes | {"math": math, "__name__": "drawn"} | names
        tree = tree if with_bounds else inexact.WithoutBounds().visit(tree)
        exec(compile(tree, self.filename, "exec"), names)
        return names["function"]

    def arguments(self, size, call):
        """By name, equal new ones each time. The calls at one size differ only in their values."""
        numbers, rng = np.random.default_rng([self.seed, *size, call]), random.Random(self.seed)
        lengths, found = dict(zip("nmd", size, strict=True)), {}
        layouts = {name: random.Random(rng.random()) for name in cast.PARAMETERS}
        parameters = self.source.rpartition("def function(")[2].partition(")")[0].split(", ")
        for x in (*cast.ARGUMENTS, *cast.WHOLE):
            if x.name in parameters:
                found[x.name] = self._array(numbers, x, [lengths[axis] for axis in x.extents])
        found["at"] = numbers.integers(0, size[0], size[0])
        found = {k: relaid(layouts[k], x, layouts[k].choice(_LAYOUTS)) for k, x in found.items()}
        if "x" in found and rng.random() < 0.05:
            found["y"] = found["x"]
        # New numbers may compile again, so most calls keep them. Only new ones take rare exits.
        found["k"], h = rng.choice([0, 1, 2, 3, 5, 6]), rng.uniform(-1, 0.5)
        if call == 2 and (self.seed % 4 == 3 or "h > 0.5" in self.source):
            found["k"], h = int(numbers.integers(7)), numbers.uniform(0, 1)
        found["h"] = float(h) if self.real == "float64" else np.float32(h)
        return {name: found[name] for name in parameters if name in found}

    def _array(self, numbers, variable, shape):
        if variable.kind == cast.INTEGER:
            limits = np.iinfo(self.integer)
            low, high = (limits.min, limits.max) if self.seed % 3 else (max(limits.min, -9), 9)
            return numbers.integers(low, high, shape, self.integer, endpoint=True)
        x = numbers.standard_normal(shape, self.real)
        if self.seed % 5 < 2 and not self.transform:  # With ties, `<` and `<=` differ.
            x = np.rint(x * 4) / 4
        return (
            x > 0
            if variable.kind == cast.BOOL
            else library.whole(x * 2)
            if variable.is_fixed
            else x
        )


class World:
    """One copy of a case's function, with its state."""

    def __init__(self, case, *, is_plain):
        self.case, self.is_plain = case, is_plain
        self.function = case.function(with_bounds=is_plain)
        self.globals, self.fences = self.function.__globals__, []
        self.is_method = "self" in inspect.signature(self.function).parameters

    def start(self, size):
        numbers = np.random.default_rng([self.case.seed, *size])
        velocity, first, second, bias = (
            numbers.standard_normal(size[axis], self.case.real) for axis in (0, 1, 1, 1)
        )
        self.model = library.Model(velocity, [first, second], velocity[0], self.case.seed)
        self.globals.update(bias=bias, steps=0)

    def prepare(self, size, call):
        """Opc's arguments lie beside guard pages."""
        self.given = self.case.arguments(size, call)
        self.bounds = self.globals["near"] = inexact.Bounds()
        if not self.is_plain:
            arrays = {id(x): x for x in self.given.values() if isinstance(x, np.ndarray)}
            fences = {k: Fenced(x, at_end=bool(self.case.seed % 2)) for k, x in arrays.items()}
            self.given = {
                k: fences[id(x)].array if id(x) in fences else x for k, x in self.given.items()
            }
            self.fences = list(fences.values())
        self._before = {f"the earlier {k}": x for k, x in self.state().items() if np.ndim(x)}
        return [*self.given.values(), *[self.model] * self.is_method]

    def state(self):
        model = self.model
        return {
            "self.velocity": model.velocity,
            "self.total": model.total,
            "self.count": model.count,
            "self.table": model.table["low"],
            **{f"self.layers[{k}]": x for k, x in enumerate(model.layers)},
            "self.log": np.array(model.log, float),
            "self.notes": np.array(list(repr((model.note, model.notes)).encode())),
            "self.rng": model.rng.bit_generator.state["state"]["state"] % 2**63,
            **{name: self.globals[name] for name in ("bias", "steps")},
        }

    def outside(self):
        """The state, and the arrays that it held before the call, which a caller may still have."""
        return self.state() | self._before
