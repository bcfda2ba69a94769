"""Custom dtypes of awkward layouts, whose `add` is NumPy's on each field."""

import numpy as np

import opc
from opc.runtime.types import records

LAYOUTS = {
    "pair": [("v", "i4"), ("d", "f4")],
    "rgb": [("r", "u1"), ("g", "u1"), ("b", "u1")],
    "padded": np.dtype([("tag", "i2"), ("x", "f4")], align=True),
    "unaligned": [("tag", "u1"), ("x", "f8"), ("n", "i2")],
    "nested": [("at", [("x", "f4"), ("y", "f4")]), ("m", "i4", (2, 2))],
    "large": [("row", "i4", (25,))],
    "tiny": [("low", "u1"), ("high", "i1")],
}


def leaves(layout, path=()):
    """The path of each number, as field names and indices."""
    if not layout.names:
        yield path
    for name, member, _ in records.members(layout) if layout.names else ():
        for index in np.ndindex(member.shape) if name else ():
            yield from leaves(member.base, (*path, name, *index))


def register(name):
    dtype = opc.register_dtype(name, np.dtype(LAYOUTS[name]))
    paths = (
        "".join(f".{p}" if isinstance(p, str) else f"[{p}]" for p in path)
        for path in leaves(dtype.numpy)
    )
    body = " ".join(f"out{path} = a{path} + b{path};" for path in paths)
    opc.register_op("add", dtype, body=body, identity=0)
    return dtype


def fields(x):
    """A plain view of each number."""
    for path in leaves(x.dtype):
        view = x
        for part in path:
            view = view[part] if isinstance(part, str) else view[(slice(None),) * x.ndim + (part,)]
        yield view


def filled(dtype, *shape, seed=0):
    """With small whole numbers, whose sums are exact in any order."""
    x, rng = np.zeros(shape, dtype), np.random.default_rng([seed, *shape])
    for view in fields(x):
        view[...] = rng.integers(1, 9, shape)
    return x


def assert_fieldwise(function, *args):
    """Gives the jitted function, after checking it against NumPy on each field."""
    jitted = opc.jit(function)
    found = jitted(*args)
    assert found.dtype == args[0].dtype
    split = [list(fields(x)) if x.dtype.names else None for x in args]
    for k, view in enumerate(fields(found)):
        plain = (parts[k] if parts else x for x, parts in zip(args, split, strict=True))
        np.testing.assert_array_equal(view, np.asarray(function(*plain)).astype(view.dtype))
    return jitted
