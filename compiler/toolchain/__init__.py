"""Finding and running the C compiler. `device_toolchains.py` has those for GPUs."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opc.runtime.errors import ToolchainError
from opc.runtime.targets import Target

SEMANTIC_FLAGS = ("-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing")
"""Emitted source means what it should only with these."""

SPEED_FLAGS = ("-O2", "-falign-loops=64")
"""A short loop that happens to straddle two cache lines takes up to a quarter longer."""

_INSTALL = (
    "install GCC or Clang (`apt install gcc`, `dnf install gcc`, `xcode-select --install`), "
    "or set CC to one"
)


def identity_of(command: Sequence[str]) -> str:
    """Changes when the compiler does. Asking for its version would take a process."""
    real = Path(command[0]).resolve()
    status = real.stat()
    return repr((command, str(real), status.st_size, status.st_mtime_ns))


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]

    @classmethod
    def find(cls) -> Toolchain:
        setting = os.environ.get("CC", "")
        try:
            name, *arguments = shlex.split(setting) or [""]
        except ValueError as error:
            raise ToolchainError(f"CC={setting!r} is not a command: {error}") from None
        for candidate in [name] if name else ["cc", "gcc", "clang"]:
            if path := shutil.which(candidate):
                return cls((path, *arguments))
        missing = f"CC names {name!r}, which" if name else "a C compiler (cc, gcc or clang)"
        raise ToolchainError(f"{missing} was not found; {_INSTALL}")

    def identity(self) -> str:
        return identity_of(self.command)

    def version(self) -> str:
        return self._run(["--version"]).partition("\n")[0]

    def build(self, source: str | Sequence[str], target: Target, may_be_cpp: bool = False) -> bytes:
        """A shared library, of one file or of several that compile side by side.

        Source that may be C++ is that if CC says `-x c++`.
        """
        is_cpp = may_be_cpp and "c++" in self.command[1:]
        language = ["-std=gnu++17"] if is_cpp else ["-x", "c", "-std=gnu11"]
        # These come after the user's own arguments, so that -ffast-math in CC cannot win.
        flags = [*SPEED_FLAGS, "-fno-fast-math", *SEMANTIC_FLAGS, *target.flags, "-fPIC", "-pipe"]
        is_sanitized = any(word.startswith("-fsanitize") for word in self.command)
        is_alone = sys.platform == "linux" and not is_sanitized
        linking = [*flags, "-shared", *(["-nostdlib"] if is_alone else [])]
        texts = [source] if isinstance(source, str) else sorted(source, key=len, reverse=True)
        try:
            with tempfile.TemporaryDirectory(prefix="opc-") as folder:
                files = [str(Path(folder, f"program{k or ''}.c")) for k in range(len(texts))]
                for file, text in zip(files, texts, strict=True):
                    Path(file).write_text(text, encoding="ascii")
                if len(files) > 1:
                    commands = ([*language, *flags, "-c", f, "-o", f"{f}.o"] for f in files)
                    self._run(*commands)
                    language, files = ["-x", "none"], [f"{file}.o" for file in files]
                library = Path(folder, "program.so")
                self._run([*language, *linking, *files, "-o", str(library)])
                return library.read_bytes()
        except OSError as error:
            raise ToolchainError(f"{shlex.join(self.command)} made no library: {error}") from None

    def _run(self, *arguments: list[str]) -> str:
        """Once for each list of arguments."""
        from opc.compiler.toolchain import processes  # A hit in the cache needs no process.

        commands = [[*self.command, *each] for each in arguments]
        try:
            done = processes.run_all(commands)[-1]
        except OSError as error:
            raise ToolchainError(f"{self.command[0]} cannot be run ({error}); {_INSTALL}") from None
        if done.returncode:
            raise ToolchainError(
                f"{shlex.join(self.command)} {processes.ending(done)}; opc needs GCC or Clang, "
                f"which CC may name\n{done.stderr[:4000]}".rstrip()
            )
        return done.stdout
