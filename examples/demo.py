"""GLU backward plus an add, followed from Python to a running kernel."""

import timeit

import numpy as np
from rich.console import Console
from rich.syntax import Syntax

import opc


@opc.jit
def block(grad, x, residual):
    return opc.nn.glu_backward(grad, x, axis=-1) + residual


def in_numpy(grad, x, residual):
    value, gate = np.split(x, 2, axis=-1)
    s = 1 / (1 + np.exp(-gate))
    return np.concatenate([grad * s, grad * s * value * (1 - s)], axis=-1) + residual


def seconds(function, arrays):
    return min(timeit.repeat(lambda: function(*arrays), number=10, repeat=7)) / 10


def main():
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((1024, columns), np.float32) for columns in (512, 1024, 1024)]
    result = block(*arrays)
    (program,) = block.programs

    console = Console(markup=False, highlight=False, soft_wrap=True)
    for stage in ("graph", "fused", "kernel"):
        console.rule(f"IR at stage {stage}")
        console.print(program.ir(stage))
    console.rule("The kernel (program.source also has its helpers and the host plan)")
    kernel = program.source[program.source.index("static void block") :].partition("\n}\n")[0]
    console.print(Syntax(kernel + "\n}", "c", background_color="default"))
    console.rule("program.explain()")
    console.print(program.explain())

    console.rule("Against NumPy")
    expected = in_numpy(*arrays)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    console.print(f"matches NumPy: the largest difference is {np.abs(result - expected).max():.1e}")
    ours, theirs = seconds(block, arrays), seconds(in_numpy, arrays)
    console.print(
        f"opc {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms: {theirs / ours:.1f}x as fast"
    )


if __name__ == "__main__":
    main()
