"""The table of calls and the simulator, against the vendors' own headers and libraries."""

import re
import subprocess
from pathlib import Path

import pytest

from opc.runtime.gpu import driver
from support.drivers import TABLE, symbols

RUNTIME = Path(driver.__file__).parents[1]
SIMULATOR = RUNTIME / "simulator"
HEADERS = {
    "hip": "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>",
    "cuda": "#include <cuda.h>",
}
# Each vendor's for the table's types.
TYPES = {
    "hip": """#define IS_HIP
        typedef hipError_t opc_result;
        typedef hipStream_t opc_stream;
        typedef hipEvent_t opc_event;
        typedef hipModule_t opc_module;
        typedef hipFunction_t opc_function;
        typedef void *opc_address, *opc_context;
        typedef hipDeviceProp_t opc_properties;
        #if HIP_VERSION_MAJOR < 7
        typedef void *opc_source;
        #else
        typedef const void *opc_source;
        #endif
        #ifndef hipGetDeviceProperties
        #define hipGetDevicePropertiesR0600 hipGetDeviceProperties
        #endif""",
    "cuda": """typedef CUresult opc_result;
        typedef CUstream opc_stream;
        typedef CUevent opc_event;
        typedef CUmodule opc_module;
        typedef CUfunction opc_function;
        typedef CUdeviceptr opc_address;
        typedef CUcontext opc_context;
        typedef const void *opc_source;""",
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
    "CAPABILITY_MAJOR": (None, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR"),
    "CAPABILITY_MINOR": (None, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR"),
}


def complaints(*lines):
    command = ["gcc", "-fsyntax-only", "-w", "-xc", "-"]
    command += ["-I", RUNTIME / "native/gpu", "-I", SIMULATOR, "-I", Path(__file__).parent]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_each_call_has_the_signature_in_the_vendors_header(vendor):
    declared, compared = (HEADERS[vendor], TYPES[vendor]), '#include "signatures.h"'
    assert complaints(*declared, compared) == ""
    wrong = TABLE.replace("opc_address *, size_t", "opc_address *, unsigned")
    assert "static assertion failed" in complaints(*declared, wrong, compared)


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_no_symbol_is_one_that_the_header_has_replaced(vendor):
    """The driver still exports `cuMemAlloc`, which takes 32-bit sizes."""
    names = list(symbols(vendor).values())
    source = "\n".join([HEADERS[vendor], *names])
    expanded = subprocess.check_output(["gcc", "-E", "-P", "-"], input=source, text=True).split()
    assert expanded[-len(names) :] == names and len(names) > 30


@pytest.mark.full
@pytest.mark.parametrize("vendor", HEADERS)
def test_the_constants_are_the_vendors(vendor):
    source = "".join(path.read_text() for path in SIMULATOR.glob("*.[ch]"))
    simulated = dict(re.findall(r"\b(?:CUDA_)?([A-Z_]+) = (\d+)\b", source))
    used = dict(re.findall(r"\bOPC_([A-Z_]+) = (\d+)\b", TABLE))
    assert used.keys() - CONSTANTS.keys() == {"PROPERTIES_BYTES", "NAME_BYTES"}
    claims = [
        f"{theirs} == {value}"
        for ours, both in CONSTANTS.items()
        if (theirs := both[vendor == "cuda"])
        for value in (simulated[ours], used.get(ours, simulated[ours]))
    ]
    if vendor == "hip":
        claims += [
            "sizeof(hipDeviceProp_t) < OPC_PROPERTIES_BYTES",
            "offsetof(hipDeviceProp_t, name) == 0",
            "sizeof(((hipDeviceProp_t *)0)->name) == OPC_NAME_BYTES",
            "offsetof(hipDeviceProp_t, gcnArchName) >= OPC_NAME_BYTES",
        ]
    assertions = (f'_Static_assert({claim}, "{claim}");' for claim in claims)
    assert complaints(HEADERS[vendor], TABLE, *assertions) == ""


@pytest.mark.full
@pytest.mark.parametrize("vendor", ["#define IS_HIP", ""], ids=HEADERS)
def test_the_simulator_has_the_signatures_of_the_table(vendor):
    types = """typedef int opc_result;
        typedef Stream *opc_stream;
        typedef Event *opc_event;
        typedef Module *opc_module;
        typedef Function *opc_function;
        typedef Device *opc_context;
        typedef void *opc_address, opc_properties;
        typedef const void *opc_source;"""
    assert complaints('#include "entry_points.c"', vendor, types, '#include "signatures.h"') == ""
