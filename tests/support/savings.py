"""Spares the test run work that could find nothing new."""

import compileall
import gc
import hashlib
import os
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

from xdsl.irdl import OpDef

import opc
from opc.compiler import toolchain
from opc.compiler.toolchain import Toolchain, identity_of, processes
from opc.dialects import faults
from opc.dialects.base import Op, PureOp
from opc.dialects.kernel import LoadOp, StoreOp

SHARED_BUILDS = "TEST_BUILDS"
"""The environment variable that names a folder for `share_builds`."""

QUICK_FLAGS = ("-Og",)
"""In place of `toolchain.SPEED_FLAGS`, they halve the C compiler's time."""

_type_of = attrgetter("_type")  # xDSL's properties would take longer than all the rest of a state.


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


def _states(op, around, found):
    """All that the verifier can see of each operation."""
    values = op._operands + op.results
    for region in op.regions:
        for block in region.blocks:
            values += block.args
            inside, inner = (*around, op, block), block.first_op
            while inner is not None:
                _states(inner, inside, found)
                inner = inner._next_op
    types = [*map(_type_of, values)]
    found[op] = around, op._next_op, values, types, {**op.properties}, {**op.attributes}
    return found


def _is_self_contained(op):
    """Whether its verifier reads only what is in its own state."""
    return isinstance(op, PureOp | LoadOp | StoreOp) and not op.regions


def verify_only_changes():
    """Most passes leave most modules, and most operations, as they were when last verified."""
    verify = faults.verify_if_asked

    def verify_changes(module, maker):
        if os.environ.get("OPC_VERIFY") != "1":
            verify(module, maker)
            return
        before, now = vars(module).get("verified", {}), _states(module, (), {})
        if now == before:
            return
        known = [op for op in now if now[op] == before.get(op) and _is_self_contained(op)]
        for op in known:
            op.verify = lambda: None
        try:
            verify(module, maker)
        finally:
            for op in known:
                del op.verify
        module.verified = now

    faults.verify_if_asked = verify_changes


def verify_each_signature_once():
    """What opc's operations declare to xDSL is only the number and the classes of their parts."""
    verify, passed = OpDef.verify, set()

    def classes(values):
        return tuple(map(type, map(_type_of, values)))

    def verify_if_new(definition, op):
        signature = isinstance(op, Op) and (
            type(op),
            classes(op._operands),
            classes(op.results),
            *(tuple(classes(block.args) for block in region.blocks) for region in op.regions),
            len(op._successors),
            (*op.properties, *map(type, op.properties.values())),
        )
        if signature in passed:
            for trait in definition.traits:
                trait.verify(op)
            return
        verify(definition, op)
        if signature:
            passed.add(signature)

    OpDef.verify = verify_if_new


def _path(folder, key):
    return Path(folder, hashlib.sha256(repr(key).encode()).hexdigest())


def _store(path, content):
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).rename(path)


def share_builds(folder):
    """All the processes of a run, on any Python, then compile each source once between them."""
    _share_programs(folder)
    _share_launchers(folder)


def _share_programs(folder):
    build, usual = Toolchain.build, Toolchain.find()
    code = Path(toolchain.__file__).read_text()

    def build_once(self, source, target, *more, **options):
        # A test that has its own compiler or its own headers may change either.
        if self != usual or '#include "' in "".join(source):
            return build(self, source, target, *more, **options)
        flags = code, toolchain.SPEED_FLAGS, target.flags
        if not (path := _path(folder, (self.identity(), flags, source, more, options))).exists():
            _store(path, build(self, source, target, *more, **options))
        return path.read_bytes()

    Toolchain.build = build_once


def _share_launchers(folder):
    """Most of an exported library's build is its launcher, which differs only by its name."""
    run_all, usual = processes.run_all, Toolchain.find().command[0]

    def run_the_rest(commands, place=None):
        wanted = {}
        for command in commands if place else ():
            *words, source, _, made = map(str, command)
            if words[:1] == [usual] and words[-1] == "-c":
                text = (path := place / source).read_text()
                if text.startswith('#include "symbols.h"'):
                    headers = [each.read_text() for each in sorted(path.parent.glob("*.h"))]
                    wanted[made] = _path(folder, (identity_of(words), text, headers))
        known = {made for made, path in wanted.items() if path.exists()}
        done = run_all([each for each in commands if str(each[-1]) not in known], place)
        for made, path in wanted.items():
            if made in known:
                Path(made).write_bytes(path.read_bytes())
            elif not done[-1].returncode:
                _store(path, Path(made).read_bytes())
        return done

    processes.run_all = run_the_rest
