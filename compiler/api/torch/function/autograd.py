"""Puts a call where autograd, forward mode and `torch.func` can follow it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from opc.compiler.api.jit import Jitted
from opc.compiler.api.torch import threads
from opc.compiler.api.torch.function.operators import Call, Tensors, placed, tensors_in
from opc.compiler.api.transforms.pullbacks import saving_record
from opc.runtime import tree
from opc.runtime.calls.script import Record
from opc.runtime.tree import Path


class Runner(Protocol):
    def run(self, call: Call, tensors: Tensors, *, saves: bool) -> tuple[Any, Runner]:
        """The opened results; and if it `saves`, a runner whose calls see what this one did."""


@dataclass(frozen=True)
class Eager:
    record: Record | None = None
    """What an earlier pass has read and drawn."""

    def run(self, call: Call, tensors: Tensors, *, saves: bool) -> tuple[Any, Eager]:
        return self.run_with(call.operator.forward, call, tensors, saves=saves)

    def run_with(
        self, jitted: Jitted, call: Call, tensors: Tensors, *numbers: float, saves: bool
    ) -> tuple[Any, Eager]:
        record = self.record and self.record.copy()
        saving = saving_record(record) if saves else None
        arguments = call.arguments([*(x.detach().resolve_conj() for x in tensors), *numbers])
        # With gradients on, a captured parameter, whose own would be lost, is an error.
        with threads.borrowed(), torch.set_grad_enabled(saves), _set_fwd_grad_enabled(saves):
            result = jitted._call_with(tuple(arguments.values()), {}, saving or record, None)
        return tree.opened(result), Eager(saving.saved) if saving else self


is_in_torch_func = torch._C._are_functorch_transforms_active


def is_transforming() -> bool:
    return is_in_torch_func() or forward_ad._current_level >= 0


def has_tangents(tensors: Tensors) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return is_transforming() and any(unpack(x).tangent is not None for x in tensors)


def is_followed(tensors: Tensors) -> bool:
    if is_in_torch_func() or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return True
    return has_tangents(tensors)


def apply(call: Call, tensors: Tensors, runner: Runner) -> Any:
    """Gives the opened results."""
    if any(map(is_legacy_batchedtensor, tensors)):
        return _apply_to_legacy_batch(call, tensors, runner)
    if not is_followed(tensors):
        return runner.run(call, tensors, saves=False)[0]
    found = _Node.apply(step := _Step(call, runner), *tensors)  # type: ignore[no-untyped-call]
    return placed(step.outline, step.results, found)


def _apply_to_legacy_batch(call: Call, tensors: Tensors, runner: Runner) -> Any:
    """`is_grads_batched` and `vectorize` use an older vmap, which asks for no rule."""
    level = max(torch._C._vmapmode_increment_nesting() - 1, 1)
    torch._C._vmapmode_decrement_nesting()
    axes = [0 if is_legacy_batchedtensor(x) else None for x in tensors]
    pairs = zip(tensors, axes, strict=True)
    whole = [x if axis is None else torch._remove_batch_dim(x, level, 1, 0) for x, axis in pairs]
    nested = apply(*call.batched(whole, axes, len(whole[axes.index(0)])), runner)
    found = tensors_in(nested)
    return placed(nested, found, (torch._add_batch_dim(y, 0, level) for y in found.values()))


@dataclass
class _Step:
    """One call. Each of `torch.func`'s levels has its own context, and they all share this."""

    call: Call
    runner: Runner
    """Once the call has run, it is for the derivatives."""
    outline: Any = None
    """The results, with None at each of `results`, where the tensors go."""
    results: list[Path] = field(default_factory=list)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(step: _Step, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        nested, step.runner = step.runner.run(step.call, tensors, saves=True)
        step.results = list(found := tensors_in(nested))
        step.outline = placed(nested, found, [None] * len(found))
        return tuple(found.values())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.step, *tensors = inputs
        ctx.types = [(y.shape, y.dtype) for y in output]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        step, wanted = ctx.step, ctx.needs_input_grad[1:]
        pairs = zip(step.results, map(_unless_zero, grads), strict=True)
        given = {path: grad for path, grad in pairs if grad is not None}
        call, tensors = step.call.backward(ctx.saved_tensors, wanted, given)
        found = iter(apply(call, tensors, step.runner))
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        step, given = ctx.step, list(map(_unless_zero, tangents))
        pairs = zip(step.results, ctx.types, strict=True)
        inexact = {p: (n, t) for p, (n, t) in pairs if t.is_floating_point or t.is_complex}
        call, tensors = step.call.tangent(ctx.saved_tensors, given, inexact)
        found = apply(call, tensors, step.runner)
        return tuple(map(dict(zip(inexact, found, strict=True)).get, step.results))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], step: _Step, *tensors: torch.Tensor) -> Any:
        call, given = step.call.batched(tensors, in_dims[1:], info.batch_size)
        found = _Node.apply(batch := _Step(call, step.runner), *given)  # type: ignore[no-untyped-call]
        step.runner, step.outline, step.results = batch.runner, batch.outline, batch.results
        return found, (0,) * len(found)


def _unless_zero(x: torch.Tensor | None) -> torch.Tensor | None:
    """Some operators, such as sgn, give zeros that have no memory."""
    return None if x is None or x._is_zerotensor() else x
