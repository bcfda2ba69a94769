"""The table of calls and the simulator, against the vendors' own headers and libraries."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from opc.runtime.gpu import driver, entry_points

SIMULATOR = Path(driver.__file__).parents[1] / "simulator"
HEADERS = {
    "hip": """#define __HIP_PLATFORM_AMD__
        #define __HIP_DISABLE_CPP_FUNCTIONS__
        #include <hip/hip_runtime_api.h>""",
    "cuda": "#include <cuda.h>",
}
# By the simulator's name for each.
CONSTANTS = {
    "INVALID_VALUE": ("hipErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE"),
    "OUT_OF_MEMORY": ("hipErrorOutOfMemory", "CUDA_ERROR_OUT_OF_MEMORY"),
    "INVALID_DEVICE": ("hipErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE"),
    "INVALID_IMAGE": ("hipErrorInvalidImage", "CUDA_ERROR_INVALID_IMAGE"),
    "INVALID_CONTEXT": ("hipErrorInvalidContext", "CUDA_ERROR_INVALID_CONTEXT"),
    "INVALID_HANDLE": ("hipErrorInvalidHandle", "CUDA_ERROR_INVALID_HANDLE"),
    "NOT_FOUND": ("hipErrorNotFound", "CUDA_ERROR_NOT_FOUND"),
    "NOT_READY": ("hipErrorNotReady", "CUDA_ERROR_NOT_READY"),
    "LAUNCH_FAILED": ("hipErrorLaunchFailure", "CUDA_ERROR_LAUNCH_FAILED"),
    "STREAM_NON_BLOCKING": ("hipStreamNonBlocking", "CU_STREAM_NON_BLOCKING"),
    "EVENT_DISABLE_TIMING": ("hipEventDisableTiming", "CU_EVENT_DISABLE_TIMING"),
    "CUDA_CAPABILITY_MAJOR": (None, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR"),
    "CUDA_CAPABILITY_MINOR": (None, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR"),
}


def symbols(vendor):
    return [
        (getattr(c, vendor).split(), c) for c in entry_points.CALLS.values() if getattr(c, vendor)
    ]


def spelled(kind):
    """In the terms of `signature.h`."""
    if kind is ctypes.c_char_p:
        return "Address"
    if issubclass(kind, ctypes._Pointer):
        return f"To<{spelled(kind._type_)}>"
    return {"P": "Address", "f": "Float"}.get(kind._type_, f"Integer<{ctypes.sizeof(kind)}>")


def claims(names, call):
    wanted = ", ".join(map(spelled, (call.result, *call.parameters)))
    return [f"takes<{wanted}>(({name}))" for name in names]


def complaints(prefix, statements):
    source = "\n".join([prefix, *(f'static_assert({s}, "{s}");' for s in statements)])
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-"]
    command += ["-include", str(Path(__file__).with_name("signature.h"))]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_each_call_has_the_signature_in_the_vendors_header(vendor):
    # A header has only one of the names of a function that was renamed, and maps the older to it.
    statements = [s for names, call in symbols(vendor) for s in claims(names[-1:], call)]
    assert complaints(HEADERS[vendor], statements) == ""
    swapped = entry_points.CALLS["fill"]._replace(parameters=entry_points.CALLS["copy"].parameters)
    assert complaints(HEADERS[vendor], claims([getattr(swapped, vendor)], swapped))


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_no_symbol_is_one_that_the_header_has_replaced(vendor):
    """The driver still exports `cuMemAlloc`, which takes 32-bit sizes."""
    pairs = [(name, names) for names, _ in symbols(vendor) for name in names]
    source = "\n".join([HEADERS[vendor], *(name for name, _ in pairs)])
    expanded = subprocess.check_output(["gcc", "-E", "-P", "-"], input=source, text=True).split()
    found = zip(expanded[-len(pairs) :], pairs, strict=True)
    assert [name for name, (_, names) in found if name not in names] == []


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_the_constants_are_the_vendors(vendor):
    source = "".join(path.read_text() for path in SIMULATOR.glob("*.[ch]"))
    simulated = dict(re.findall(r"\b([A-Z_]+) = (\d+)\b", source))
    statements = [
        f"{theirs} == {value}"
        for ours, both in CONSTANTS.items()
        if (theirs := both[vendor == "cuda"])
        for value in (simulated[ours], getattr(entry_points, ours, simulated[ours]))
    ]
    if vendor == "hip":
        statements += [
            f"sizeof(hipDeviceProp_t) <= {entry_points.HIP_PROPERTIES_BYTES}",
            "offsetof(hipDeviceProp_t, name) == 0",
            f"sizeof(hipDeviceProp_t::name) == {entry_points.HIP_NAME_BYTES}",
            f"offsetof(hipDeviceProp_t, gcnArchName) >= {entry_points.HIP_NAME_BYTES}",
        ]
    assert complaints(HEADERS[vendor], statements) == ""
    assert {n for n in vars(entry_points) if n.isupper() and n[:1] != "_" and n[:3] != "HIP"} <= {
        "CALLS",
        *CONSTANTS,
    }


@pytest.mark.full
def test_the_simulator_has_the_signatures_of_the_table():
    text = subprocess.check_output(["gcc", "-E", "-P", SIMULATOR / "entry_points.c"], text=True)
    exported = re.findall(r'\("default"\)\)\) ([\w *]+\((?:[^()]*)\))\s*{', text)
    opaque = "struct Device; struct Stream; struct Event; struct Module; struct Function;"
    prefix = "\n".join(["#include <stdint.h>", opaque, *(f"{each};" for each in exported)])
    rows = [*symbols("hip"), *symbols("cuda")]
    assert complaints(prefix, [s for names, call in rows for s in claims(names[:1], call)]) == ""
