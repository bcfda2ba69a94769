"""Finding and running the C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opc.runtime.errors import ToolchainError
from opc.runtime.targets import Target

SEMANTIC_FLAGS = ("-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing")
"""Emitted source means what it should only with these."""

_INSTALL = (
    "install GCC or Clang (`apt install gcc`, `dnf install gcc`, `xcode-select --install`), "
    "or set CC to one"
)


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
        """Changes when the compiler does. Asking for its version would take a process."""
        real = Path(self.command[0]).resolve()
        status = real.stat()
        return repr((self.command, str(real), status.st_size, status.st_mtime_ns))

    def version(self) -> str:
        return self._run(["--version"]).partition("\n")[0]

    def build(self, source: str, target: Target) -> bytes:
        """A shared library."""
        # These come after the user's own arguments, so that -ffast-math in CC cannot win.
        flags = ["-std=gnu11", "-O2", "-fno-fast-math", *SEMANTIC_FLAGS, *target.flags]
        linking = ["-fPIC", "-shared", *(["-nostdlib"] if sys.platform == "linux" else [])]
        try:
            with tempfile.TemporaryDirectory(prefix="opc-") as folder:
                code, library = Path(folder, "program.c"), Path(folder, "program.so")
                code.write_text(source, encoding="ascii")
                self._run([*flags, *linking, "-pipe", str(code), "-o", str(library)])
                return library.read_bytes()
        except OSError as error:
            raise ToolchainError(f"{shlex.join(self.command)} made no library: {error}") from None

    def _run(self, arguments: list[str]) -> str:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise ToolchainError(f"{self.command[0]} cannot be run ({error}); {_INSTALL}") from None
        if done.returncode:
            raise ToolchainError(
                f"{shlex.join(self.command)} failed with status {done.returncode}; opc needs GCC "
                f"or Clang, which CC may name\n{done.stderr[:4000]}".rstrip()
            )
        return done.stdout
