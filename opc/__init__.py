"""opc compiles NumPy-style Python into a few fused native kernels."""

import typing as _typing
from importlib import import_module as _import

from numpy import (
    bool,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

try:
    _import("opc.runtime._native")
except ModuleNotFoundError:  # Python looks in the current folder before it looks at what pip built.
    raise ImportError(
        f"{__path__[0]} is opc's source, and its C extension is not built there; start Python "
        "in another folder, or build it in place with `pip install --editable .`"
    ) from None

from opc.runtime import imports as _imports
from opc.runtime import threadpoolctl as _threadpoolctl
from opc.runtime.errors import (
    DeviceError,
    DTypeError,
    Error,
    LimitError,
    NumericsError,
    ShapeError,
    ToolchainError,
    TraceError,
)
from opc.runtime.program import Program

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16

    from opc import nn
    from opc import onnx as onnx
    from opc import torch as torch
    from opc.compiler.compile import compile
    from opc.compiler.export.build import build
    from opc.compiler.extend import define_op, get_kernel, register_kernel, register_op
    from opc.compiler.functions import (
        abs,
        acos,
        acosh,
        add,
        all,
        any,
        arange,
        argmax,
        argmin,
        asarray,
        asin,
        asinh,
        astype,
        atan,
        atan2,
        atanh,
        bitwise_and,
        bitwise_invert,
        bitwise_left_shift,
        bitwise_or,
        bitwise_right_shift,
        bitwise_xor,
        broadcast_arrays,
        broadcast_to,
        ceil,
        clip,
        concat,
        conj,
        copysign,
        cos,
        cosh,
        count_nonzero,
        cumulative_prod,
        cumulative_sum,
        diff,
        divide,
        einsum,
        empty,
        empty_like,
        equal,
        erf,
        exp,
        expand_dims,
        expm1,
        eye,
        finfo,
        flip,
        floor,
        floor_divide,
        full,
        full_like,
        greater,
        greater_equal,
        hypot,
        iinfo,
        imag,
        isdtype,
        isfinite,
        isinf,
        isnan,
        less,
        less_equal,
        linspace,
        log,
        log1p,
        log2,
        log10,
        logaddexp,
        logical_and,
        logical_not,
        logical_or,
        logical_xor,
        matmul,
        matrix_transpose,
        max,
        maximum,
        mean,
        meshgrid,
        min,
        minimum,
        moveaxis,
        multiply,
        negative,
        nextafter,
        not_equal,
        ones,
        ones_like,
        pad,
        permute_dims,
        positive,
        pow,
        prod,
        real,
        reciprocal,
        remainder,
        repeat,
        reshape,
        result_type,
        roll,
        round,
        sign,
        signbit,
        sin,
        sinh,
        split,
        sqrt,
        square,
        squeeze,
        stack,
        std,
        subtract,
        sum,
        take,
        take_along_axis,
        tan,
        tanh,
        tensordot,
        tile,
        transpose,
        tril,
        triu,
        trunc,
        unstack,
        var,
        vecdot,
        where,
        zeros,
        zeros_like,
    )
    from opc.compiler.gradients import custom_vjp, grad, stop_gradient, value_and_grad, vjp
    from opc.compiler.jit import jit
    from opc.runtime.dtypes import dtype_info, register_dtype
    from opc.runtime.gpu.arrays import DeviceArray, to_device
    from opc.runtime.gpu.devices import Stream, devices
    from opc.runtime.observe.hooks import on_launch
    from opc.runtime.observe.memory import empty_cache, memory_stats
    from opc.runtime.observe.numerics import check_numerics
    from opc.runtime.observe.profile import profile
    from opc.runtime.observe.tags import tag
    from opc.runtime.observe.watch import watch
    from opc.runtime.saved import load

__version__ = "0.1.0"

__all__ = [
    "DTypeError",
    "DeviceArray",
    "DeviceError",
    "Error",
    "LimitError",
    "NumericsError",
    "Program",
    "ShapeError",
    "Stream",
    "ToolchainError",
    "TraceError",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bfloat16",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_to",
    "build",
    "ceil",
    "check_numerics",
    "clip",
    "compile",
    "concat",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "custom_vjp",
    "define_op",
    "devices",
    "diff",
    "divide",
    "dtype_info",
    "e",
    "einsum",
    "empty",
    "empty_cache",
    "empty_like",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "get_kernel",
    "grad",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "less",
    "less_equal",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "memory_stats",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nn",
    "not_equal",
    "on_launch",
    "ones",
    "ones_like",
    "pad",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "profile",
    "real",
    "reciprocal",
    "register_dtype",
    "register_kernel",
    "register_op",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "tag",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_device",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vjp",
    "watch",
    "where",
    "zeros",
    "zeros_like",
]

_threadpoolctl.register(__version__)
Program._compiler = lambda: _import("opc.compiler.driver")

_HOMES = {"bfloat16": "ml_dtypes", "compile": "opc.compiler.compile", "jit": "opc.compiler.jit"}
_HOMES |= {"build": "opc.compiler.export.build", "load": "opc.runtime.saved"}
_HOMES |= dict.fromkeys(
    ("custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"), "opc.compiler.gradients"
)
_HOMES |= dict.fromkeys(("dtype_info", "register_dtype"), "opc.runtime.dtypes")
_HOMES |= dict.fromkeys(
    ("define_op", "get_kernel", "register_kernel", "register_op"), "opc.compiler.extend"
)
_HOMES |= dict.fromkeys(("DeviceArray", "to_device"), "opc.runtime.gpu.arrays")
_HOMES |= dict.fromkeys(("Stream", "devices"), "opc.runtime.gpu.devices")
_HOMES |= {
    "check_numerics": "opc.runtime.observe.numerics",
    "empty_cache": "opc.runtime.observe.memory",
    "memory_stats": "opc.runtime.observe.memory",
    "on_launch": "opc.runtime.observe.hooks",
    "profile": "opc.runtime.observe.profile",
    "tag": "opc.runtime.observe.tags",
    "watch": "opc.runtime.observe.watch",
}


def _load(name: str) -> _typing.Any:
    """The compiler is imported on first use, so running a Program does not need it."""
    if name in ("onnx", "torch"):  # Not in __all__, so that `import *` works without their extras.
        return _import(f"opc.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'opc' has no attribute {name!r}")
    with _imports.quickly():
        if name == "nn":
            return _import("opc.nn")
        globals()[name] = getattr(_import(_HOMES.get(name, "opc.compiler.functions")), name)
    return globals()[name]


if not _typing.TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
