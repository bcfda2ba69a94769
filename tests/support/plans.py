"""A program whose host plan is `plans.c`, for what no graph can be sure to ask of the runtime.

It adds 1 to `x[0]`, does as its mode says, and unless that fails may add 1 again.
"""

import enum
import functools
from importlib import resources
from pathlib import Path

import opc
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.runtime import targets
from opc.runtime.calls import program
from opc.runtime.calls.convention import Convention
from opc.runtime.compiled.interface import Failure, Interface, Kernel, Operand, Port
from opc.runtime.system import files

Mode = enum.IntEnum(
    "Mode", "COLLECT RAISE BAD_INDEX SPIN SPIN_IN_A_WORKER SLEEP REPEAT RESERVE PLACE", start=0
)

_GPU_KERNEL = """
typedef struct { long long *to, value; int *fault, code; void *runtime; } add_args;
OPC_KERNEL(1) add(const add_args args) {
    *args.to += args.value;
    if (args.code) *args.fault = args.code;
}"""


@functools.cache
def _program(name):
    target = targets.parse(name)
    plan = (resources.files("opc.runtime") / "native/abi.h").read_text()
    plan += Path(__file__).with_suffix(".c").read_text()
    x, numbers = Port("x", "i64[n]", "i64", 1), ("mode", "count")
    interface = Interface(
        "f",
        target,
        (x, *(Port(name, "int", "i64", 0, "int") for name in numbers)),
        (Port("squares", "i64[m]", "i64", 1, is_late=True),),
        # It may not overwrite its argument, so the kernels write a copy.
        (Port("x", "i64[n]", "i64", 1, argument=0, prefilled=True),),
        (),
        (
            Kernel("add", ("f.py:1",), (0, 16), (Operand("x", True, True, "f.py:1", 4),)),
            Kernel("wait", ("f.py:2",)),
        ),
        (),
        plan,
        plan * target.is_gpu,
        ("add",),
        failures=(Failure("KeyError", "no", "f.py:3"), Failure("ShapeError", "odd", "f.py:4")),
        has_loops=True,
    )
    code, graph = b"", program.Graph("", {}, target)
    if target.is_gpu:
        prelude = (resources.files("opc.compiler.emit") / f"vendors/{target.vendor}.h").read_text()
        code = device_toolchains.find(target).build(prelude + _GPU_KERNEL, target).code
    with files.temporary_library(Toolchain.find().build(plan, targets.host())) as library:
        executable = program.load(library, interface, graph, code)
    return opc.Program(interface, executable, graph, Convention.flat(["x", *numbers], 1))


def run_plan(x, mode, count=0, *, target="cpu", **options):
    return _program(target)(x, int(mode), count, **options)
