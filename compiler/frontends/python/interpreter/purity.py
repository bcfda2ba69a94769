"""What a callable may do, which decides whether it is followed, folded, or run on each call.

A wrong entry here is a wrong result only if it calls something `PURE` that is not.
"""

from __future__ import annotations

import collections
import functools
import operator
import re
import sys
import types
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from opc.runtime.system import signatures
from opc.runtime.tree import is_python_class


class Purity(Enum):
    FOLLOWED = auto()
    """Python code, which is interpreted."""
    TRACING = auto()
    """One of opc's functions, which takes tracers."""
    STRUCTURAL = auto()
    """It only moves values about, or asks them through special methods, so it runs on proxies."""
    PURE = auto()
    """It depends on its arguments alone, and changes only those that `written_by` gives."""
    LIBRARY = auto()
    """It computes from its arguments, and may change them."""
    DRAW = auto()
    """It changes only its own state, or reads a clock."""
    OUTPUT = auto()
    """It shows or stores its arguments, and changes none of them."""
    UNKNOWN = auto()


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_PACKAGES = words(
    "numpy scipy ml_dtypes math cmath builtins operator fractions decimal numbers statistics re "
    "string textwrap struct json enum typing abc collections itertools bisect heapq hashlib "
    "blake2 copy weakref datetime types mpmath sympy einops opt_einsum"
)
_LIBRARY_PACKAGES = words("torch jax jaxlib pandas xarray sklearn PIL cv2 networkx numba dask")
_DRAW_PACKAGES = words("random secrets uuid time")
_OUTPUT_PACKAGES = words("logging warnings pprint io queue csv tqdm rich matplotlib")
_UNKNOWN_PACKAGES = words(
    "os posix sys pathlib glob shutil tempfile subprocess socket threading thread concurrent "
    "multiprocessing pickle importlib inspect gc sqlite3 unittest genericpath posixpath"
)
_STRUCTURAL_PACKAGES = words("itertools optree pytest")
"""pytest rewrites an `assert` into calls that word its failure."""
_NATIVE = _PURE_PACKAGES | _LIBRARY_PACKAGES | _DRAW_PACKAGES | _OUTPUT_PACKAGES
_NATIVE |= _UNKNOWN_PACKAGES | _STRUCTURAL_PACKAGES

TREE_MODULES = "jax._src.tree", "torch.utils._pytree", "optree"
"""Their functions walk nested containers."""

_ARRAY_API = re.compile(r"^(scipy|sklearn)\..*(array_api|alternative_backends)")
"""The modules that find an array's namespace. What they cache depends only on its arguments."""

_DRAWS = re.compile(
    r"rand.*|rvs|resample|sample|shuffle|normal_?|uniform_?|bernoulli_?|multinomial|poisson"
    r"|dropout.*|manual_seed|now|utcnow|today"
)
_WRITES_FILES = re.compile(r"save(z.*|txt|mat)?|tofile|dump|to_(csv|json|parquet|pickle|netcdf)")
_READS_FILES = re.compile(r"load(txt|mat)?|fromfile|genfromtxt|memmap|read_.*|open.*|imread")
_SETTINGS = words(
    "seterr geterr set_printoptions printoptions get_printoptions setcontext getcontext "
    "localcontext exists isfile isdir input breakpoint exec next __next__ send throw close"
)

_ON_PATHS = words("join split splitext basename dirname normpath isabs commonprefix commonpath")
SEEDS = words("rng seed random_state")

_STRUCTURAL = (
    *(list, tuple, dict, set, frozenset, slice, range, zip, enumerate, map, filter, reversed),
    *(property, classmethod, staticmethod, types.MethodType),
    *(collections.OrderedDict, collections.defaultdict, collections.deque, functools.reduce),
    *(functools.partial, operator.itemgetter, object),
)

_FOLLOWING = re.compile(
    r".*\.(api\.(jit|external|transforms\..*)|torch\.function.*|tape"
    r"|interpreter\.(?!array_m).*)"
)
"""opc's functions there take the interpreter's own values, as they are."""

NATIVE_METHODS = types.MethodDescriptorType, types.WrapperDescriptorType


def home(value: Any) -> str:
    """The module whose code a callable runs."""
    kind = type(value)
    if kind is types.FunctionType:  # `functools.wraps` gives a wrapper another's `__module__`.
        return str(value.__globals__.get("__name__"))
    if kind in NATIVE_METHODS or kind is types.ClassMethodDescriptorType:
        return home(value.__objclass__)
    if kind is types.BuiltinFunctionType:
        owner = value.__self__
        return value.__module__ or home(owner if isinstance(owner, type) else type(owner))
    if isinstance(value, type) or is_compiled_function(value):
        return str(getattr(value, "__module__", None))
    return home(kind)


def is_compiled_function(value: Any) -> bool:
    return type(value).__name__ in ("cython_function_or_method", "fused_cython_function")


def package(value: Any) -> str:
    return home(value).partition(".")[0].lstrip("_")


def is_interpreters(value: Any) -> bool:
    """Whether it is a function of the interpreter's own. An array's method is not."""
    return type(value) is types.FunctionType and home(value).startswith(f"{__package__}.")


def is_library(value: Any) -> bool:
    """Whether a function or a class is one that is taken as a whole, and is never changed."""
    if isinstance(value, type):
        if not is_python_class(value):
            return True
        # A class that `exec` or `make_dataclass` has made may claim any module.
        if value.__name__ not in vars(sys.modules.get(value.__module__, types)):
            return False
    return is_library_module(home(value))


def is_library_module(module: str) -> bool:
    name = module.partition(".")[0].lstrip("_")
    return name == "opc" or (name in _NATIVE and _is_installed(name))


@functools.cache
def _is_installed(name: str) -> bool:
    """A user's own module may be called `statistics` or `rich`."""
    file = getattr(sys.modules.get(name), "__file__", None) or "site-packages"
    return "-packages" in file or file.startswith((sys.base_prefix, sys.prefix))


def native_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if not is_python_class(base))


def is_followed(function: Any) -> bool:
    return type(function) is types.FunctionType and not is_library(function)


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def of(function: Any, receiver: Any = None) -> Purity:
    """`receiver` is the class of the first argument."""
    if is_followed(function):
        return Purity.FOLLOWED
    module, top, name = home(function), package(function), name_of(function)
    if top == "opc":
        if module.startswith("opc.runtime"):
            return Purity.LIBRARY
        return Purity.STRUCTURAL if _FOLLOWING.fullmatch(module) else Purity.TRACING
    if top in _STRUCTURAL_PACKAGES or module.startswith(TREE_MODULES):
        return Purity.STRUCTURAL
    if type(function) is operator.itemgetter or any(function is x for x in _STRUCTURAL):
        return Purity.STRUCTURAL
    if function is print or _WRITES_FILES.fullmatch(name):
        return Purity.OUTPUT if top in _NATIVE else Purity.UNKNOWN
    if name in _SETTINGS or _READS_FILES.fullmatch(name) or module.startswith("scipy.io"):
        return Purity.UNKNOWN
    if top in ("posixpath", "genericpath") and name in _ON_PATHS:
        return Purity.PURE
    if top == "inspect" and name in ("signature", "getfullargspec"):
        return Purity.PURE
    if top in _DRAW_PACKAGES or module.startswith("numpy.random") or name == "urandom":
        return Purity.DRAW
    if top in _PURE_PACKAGES | _LIBRARY_PACKAGES and _DRAWS.fullmatch(name):
        return Purity.DRAW
    if top in _OUTPUT_PACKAGES:
        return Purity.UNKNOWN if name.startswith(("read", "get", "__")) else Purity.OUTPUT
    if isinstance(function, functools._lru_cache_wrapper):
        return Purity.PURE if _ARRAY_API.search(home(function.__wrapped__)) else Purity.LIBRARY
    if top in _LIBRARY_PACKAGES:
        return Purity.LIBRARY
    if top not in _PURE_PACKAGES:
        return Purity.UNKNOWN
    return (
        Purity.LIBRARY if _is_method(function) and not _has_pure_methods(receiver) else Purity.PURE
    )


def seeds_of(function: Any) -> Mapping[str, int]:
    """The position of each parameter by which a library's function takes a seed."""
    is_python = isinstance(function, type | types.FunctionType) and package(function) != "builtins"
    return _seeds_of(function) if is_python and is_library(function) else {}


@functools.lru_cache(1024)
def _seeds_of(function: Any) -> Mapping[str, int]:
    try:
        parameters = signatures.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    found = ((k, p) for k, p in enumerate(parameters) if p.name in SEEDS)
    return {p.name: sys.maxsize if p.kind is p.KEYWORD_ONLY else k for k, p in found}


def _is_method(function: Any) -> bool:
    """Or a callable object, which has no name."""
    has_owner = "." in getattr(function, "__qualname__", ".")
    return has_owner and not isinstance(function, type | np.ufunc)


def is_harmless(function: Any, receiver: type) -> bool:
    """Whether a Program may drop the effect, which only reads or is over when the call is."""
    name, top = name_of(function), package(function)
    is_read = top in _NATIVE and _READS_FILES.fullmatch(name) and not name.startswith("open")
    is_read = is_read or top in ("posixpath", "genericpath") or (name, top) == ("read", "scipy")
    is_context = package(receiver) == "thread" or receiver.__name__ == "catch_warnings"
    return bool(is_read) or is_context or (top in _NATIVE and name in _HARMLESS)


_HARMLESS = words(
    "getenv cpu_count exists isfile isdir geterr get_printoptions getLogger catch_warnings "
    "simplefilter filterwarnings"
)


def _has_pure_methods(kind: Any) -> bool:
    values = str, bytes, int, float, complex, tuple, frozenset, range, slice, type, Enum, re.Pattern
    known = np.ndarray, np.generic, np.dtype, np.ufunc, *CONTAINERS, types.MappingProxyType
    return isinstance(kind, type) and issubclass(kind, (*values, *known))


CONTAINERS = list, dict, set, collections.deque

_UPDATES = words(
    "setitem delitem setattr delattr iadd isub imul itruediv ifloordiv imod ipow imatmul ilshift "
    "irshift iand ior ixor put at fill resize "
    "setfield setflags append appendleft extend extendleft insert remove pop popleft popitem clear "
    "sort partition reverse rotate update setdefault move_to_end add discard difference_update "
    "intersection_update symmetric_difference_update byteswap init heappush heappop heapify "
    "heapreplace heappushpop insort insort_left insort_right"
)
_UPDATING_FUNCTIONS = words("copyto put putmask place fill_diagonal put_along_axis nan_to_num")


def written_by(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that a function is known to change. A number or a string among them is safe."""
    name, top, found = name_of(function).strip("_"), package(function), list[Any]()
    if isinstance(function, np.ufunc):
        found += args[function.nin :]
    elif name in ("shuffle", "pack_into") or function is np.ufunc.at:
        found += [*args[1:], *kwargs.values()][:1]
    elif _is_method(function) or top in ("builtins", "operator", "heapq", "bisect"):
        found += args[: name in _UPDATES and function is not operator.add]
    elif (
        top == "numpy"
        and name in _UPDATING_FUNCTIONS
        and (name != "nan_to_num" or kwargs.get("copy") is False)
    ):
        found += [*args, *kwargs.values()][:1]
    if any(key.startswith("overwrite") and value is True for key, value in kwargs.items()):
        found += args
    if len(args) > 2 and top == "numpy" and not isinstance(function, np.ufunc):
        found += args[_position_of_out(function) :][:1]
    for out in (kwargs.get("out"), kwargs.get("output")):
        found += out if type(out) is tuple else [out]
    return [x for x in found if x is not None]


def _position_of_out(function: Any) -> int:
    named = getattr(np, name_of(function), None) if type(function) in NATIVE_METHODS else function
    try:
        return list(signatures.signature(named).parameters).index("out")  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return 2 if name_of(function) in ("dot", "concatenate") else sys.maxsize
