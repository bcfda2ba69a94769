"""Spares the test run work that could find nothing new."""

import compileall
import gc
import hashlib
import sys
import tempfile
from pathlib import Path

import opc
from opc.compiler import toolchain
from opc.compiler.toolchain import Toolchain
from opc.dialects import faults

SHARED_BUILDS = "TEST_BUILDS"
"""The environment variable that names a folder for `share_builds`."""


def compile_bytecode():
    """Where Python may write none, each process that a test starts would compile opc's source."""
    root = Path(opc.__file__).parent
    for folder in (root, *filter(Path.is_symlink, root.iterdir())):
        compileall.compile_dir(folder, quiet=2)


class Freezer:
    """Hides imported modules from the collector, which takes a second to search PyTorch."""

    MODULES = 100

    def __init__(self):
        self._known = 0

    def after_imports(self):
        if len(sys.modules) >= self._known + self.MODULES:
            self._known = len(sys.modules)
            gc.collect()
            gc.freeze()


def _state(module):
    """All that the verifier can see. Operations and values compare by identity."""
    return [
        (
            op,
            op.parent,
            tuple(op.operands),
            [(x, x.type) for x in op.results],
            dict(op.properties),
            dict(op.attributes),
            [[(x, x.type) for x in block.args] for region in op.regions for block in region.blocks],
        )
        for op in module.walk()
    ]


def verify_only_changes():
    """Most passes leave most modules as they were, and those have been verified."""
    verify = faults.verify_if_asked

    def verify_if_changed(module, maker):
        if (state := _state(module)) != vars(module).get("verified"):
            verify(module, maker)
            module.verified = state

    faults.verify_if_asked = verify_if_changed


def share_builds(folder):
    """Runs on several Pythons then give the C compiler each source once between them."""
    build, usual = Toolchain.build, Toolchain.find()
    flags = Path(toolchain.__file__).read_text()

    def build_once(self, source, target, *more, **options):
        # A test that has its own compiler or its own headers may change either.
        if self != usual or '#include "' in "".join(source):
            return build(self, source, target, *more, **options)
        key = repr((self.identity(), flags, source, target.flags, more, options))
        path = Path(folder, hashlib.sha256(key.encode()).hexdigest())
        if not path.exists():
            library = build(self, source, target, *more, **options)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(library)
            Path(file.name).rename(path)
        return path.read_bytes()

    Toolchain.build = build_once
