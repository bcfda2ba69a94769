import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent


@pytest.mark.full
@pytest.mark.parametrize(("checks", "runtime"), [("address,undefined", "asan"), ("thread", "tsan")])
def test_the_extension_and_its_kernels_are_clean(checks, runtime, tmp_path):
    compiler = ["gcc", f"-fsanitize={checks}", "-fno-sanitize-recover=all"]
    sources, extension = (HERE.parents[2] / "runtime/native").rglob("*.c"), tmp_path / "native.so"
    includes = [f"-I{folder}" for folder in (sysconfig.get_path("include"), np.get_include())]
    flags = ["-std=gnu11", "-g1", "-shared", "-fPIC", "-pthread", "-Wall", "-Werror", *includes]
    subprocess.run([*compiler, *flags, *sources, "-o", extension], check=True)
    library = subprocess.check_output(["gcc", f"-print-file-name=lib{runtime}.so"], text=True)
    settings = {
        "CC": " ".join(compiler),
        "LD_PRELOAD": library.strip(),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc" if runtime == "asan" else "pymalloc",
        "OPC_NUM_THREADS": "3",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OPENBLAS_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, HERE / "stress.py", extension],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.stderr, done.stdout) == ("", f"{extension}\n")
