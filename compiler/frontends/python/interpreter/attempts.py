"""What the attempts to trace one call have in common, and what each learns for the next."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from opc.compiler.frontends.python.inputs import History
from opc.compiler.frontends.python.interpreter.bins import Bins
from opc.compiler.frontends.python.interpreter.control.decisions import Aliasing, LoopChoices
from opc.runtime.calls.script import Record

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Device


@dataclass
class Choices:
    """What earlier attempts have found out. A site is an instruction, and each set only grows."""

    hosted: set[Hashable] = field(default_factory=set)
    """Where arrays stay NumPy's, since Python needs their values, or something made from them."""
    pinned: set[Hashable] = field(default_factory=set)
    """Where an operation needs the contents of such an array in order to trace."""
    escaping: set[Hashable] = field(default_factory=set)
    """Where the script makes an iterator, since that outlives the call."""
    opened: set[Hashable] = field(default_factory=set)
    """Where the trace needs the items of a list that has had traced values put in it."""
    apart: set[Hashable] = field(default_factory=set)
    """Where an array is read as one of its own, though it is an argument too."""
    settled: set[Hashable] = field(default_factory=set)
    """Where it is too late to choose again, since an effect has overwritten the array."""
    merges_views: bool = False
    """Inputs that are the same view of the same memory are one array."""
    loops: LoopChoices = field(default_factory=LoopChoices)
    read_lists: set[Any] = field(default_factory=set)
    """Each loop that reads a list as it appends to it, with what it asks of that list."""
    created: set[Hashable] = field(default_factory=set)
    """Where the program makes a large array such as `np.zeros`, for a body or as a result."""
    binds_data: bool = False
    """The program makes Python numbers of arrays' elements from the start, since they are used."""
    aliasing: Aliasing = Aliasing.WATCHED
    places_views: bool = False
    """The program notes where a result lies in an array of which it is a view on some paths."""
    bins: Bins = Bins.GUESSED
    data_masks: set[Hashable] = field(default_factory=set)
    """Where a constant mask counts as data, so that what it selects may vary in length."""

    def for_another_call(self) -> Choices:
        return replace(copy.deepcopy(self), settled=set())


@dataclass
class Attempts:
    """What all the attempts at one call have in common."""

    record: Record = field(default_factory=Record)
    history: History = field(default_factory=History)
    choices: Choices = field(default_factory=Choices)
    undo: list[Callable[[], object]] = field(default_factory=list)
    """Takes back the writes that could not be deferred, if the call is refused after all."""
    is_snapshot: bool = False
    """For a Program: all that is read from outside is compiled in, and there are no effects."""
    may_take_references: bool = False
    is_rerun: bool = False
    """The program has raised, and this trace is for what the call has done by then."""
    has_tensors: bool = False
    is_for_gpu: bool = False
    sets_errstate: bool = False
    device: Device | None = None
    """That of the arguments."""
    takes_device: Callable[[Device], bool] = lambda _: False
    """Whether the call may move there, since an array that it reads is there."""

    def take_back(self) -> None:
        while self.undo:
            self.undo.pop()()
        self.record.abandon()
