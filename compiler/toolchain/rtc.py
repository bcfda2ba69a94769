"""Runs hipRTC or NVRTC, which have one interface: `rtc.py NAME LIBRARY OPTION... SOURCE -o OUTPUT`.

It is a script, and imports nothing of opc, so that it starts quickly.
"""

import ctypes
import resource
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path


def main(name: str, path: str, *arguments: str) -> None:
    *options, source, _, output = arguments
    prefix, binary = name.lower(), "CUBIN" if name == "NVRTC" else "Code"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # After a crash, the next compiler is tried.
    try:
        # NVRTC opens this by its name alone, which fails for a folder that is not on the path.
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*") if name == "NVRTC" else ():
            ctypes.CDLL(str(builtins))
        library = ctypes.CDLL(path)
    except OSError as error:
        sys.exit(str(error))
    describe = library[f"{prefix}GetErrorString"]
    describe.restype = c_char_p
    program = c_void_p()

    def check(status: int) -> None:
        if status:
            sys.exit(describe(status).decode())

    def fetch(what: str) -> bytes:
        check(library[f"{prefix}Get{what}Size"](program, byref(size := c_size_t())))
        content = ctypes.create_string_buffer(size.value + 1)
        if size.value:
            check(library[f"{prefix}Get{what}"](program, content))
        return content.raw[:-1]

    text = Path(source).read_bytes()
    check(library[f"{prefix}CreateProgram"](byref(program), text, b"program.cpp", 0, None, None))
    given = (c_char_p * len(options))(*map(str.encode, options))
    status = library[f"{prefix}CompileProgram"](program, len(options), given)
    sys.stdout.buffer.write(fetch("ProgramLog").rstrip(b"\0"))
    sys.stdout.flush()
    check(status)
    Path(output).write_bytes(fetch(binary))


if __name__ == "__main__":
    main(*sys.argv[1:])
