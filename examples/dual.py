"""Dual numbers: forward-mode derivatives from a custom dtype that fuses like float32.

Run it, or ship it: opc build examples/dual.py:wave --arg 'dual[n]' --name wave -o wave
"""

import numpy as np

import opc

dual = opc.register_dtype("dual", np.dtype([("v", "f4"), ("d", "f4")]))

opc.register_op("add", dual, body="out.v = a.v + b.v; out.d = a.d + b.d;", identity=(0, 0))
opc.register_op("subtract", dual, body="out.v = a.v - b.v; out.d = a.d - b.d;")
opc.register_op("multiply", dual, body="out.v = a.v * b.v; out.d = a.d * b.v + a.v * b.d;")
opc.register_op("divide", dual, body="out.v = a.v / b.v; out.d = (a.d - out.v * b.d) / b.v;")
opc.register_op("sin", dual, body="out.v = sinf(a.v); out.d = a.d * cosf(a.v);")
opc.register_op("less", dual, body="out = a.v < b.v;")

# A float32 array or a Python number beside a dual is a constant. `out` starts as zeros.
opc.register_op("cast", opc.float32, result=dual, body="out.v = a;")

variable = opc.define_op("variable", opc.float32, result=dual, body="out.v = a; out.d = 1;")
slope = opc.define_op("slope", dual, result=opc.float32, body="out = a.d;")


def wave(x):
    return np.sin(x * x) / (x + 2)


@opc.jit
def derivative(x):
    return slope(wave(variable(x)))


def main():
    x = np.linspace(0, 3, 1000, dtype=np.float32)
    exact = 2 * x * np.cos(x * x) / (x + 2) - np.sin(x * x) / (x + 2) ** 2
    error = np.abs(derivative(x) - exact).max()
    print(f"{len(derivative.programs[0].kernels)} kernel, largest error {error:.1e}")


if __name__ == "__main__":
    main()
