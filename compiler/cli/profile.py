"""`opc profile`: runs a script as Python would, inside a profile."""

from __future__ import annotations

import os
import runpy
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from opc.compiler.cli import outputs
from opc.runtime.errors import Error
from opc.runtime.observe import trace
from opc.runtime.observe.profile import Profile
from opc.runtime.system import files


def run_script(
    script: Path, arguments: Sequence[str], profile: Profile, output: Path | None
) -> object:
    """Gives the script's exit status. The trace is written however it ends."""
    if not script.is_file():
        raise Error(f"there is no file {script}; give the path of a Python script")
    if output:
        outputs.protect([script], output)
        outputs.format_of(output, (".json", ".trace"), "a trace")
        output = output.absolute()  # The script may change folder.
        _check_replaceable(output)
        if not os.access(output if output.exists() else output.parent, os.W_OK):
            raise Error(f"cannot write {output}: its folder is missing, or it is read-only")
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    process = os.getpid()
    try:
        with profile:
            status, _variables = _execute(script.absolute())  # What they hold may have leaked.
            if sum(not thread.daemon for thread in threading.enumerate()) > 1:
                # As Python does at exit, and `multiprocessing` too: ends executors, joins threads.
                threading._shutdown()  # type: ignore[attr-defined]
    finally:
        if os.getpid() == process:  # A child that the script forked returns here too.
            print(profile, file=sys.stderr)
            if output:
                _check_replaceable(output)  # The script may have written it.
                profile.save(output)
    return status


def _check_replaceable(output: Path) -> None:
    """Any other JSON may be the script's own settings or results."""
    if output.is_file() and not files.is_descriptor(output) and trace.is_other_file(output):
        raise Error(
            f"the trace would replace {output}, which is not one; choose another name for -o"
        )


def _execute(script: Path) -> tuple[object, object]:
    try:
        return 0, runpy.run_path(str(script), run_name="__main__")
    except SystemExit as error:
        return error.code, error
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1, error
