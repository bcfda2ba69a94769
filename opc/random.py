"""Random numbers from a key. They fuse and export, and are the same on every target."""

from opc.runtime.system import forks as _forks

with _forks.importing(__name__):
    from opc.compiler.api.random import (
        bernoulli,
        categorical,
        fold_in,
        integers,
        key,
        normal,
        split,
        uniform,
    )

__all__ = ["bernoulli", "categorical", "fold_in", "integers", "key", "normal", "split", "uniform"]
