"""Functions that build an array from others, or write into one by index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python.library.building import (
    editing,
    grids,
    joining,
    matrices,
    padding,
    rearranging,
)
from opc.compiler.frontends.python.library.building.matrices import cross as cross

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **editing.FUNCTIONS,
    **grids.FUNCTIONS,
    **joining.FUNCTIONS,
    **matrices.FUNCTIONS,
    **padding.FUNCTIONS,
    **rearranging.FUNCTIONS,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    **grids.VIEWS,
    **matrices.VIEWS,
    **rearranging.VIEWS,
}
