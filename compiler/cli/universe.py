"""Makes opc's dialects and passes known to stock `xdsl-opt`."""

from collections.abc import Callable
from typing import TypeVar

from xdsl.universe import Universe

from opc.compiler import pipeline
from opc.dialects.graph import GRAPH
from opc.dialects.kernel import KERNEL
from opc.dialects.nn.dialect import NN
from opc.runtime import targets

T = TypeVar("T")


def _giving(value: T) -> Callable[[], T]:
    return lambda: value


UNIVERSE = Universe(
    all_dialects={dialect.name: _giving(dialect) for dialect in (NN, GRAPH, KERNEL)},
    all_passes={
        name: _giving(type(step)) for name, step in pipeline.every_pass(targets.host()).items()
    },
)
