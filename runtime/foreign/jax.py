"""JAX's arrays, which are immutable."""

from __future__ import annotations

from typing import Any

import jax

from opc.runtime.errors import TraceError
from opc.runtime.foreign.library import Library, Name
from opc.runtime.types.arrays import descriptor, is_on_device


class Jax(Library):
    def _view(self, value: Any, name: Name) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise TraceError(
                f"{name()} is being traced by JAX, and has no memory; call opc outside jax.jit, "
                "jax.grad and jax.vmap, or through jax.pure_callback"
            )
        view = super()._view(value, name)
        if descriptor(view).flags.writeable:
            descriptor(view).flags.writeable = False
        return view

    def give(self, array: Any) -> Any:
        if array.dtype.names:
            return array
        if not is_on_device(array):
            return jax.device_put(array, jax.local_devices(backend="cpu")[0], may_alias=True)
        return jax.dlpack.from_dlpack(array)


JAX = Jax()
