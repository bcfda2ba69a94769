"""What a front end knows about the forward pass that the IR does not say."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from opc.dialects.base import Gradients
from opc.dialects.builder import Value


@dataclass(frozen=True, eq=False)
class CustomRule:
    """Takes the place of the gradients of the operations from `inputs` to `outputs`."""

    name: str
    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    """Defined by consecutive operations."""
    captured: Collection[SSAValue]
    """What else the outputs depend on. The rule says nothing about these."""
    gradients: Callable[[Sequence[Value]], Gradients]
    saved: Collection[SSAValue] = ()
    """What it is known to read besides its cotangents."""


@dataclass(frozen=True)
class Notes:
    fresh_name: Callable[[str], str]
    """Gives a size a name like this one, which nothing else in the function has."""
    rules: dict[SSAValue, CustomRule] = field(default_factory=dict)
    """Each rule, under each of its outputs."""
    checkpoints: dict[Operation, tuple[object, ...]] = field(default_factory=dict)
    """The checkpoints in its own block that an operation is part of, outermost first."""
    is_last: bool = True
    """Whether no derivative will be taken of this backward pass."""
    sealed: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Refuses the effects of a rule that is not traced once for each time that it runs."""

    @property
    def keeps_unused(self) -> bool:
        """A rule that is yet to run may read any value that was in scope for it."""
        return bool(self.rules) and not self.is_last
