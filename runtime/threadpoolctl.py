"""Lets threadpoolctl limit opc's threads.

It has no entry point, and must know of opc before a limit is set. So opc registers as soon as both
have been imported, in whichever order, and never imports it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opc.runtime.system import threads

_NAME = "threadpoolctl"


def register(version: str) -> None:
    if _NAME in sys.modules:
        _add_controller(sys.modules[_NAME], version)
    else:
        sys.meta_path.insert(0, _Waiter(version))


def _add_controller(module: Any, version: str) -> None:
    if not hasattr(module, "register"):  # It came with version 3.2.
        return

    class Controller(module.LibController):  # type: ignore[misc]
        user_api = internal_api = "opc"
        filename_prefixes, check_symbols = ("_native.",), ("opc_extension",)

        def get_num_threads(self) -> int:
            return threads.configure()

        def set_num_threads(self, count: int) -> None:
            threads.limit(count)

        def get_version(self) -> str:
            return version

    module.register(Controller)


class _Waiter:
    """A finder that leaves the finding to the others, and acts once the module has run."""

    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._version)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, version: str) -> None:
        self._loader, self._version = loader, version

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _add_controller(module, self._version)
