"""Builds the runtime's C extension and the GPU simulator. Everything else is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup


def library(name: str) -> Extension:
    folder = Path("opc/runtime", name)
    return Extension(
        f"opc.runtime._{name}",
        sources=sorted(map(str, folder.rglob("*.c"))),
        depends=sorted(map(str, folder.rglob("*.h"))),
        include_dirs=[numpy.get_include()],
        extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
        extra_link_args=["-pthread"],
    )


# The simulator is a plain shared library, which is loaded as a driver and never imported.
setup(ext_modules=[library("native"), library("simulator")])
