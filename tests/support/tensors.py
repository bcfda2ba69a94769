"""Compares `torch.compile` through opc with PyTorch's eager mode."""

import torch

import opc.torch


def randn(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(hash((seed, *shape)) % 2**32)
    return torch.randn(shape, generator=generator).to(dtype)


class Compiled:
    """A compiled function, which keeps the reports of its own graphs."""

    def __init__(self, function, **options):
        torch.compiler.reset()
        self._older = opc.torch.reports()
        self._function = torch.compile(function, backend=opc.torch.backend, **options)

    def __call__(self, *args):
        return self._function(*args)

    @property
    def reports(self):
        return [report for report in opc.torch.reports() if report not in self._older]

    @property
    def left(self):
        """The operators that PyTorch runs."""
        return {(x.operator.split(".") * 2)[1] for r in self.reports for x in r.fallbacks}


def assert_like(actual, expected, name="", **tolerance):
    """In values, dtype, shape and strides."""
    if isinstance(expected, dict):
        for key in expected:
            assert_like(actual[key], expected[key], f"{name} {key}", **tolerance)
    elif isinstance(expected, tuple | list):
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_like(*pair, f"{name} {position}", **tolerance)
    else:
        torch.testing.assert_close(
            actual, expected, equal_nan=True, msg=lambda text: f"{name}: {text}", **tolerance
        )
        if isinstance(expected, torch.Tensor) and expected.numel():
            long = [k for k, size in enumerate(expected.shape) if size > 1]
            assert [actual.stride(k) for k in long] == [expected.stride(k) for k in long], name


def assert_like_eager(function, *args, left=(), dynamic=False, **tolerance):
    """Also that exactly the operators in `left` stay in PyTorch. Gives the compiled function."""
    compiled = Compiled(function, fullgraph=True, dynamic=dynamic)
    assert_like(compiled(*args), function(*args), **tolerance)
    assert compiled.reports
    assert compiled.left == set(left), "\n".join(map(str, compiled.reports))
    return compiled


def each(*expressions):
    """A function of `x`, `y` and `z` that gives the value of each expression, by its text."""
    body = ", ".join(f"{text!r}: ({text})" for text in expressions)
    names = {"torch": torch, "F": torch.nn.functional, "inf": torch.inf}
    return eval(f"lambda x=None, y=None, z=None: {{{body}}}", names)


def with_gradients(function):
    """Runs it, and pulls fixed weights on its results back to each float argument in turn."""

    def run(*args):
        args = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
        results = function(*args)
        weights = [randn(*y.shape, dtype=y.dtype, seed=k) for k, y in enumerate(results.values())]
        torch.autograd.backward(list(results.values()), weights)
        return results, [x.grad for x in args]

    return run


def assert_trains_like_eager(function, *args, left=(), dynamic=False, **tolerance):
    compiled = Compiled(function, fullgraph=True, dynamic=dynamic)
    assert_like(with_gradients(compiled)(*args), with_gradients(function)(*args), **tolerance)
    assert compiled.left == set(left), "\n".join(map(str, compiled.reports))
    return compiled
