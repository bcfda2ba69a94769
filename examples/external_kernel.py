"""A hand-written C kernel, which a graph calls between two fused kernels.

It compiles `smooth.c` into the current folder. Run it, or ship it:
    opc build examples/external_kernel.py:envelope --arg 'f32[n,m]' --name envelope -o envelope
"""

import ctypes
import subprocess
from pathlib import Path

import numpy as np

import opc

library = Path("libsmooth.so").resolve()
source = Path(__file__).with_name("smooth.c")
subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
kernel = ctypes.CDLL(library).smooth_f32

# A simulator's memory is the host's. For "hip" or "cuda", a kernel launches its own on `stream`.
for device in ("cpu", "gpu-sim:32", "gpu-sim:64"):
    smooth = opc.register_kernel("smooth", opc.float32, device, kernel, arity=2)


def envelope(x):
    return np.sqrt(smooth(x * x, 0.25))


def main():
    program = opc.compile(envelope, "f32[n,m]")
    print([kernel.name for kernel in program.kernels])
    print(program(np.float32([[2, 0, 0, 0]])))


if __name__ == "__main__":
    main()
